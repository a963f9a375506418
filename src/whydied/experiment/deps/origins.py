"""Which index each package comes from. Another index may have a stranger's package under the same name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from whydied.experiment.deps.settings import Settings, declared, project_folders, project_tables
from whydied.model import InputError
from whydied.model.side import Indexes, PackageSource, Side
from whydied.read.packages import read_list, side_from
from whydied.read.packages.options import without_credentials
from whydied.read.text import read_text

_PROJECT_LISTS = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt")
PUBLIC = PackageSource("")
"""The index that installers use when they are told nothing."""


class Search(NamedTuple):
    """Where to look for a package, in order."""

    places: tuple[PackageSource, ...]
    is_merged: bool = False
    """All of them count together, as for pip. Otherwise the first that has the package does, as for uv."""


class Origins:
    """What the sides, the project and the user's settings record, in that order."""

    def __init__(self, directory: Path, settings: Settings, sides: Sequence[Side], public: str) -> None:
        """The first of `sides` is the bad one. `public` is the URL of the public index."""
        self.sides, self._public = sides, public
        project = list(_project_lists(directory))
        listed = [indexes for side in sides for indexes in side.indexes]
        layers = [*(listed or [indexes for side in project for indexes in side.indexes]), *settings.uv, settings.pip]
        self.trusted = [*settings.trusted, *(host for layer in layers for host in layer.trusted)]
        general = (place for layer in layers for place in layer.extras + layer.defaults)
        self._known = [*settings.named, *general, *settings.private]
        self.general = _general(layers[: -len(settings.uv) - 1], settings, public)
        """For a package of which nothing is recorded."""
        self.local: set[str] = set()
        """The packages that the project takes from somewhere that is no index."""
        self._recorded = {name: places for side in (*sides[:0:-1], *project) for name, places in self._locked(side)}
        self._recorded |= dict(self._sources(directory))
        self._recorded |= {name: places for side in sides[:1] for name, places in self._locked(side)}

    def locked(self, name: str, version: str) -> PackageSource | None:
        """The index that a side records for this very release. A package may have moved between the sides."""
        sides = (side for side in self.sides if name in side.origins and (side.packages or {}).get(name) == version)
        return next((place for side in sides if (place := self._place(side.origins[name])) != PUBLIC), None)

    def of(self, name: str) -> Search:
        return Search(self._recorded[name], is_merged=True) if name in self._recorded else self.general

    def of_all(self) -> Search:
        """For a package with all that it needs. The indexes of few packages come first: they are the private ones."""
        uses = Counter(place for places in self._recorded.values() for place in places)
        places = tuple(dict.fromkeys([*sorted(uses, key=uses.__getitem__), *self.general.places]))
        return Search(places) if len(uses) > 1 or uses.keys() - self.general.places else self.general

    def pip_options(self, name: str) -> list[str]:
        """What tells pip of the package's recorded index, without its password."""
        places = self._recorded.get(name, ())[:1]
        flags = {False: "--index-url", True: "--find-links"}
        return [word for place in places for word in (flags[place.is_flat], without_credentials(place.url))]

    def _locked(self, side: Side) -> Iterator[tuple[str, tuple[PackageSource, ...]]]:
        """For a public package the user's own settings hold, since they may name a mirror."""
        places = {url: self._place(url) for url in set(side.origins.values())}
        return ((name, (places[url],)) for name, url in side.origins.items() if places[url] != PUBLIC)

    def _place(self, url: str) -> PackageSource:
        """A lock file has only the URL. The settings may have its credentials."""
        if _plain(url) == _plain(self._public):
            return PUBLIC
        folder = _folder(url)
        is_flat = folder is not None and any(any(folder.glob(pattern)) for pattern in ("*.whl", "*.tar.gz"))
        return next(
            (each for each in self._known if _plain(each.url) == _plain(url)), PackageSource(url, is_flat=is_flat)
        )

    def _sources(self, directory: Path) -> Iterator[tuple[str, tuple[PackageSource, ...]]]:
        """From `[tool.uv.sources]`, a workspace's before its member's."""
        named = {place.name: place for place in reversed(self._known)}
        for folder, table in reversed(list(project_tables(directory))):
            named |= {place.name: place for place in declared(table, folder)}
            for name, given in table.get("sources", {}).items():
                sources = [
                    each for each in (given if isinstance(given, list) else [given]) if _holds(each.get("marker"))
                ]
                places = tuple(named[each["index"]] for each in sources if each.get("index", "") in named)
                if places:
                    yield canonicalize_name(name), places
                elif sources:
                    self.local.add(canonicalize_name(name))


def _general(listed: list[Indexes], settings: Settings, public: str) -> Search:
    """A requirements file's `--index-url` replaces that of the settings, and `--no-index` all that counts less."""
    extras = [place for place in settings.private if _plain(place.url) != _plain(public)]
    defaults: list[PackageSource] = []
    is_closed = lacks_default = False
    for group in (listed, settings.uv, [settings.pip]):
        is_replaced = any(layer.defaults for layer in listed) and group is not listed
        for layer in group:
            is_closed |= layer.is_closed
            extras += [place for place in layer.extras if place.is_flat or not is_closed]
            lacks_default |= layer.lacks_default
            if layer.defaults and not is_closed and not lacks_default and not is_replaced:
                defaults += layer.defaults
                is_replaced = group is not listed
    places = [*_existing(extras), *(defaults or ([] if is_closed or lacks_default else [PUBLIC]))]
    strategy = settings.strategy
    has_uv_index = any(not place.is_flat for layer in settings.uv for place in layer.extras + layer.defaults)
    return Search(tuple(dict.fromkeys(places)), strategy.startswith("unsafe") if strategy else not has_uv_index)


def _existing(places: Iterable[PackageSource]) -> list[PackageSource]:
    """A folder that does not exist is a warning to pip and an error to uv."""
    return [place for place in places if (folder := _folder(place.url)) is None or folder.exists()]


def _project_lists(directory: Path) -> Iterator[Side]:
    """Those in the nearest folder that has any, within the repository. A stray one above the project is not its."""
    for folder in project_folders(directory):
        files = [folder / name for name in _PROJECT_LISTS if (folder / name).is_file()]
        for file in files:
            with suppress(InputError):
                yield side_from(file.name, read_list(read_text(file), str(file)).entries)
        if files:
            return


def _holds(marker: str | None) -> bool:
    with suppress(ValueError, KeyError):
        return marker is None or Marker(marker).evaluate()
    return True


def _plain(url: str) -> str:
    return without_credentials(url).rstrip("/")


def _folder(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None
