"""The releases of the user's packages. An index that lacks the user's own release may have a stranger's namesake."""

import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from whydied.experiment.deps.installation import Installation
from whydied.experiment.deps.origins import Origins, Search
from whydied.experiment.deps.settings import Settings
from whydied.experiment.deps.uv import Unavailable, Uv
from whydied.model import InputError
from whydied.model.side import PackageSource, Side
from whydied.read.packages.entry import parse_version
from whydied.read.packages.options import host_of, without_credentials

_PIN = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)


class Release(NamedTuple):
    """One version on an index."""

    version: str
    is_yanked: bool = False


class Index:
    """Answers for each package from the places that it comes from. Any method raises InputError if one is down."""

    def __init__(
        self, python: Installation, directory: str, sides: Sequence[Side] = (), *, wheels_only: bool = False
    ) -> None:
        """The first of `sides` is the bad one."""
        from whydied.experiment.deps.pages import PUBLIC_URL, Pages  # slow to import, and most experiments need none

        try:
            self._settings = Settings(Path(directory), Path(python.executable).parent.parent)
            self.origins = Origins(Path(directory), self._settings, sides, PUBLIC_URL)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read the package indexes and sources of {directory}: {error!r}") from None
        self._python, self._public_url, self._uv = python, PUBLIC_URL, Uv(directory, self._settings.certificate)
        self._may_build = self._settings.may_build and not wheels_only
        self._pages = Pages(python, self._settings, self.origins.trusted, may_build=self._may_build)

    def why_left_alone(self, name: str) -> str | None:
        """None if other releases of this package may be fetched."""
        if self._search(name).places:
            return None
        if own := self._own_versions(name):
            return f"no index that is configured here has {name} {own[0]}, so one of that name may be a stranger's"
        return f"no index has {name}, or several have different projects of that name"

    def homes(self, name: str) -> tuple[PackageSource, ...]:
        """The places that have the user's own release of this package."""
        return self._search(name).places

    def read_ahead(self, names: Iterable[str]) -> None:
        """Fetches the pages of these packages side by side."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._search, names))

    def source(self, name: str, version: str) -> str:
        """The host or folder that has this release. Raises Unavailable."""
        return host_of(self._locate(name, version)[0].url or self._public_url)

    def identity(self, name: str, version: str) -> str:
        """Two indexes may have different files under one name and version. Raises Unavailable."""
        url = without_credentials(self._locate(name, version)[0].url)
        return hashlib.blake2b(ascii(url).encode(), digest_size=4).hexdigest()

    def install(self, name: str, version: str, prefix: Path) -> None:
        """Installs one release without its dependencies. Raises Unavailable."""
        place, exact = self._locate(name, version)
        # A build from source takes its tools from the other places.
        places = (place, *self._search(name, version).places)
        options = ("--no-deps", "--compile-bytecode", f"--prefix={prefix}", f"{name}==={exact}")
        self._pip(Search(tuple(dict.fromkeys(places)), is_merged=True), "install", *options)

    def choose(self, name: str, specifier: str, *, lowest: bool = False) -> str:
        """The newest release that fits and is not yanked. Raises Unavailable."""
        wanted = SpecifierSet(specifier)
        versions = sorted(self._versions(name), reverse=not lowest)
        fitting = (each for each in versions if wanted.contains(each, prereleases=bool(wanted.prereleases)))
        for release in self._installable(name, fitting):
            if not release.is_yanked:
                return release.version
        raise Unavailable(self.why_left_alone(name) or f"no release that fits {name}{specifier} suits this Python")

    def find(self, name: str, specifier: str) -> str | None:
        with suppress(Unavailable):
            return self.choose(name, specifier)
        return None

    def releases(self, name: str, start: str, end: str | None = None, *, previews: bool = False) -> list[Release]:
        """Those strictly between, in order from `start`, or all later ones. `previews` adds the pre-releases."""
        between = _between(self._versions(name, Version(end or start).local), start, end)
        wanted = [each for each in between if previews or not each.is_prerelease]
        is_backwards = end is not None and Version(public(start)) > Version(public(end))
        return list(self._installable(name, sorted(wanted, reverse=is_backwards)))

    def passed_over(self, name: str, start: str, end: str | None = None) -> list[str]:
        """Those of `releases`' range that have no file which suits, such as only an sdist where nothing is built."""
        between = [each for each in _between(self._versions(name), start, end) if not each.is_prerelease]
        suited = {each.version for each in self._installable(name, between)}
        return [str(each) for each in between if str(each) not in suited]

    def earlier(self, name: str, version: str, most: int) -> list[str]:
        """The releases before that one which are not yanked, the latest first."""
        versions = sorted(self._versions(name), reverse=True)
        older = (each for each in versions if each < Version(public(version)) and not each.is_prerelease)
        return list(islice((each.version for each in self._installable(name, older) if not each.is_yanked), most))

    def resolve(
        self, requirements: Iterable[str], *, preferred: Mapping[str, str] = {}, day: date | None = None
    ) -> dict[str, str]:
        """With what they need in turn. Nothing is built, since uv may meet a namesake. Raises Unavailable."""
        wanted, everywhere = list(requirements), self.origins.of_all()
        names = {canonicalize_name(Requirement(each).name) for each in wanted if "==" not in each}
        self.read_ahead(names)
        for name in sorted(names):
            if reason := self.why_left_alone(name):
                raise Unavailable(reason)
            own = {version.public for version in self._versions(name)}
            met = self._holders(everywhere, name)
            strange = {each.public for place in met for each in self._pages.files(place, name)} - own
            wanted += [f"{name}!={version}" for version in sorted(strange)]
        return self._compile(everywhere, wanted, "--only-binary=:all:", preferred=preferred, day=day)

    def as_of(self, day: date, packages: Mapping[str, str]) -> dict[str, str]:
        """The newest release of each on that day, up to the one given. A package that had none is left out."""
        self.read_ahead(packages)
        groups: dict[Search, list[str]] = defaultdict(list)
        for name, version in packages.items():
            if not self.why_left_alone(name):
                groups[self._search(name)].append(f"{name}<={public(version)}")
        return dict(pair for search, wanted in groups.items() for pair in self._as_of(day, search, wanted).items())

    def _as_of(self, day: date, search: Search, wanted: list[str]) -> dict[str, str]:
        try:
            return self._compile(search, wanted, "--no-deps", day=day)
        except Unavailable:
            if len(wanted) == 1:
                return {}
        return self._as_of(day, search, wanted[::2]) | self._as_of(day, search, wanted[1::2])

    def _own_versions(self, name: str) -> list[str]:
        """The bad side's, or else the installed one, and then the good side's."""
        bad, *good = [(side.packages or {}).get(name) for side in self.origins.sides] or [None]
        return list(filter(None, [bad or self._python.versions.get(name), *good]))

    def _search(self, name: str, version: str | None = None) -> Search:
        """The places that have the user's own release. For a new dependency, those that the user's installer asks."""
        own = self._own_versions(name)
        if version and (locked := self.origins.locked(name, version)):
            return Search((locked,))
        search = self.origins.of(name) if own else self.origins.of_all()
        homes = self._holders(search, name, own[0] if own else None)
        if not own and not all(self._are_alike(name, *pair) for pair in combinations(homes, 2)):
            return Search(())
        if homes and own[1:] and Version(own[0]).is_prerelease and not self._holders(Search(homes), name, own[1]):
            homes += self._holders(search, name, own[1])  # a nightly has an index of its own
        return Search(homes, is_merged=True)

    def _are_alike(self, name: str, one: PackageSource, other: PackageSource) -> bool:
        """With no release in common, two indexes have different projects under this name."""
        return not self._pages.files(one, name).keys().isdisjoint(self._pages.files(other, name))

    def _holders(self, search: Search, name: str, version: str | None = None) -> tuple[PackageSource, ...]:
        """The places that have this release, or any. Unless all count together, the first index that has it is last."""
        found = []
        for place in search.places:
            listed = self._pages.files(place, name)
            if _builds(listed, version) if version else listed:
                found.append(place)
                if place in self._settings.private or not (search.is_merged or place.is_flat):
                    break
        return tuple(found)

    def _versions(self, name: str, label: str | None = None) -> list[Version]:
        """One build of each release: of +cpu and +cu121, the one with this label, or else the user's."""
        label = label or next((each.local for each in map(parse_version, self._own_versions(name)) if each), None)
        listed = sorted(version for place in self._search(name).places for version in self._pages.files(place, name))
        return list({each.public: each for each in sorted(listed, key=lambda each: each.local == label)}.values())

    def _installable(self, name: str, versions: Iterable[Version]) -> Iterator[Release]:
        pages = [self._pages.files(place, name) for place in self._search(name).places]
        for version in versions:
            if files := self._pages.installable(name, (file for page in pages for file in page.get(version, ()))):
                yield Release(str(version), all(file.yank_reason is not None for file in files))

    def _locate(self, name: str, version: str) -> tuple[PackageSource, Version]:
        """1.0 may be had as 1.0+cpu only where there is no plain 1.0."""
        pages = {place: self._pages.files(place, name) for place in self._search(name, version).places}
        found = [
            (place, build)
            for place, page in pages.items()
            for build in _builds(page, version)
            if self._pages.installable(name, page[build])
        ]
        if not found:
            kind = "file" if self._may_build else "wheel"
            raise Unavailable(self.why_left_alone(name) or f"its index has no {kind} of it for this Python")
        return min(found, key=lambda each: each[1] != Version(version))

    def _compile(
        self,
        search: Search,
        requirements: list[str],
        *options: str,
        preferred: Mapping[str, str] = {},
        day: date | None = None,
    ) -> dict[str, str]:
        """uv keeps the versions that it finds in its output file wherever it can."""
        with tempfile.TemporaryDirectory() as folder:
            wanted, output = Path(folder, "wanted.in"), Path(folder, "pins.txt")
            wanted.write_text("\n".join(requirements))
            output.write_text("".join(f"{name}=={pin}\n" for name, pin in preferred.items() if is_version(pin)))
            self._pip(search, "compile", "--no-header", f"--output-file={output}", *options, str(wanted), day=day)
            return {canonicalize_name(name): version for name, version in _PIN.findall(output.read_text())}

    def _pip(self, search: Search, command: str, *arguments: str, day: date | None = None) -> None:
        indexes = [
            {"url": place.url or self._public_url}
            | ({"name": place.name} if place.name else {})
            | ({} if day else self._settings.cutoff_of(place))
            for place in search.places
            if not place.is_flat
        ]
        configuration = self._settings.kept | {
            "index": [*indexes[:-1], *(last | {"default": True} for last in indexes[-1:])],
            "find-links": [place.url for place in search.places if place.is_flat],
            "no-index": not indexes,
            "index-strategy": "unsafe-best-match" if search.is_merged else "first-index",
            "allow-insecure-host": self.origins.trusted,
            "no-build": not self._may_build,
        }
        options = ["--python", self._python.interpreter, "--no-sources", *([f"--exclude-newer={day}"] if day else [])]
        self._uv.pip(configuration, command, *options, *arguments)


def is_version(text: str) -> bool:
    return parse_version(text) is not None


def public(version: str) -> str:
    """Without a local label such as +cpu, which only `==` and `!=` may have."""
    return Version(version).public


def _between(versions: Iterable[Version], start: str, end: str | None) -> list[Version]:
    low, *high = sorted(Version(public(each)) for each in (start, end) if each)
    return [each for each in versions if low < (plain := Version(each.public)) and (not high or plain < high[0])]


def _builds(listed: Iterable[Version], version: str) -> list[Version]:
    wanted = parse_version(version)
    return [each for each in listed if each == wanted or (each.local and Version(each.public) == wanted)]
