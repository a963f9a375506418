"""What the configuration of installers says about indexes. The rest, such as overrides, must not steer a search."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from whydied.model import InputError
from whydied.model.side import Indexes, PackageSource
from whydied.read.home import home_folder
from whydied.read.packages.options import as_url, indexes_from

Table = dict[str, Any]

_PROJECT_FILES = ("pyproject.toml", "Pipfile", "pixi.toml")
_KEPT = (
    *("cache-dir", "exclude-newer", "exclude-newer-package", "keyring-provider", "no-build-isolation", "offline"),
    *("http-proxy", "https-proxy", "no-proxy", "native-tls", "system-certs"),
)


class Settings:
    """The configuration of uv, pip, PDM, Poetry, Pipenv and pixi as it applies in one folder."""

    def __init__(self, directory: Path, prefix: Path) -> None:
        files = [(folder, table | table.get("pip", {})) for folder, table in _uv_files(directory)]
        merged = {key: value for _, table in reversed(files) for key, value in table.items()}
        pip, variables = _pip_settings(prefix), _from_variables(directory)
        self.uv: list[Indexes] = [variables, *(_from_table(table, folder) for folder, table in files)]
        """What counts most comes first."""
        is_overruled = variables.defaults or any(not place.is_flat for place in variables.extras)
        self.pip: Indexes = Indexes() if is_overruled else _from_pip(pip, directory)
        self.private = [place for folder in project_folders(directory) for place in _other_tools(folder)]
        """The indexes that the project gives to its other tools. One that has a package is its only source."""
        self.named = [place for folder, table in files for place in declared(table, folder)]
        self._entries = [entry for _, table in files for entry in table.get("index", [])]
        self.kept = {key: merged[key] for key in _KEPT if key in merged}
        """The settings of uv that still hold."""
        if "cache-dir" in merged:
            self.kept["cache-dir"] = str(directory / merged["cache-dir"])
        self.strategy: str | None = os.environ.get("UV_INDEX_STRATEGY") or merged.get("index-strategy")
        self.trusted = [*os.environ.get("UV_INSECURE_HOST", "").split(), *merged.get("allow-insecure-host", ())]
        self.certificate = os.environ.get("SSL_CERT_FILE") or pip.get("cert")
        self.is_offline = bool(merged.get("offline")) or _is_on(os.environ.get("UV_OFFLINE"))
        self.may_build = not merged.get("no-build") and ":all:" not in merged.get("only-binary", ())

    def cutoff_of(self, place: PackageSource) -> Table:
        """The index's own `exclude-newer`. One that gives no upload times must be exempt from the general cutoff."""
        entries = (entry for entry, each in zip(self._entries, self.named, strict=True) if each == place)
        return {key: value for entry in entries for key, value in entry.items() if key == "exclude-newer"}

    def proxy_for(self, url: str) -> str | None:
        """From uv's files. HTTP clients read the usual variables by themselves."""
        parts = urlsplit(url)
        is_exempt = (parts.hostname or "").endswith(tuple(self.kept.get("no-proxy", ())))
        return None if is_exempt else self.kept.get(f"{parts.scheme}-proxy")


def project_folders(directory: Path) -> Iterator[Path]:
    """The folder itself and the projects above it, within the repository."""
    for folder in (directory, *directory.parents):
        is_top = (folder / ".git").exists()
        if is_top or folder == directory or any((folder / name).exists() for name in _PROJECT_FILES):
            yield folder
        if is_top:
            return


def read_toml(path: Path) -> Table:
    """Empty if there is no such file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot tell which package indexes {path} names: {error}") from None


def project_tables(directory: Path) -> Iterator[tuple[Path, Table]]:
    """The nearest folder that configures uv, then its workspace, each with its `[tool.uv]`."""
    is_first = True
    for folder in (directory, *directory.parents):
        table = read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {})
        if "workspace" in table or (is_first and (table or (folder / "uv.toml").is_file())):
            is_first = False
            yield folder, table


def declared(table: Table, folder: Path) -> list[PackageSource]:
    """The table's `[[index]]` entries."""
    return [
        PackageSource(as_url(each["url"], folder), each.get("name"), each.get("format") == "flat")
        for each in table.get("index", [])
    ]


def _uv_files(directory: Path) -> Iterator[tuple[Path, Table]]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        yield (directory / chosen).parent, read_toml(directory / chosen)
    elif not _is_on(os.environ.get("UV_NO_CONFIG")):
        for folder, table in project_tables(directory):
            yield folder, read_toml(folder / "uv.toml") or table
        for folder in reversed([Path("/etc"), *_configuration_folders()]):
            yield folder / "uv", read_toml(folder / "uv" / "uv.toml")


def _configuration_folders() -> list[Path]:
    """The user's own is last."""
    system = map(Path, os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"))
    return [*system, Path(os.environ.get("XDG_CONFIG_HOME") or home_folder() / ".config")]


def _from_table(table: Table, folder: Path) -> Indexes:
    options = [(key, each) for key in ("extra-index-url", "find-links") for each in table.get(key, [])]
    older = indexes_from([*options, ("index-url", table.get("index-url", ""))], folder)
    entries = list(zip(table.get("index", []), declared(table, folder), strict=True))
    general = [(entry, place) for entry, place in entries if not entry.get("explicit")]
    return Indexes(
        defaults=tuple(place for entry, place in general if entry.get("default")) or older.defaults,
        extras=tuple(place for entry, place in general if not entry.get("default")) + older.extras,
        is_closed=bool(table.get("no-index")),
        lacks_default=any(entry.get("default") and entry.get("explicit") for entry, _ in entries),
    )


def _other_tools(folder: Path) -> list[PackageSource]:
    tool = read_toml(folder / "pyproject.toml").get("tool", {})
    tables = (tool.get("pdm", {}), tool.get("poetry", {}), read_toml(folder / "Pipfile"))
    sources = [each for table in tables for each in table.get("source", [])]
    for pixi in (read_toml(folder / "pixi.toml"), tool.get("pixi", {})):
        options = pixi.get("workspace", {}).get("pypi-options", {}) | pixi.get("pypi-options", {})
        sources += [{"url": url} for url in (*options.get("extra-index-urls", ()), options.get("index-url"))]
        sources += [{"url": e.get("url") or e.get("path"), "type": "find_links"} for e in options.get("find-links", ())]
    urls = (
        (each, os.path.expandvars(each["url"].replace("${PROJECT_ROOT}", str(folder))))
        for each in sources
        if each.get("url")
    )
    return [PackageSource(as_url(url, folder), is_flat=each.get("type") == "find_links") for each, url in urls]


def _from_variables(directory: Path) -> Indexes:
    def places(*names: str) -> tuple[PackageSource, ...]:
        words = (word for name in names for word in os.environ.get(name, "").split())
        matches = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", word) for word in words)
        return tuple(PackageSource(as_url(match[2], directory), match[1]) for match in matches if match)

    links = filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
    flat = tuple(PackageSource(as_url(each, directory), is_flat=True) for each in links)
    return Indexes(
        defaults=places("UV_DEFAULT_INDEX", "UV_INDEX_URL")[:1], extras=places("UV_INDEX", "UV_EXTRA_INDEX_URL") + flat
    )


def _from_pip(pip: Mapping[str, str], directory: Path) -> Indexes:
    names = ("index-url", "extra-index-url", "find-links", "trusted-host")
    options = [(name, word) for name in names for word in pip.get(name, "").split()]
    closed = [("no-index", "")] if _is_on(pip.get("no-index")) else []
    return indexes_from(options + closed, directory)


def _pip_settings(prefix: Path) -> dict[str, str]:
    """uv reads none of pip's configuration, but that is where most people's index is named."""
    *system, own = _configuration_folders()
    folders = [*(each / "pip" for each in system), Path("/etc"), home_folder() / ".pip", own / "pip"]
    if sys.platform == "darwin":
        folders += [root / "Library/Application Support/pip" for root in (Path("/"), home_folder())]
    files = [folder / "pip.conf" for folder in (*folders, prefix)]
    chosen = os.environ.get("PIP_CONFIG_FILE")
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([] if chosen == os.devnull else [*files, *filter(None, [chosen])])
    pairs = [pair for section in ("global", "install") if parser.has_section(section) for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _is_on(switch: str | None) -> bool:
    return (switch or "").lower() not in ("", "0", "false", "no", "off")
