"""Whether a trial really loaded the releases that its environment was made of.

A checkout on PYTHONPATH, an absolute RPATH or LD_LIBRARY_PATH can each put another copy first.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

import msgspec

from whydied.model import codec
from whydied.model.run import Ending, Evidence
from whydied.model.trial import TrialSpec
from whydied.probe import loaded as onlooker

_PROBLEM = re.compile(r"it loaded .* (?:in place of (\S+) \S+|although (\S+) was taken out)", re.DOTALL)
_MANIFEST = "whydied.json"
_LIBRARY = re.compile(r"lib.*\.(so(\.[\d.]+)?|dylib)")
_EXTENSION = re.compile(r".*\.(cpython-[\w-]+|abi3)\.so")
_STRAYS = {"benchmarks", "conftest", "doc", "docs", "examples", "scripts", "setup", "src", "test", "tests", "tools"}
"""Some wheels ship these by accident, and a project's own rightly come first."""
_NOT_ITS_OWN = _STRAYS | sys.stdlib_module_names


class Swap(msgspec.Struct, frozen=True):
    """One package that an environment has in another version than the user, or not at all."""

    name: str
    version: str | None
    modules: list[str]
    replaced: list[str]
    """The real paths of the user's own native files."""
    runtimes: list[str]
    """The names of its libraries, if it has no extension module and so is there only to provide them."""

    @property
    def title(self) -> str:
        return f"in place of {self.name} {self.version}" if self.version else f"although {self.name} was taken out"


class _Swapped(msgspec.Struct, frozen=True):
    """The packages that a trial's environment replaces, to compare with what the trial loaded."""

    swaps: list[Swap]
    roots: list[str]
    """The real paths under which the environment's files lie, whichever way they are linked."""


def swap(name: str, version: str | None, site: Path | None, own: Iterable[Path], new: Iterable[PurePath]) -> Swap:
    """`own` are the user's files of it, installed in `site`. `new` are the release's, relative to its site."""
    own, new = list(own), list(new)
    inside = [path.relative_to(site) for path in own if site and path.is_relative_to(site)]
    native = [os.path.realpath(path) for path in own if ".so" in path.suffixes or path.suffix == ".dylib"]
    is_runtime = not any(_EXTENSION.fullmatch(path.name) for path in new)
    runtimes = [path.name for path in new if is_runtime and _LIBRARY.fullmatch(path.name)]
    return Swap(name, version, sorted(_modules(new if version else inside)), native, runtimes)


def watch(environment: Path, site: Path, swaps: list[Swap], roots: Iterable[Path]) -> None:
    """Has each Python of this environment note what it loads."""
    manifest = _Swapped(swaps, [os.path.realpath(root) for root in roots])
    (environment / _MANIFEST).write_bytes(codec.encode(manifest))
    modules = [module for each in swaps for module in each.modules]
    shutil.copy(onlooker.__file__, site / "_whydied_loaded.py")
    # Last of the .pth files, to be ahead of the finders that the others install.
    (site / "~whydied.pth").write_text(f"import _whydied_loaded; _whydied_loaded.start({modules!a})\n")


def variables(folder: Path) -> dict[str, str]:
    """For a trial that has this folder to itself."""
    (folder / "loaded").mkdir(exist_ok=True)
    return {onlooker.LOADED: str(folder / "loaded")}


def problem(spec: TrialSpec, evidence: Evidence, folder: Path) -> str | None:
    """What it loaded that it should not have. None too where no package was swapped."""
    environment = spec.variables.get("VIRTUAL_ENV")
    if not environment or not (file := Path(environment, _MANIFEST)).exists():
        return None
    if any(not Path(journal.executable).is_relative_to(environment) for journal in evidence.journals if journal.runner):
        python = next(journal.executable for journal in evidence.journals if journal.runner)
        return (
            f"the tests ran in {python}, whatever PATH says, so other releases cannot be tried. "
            "Give a command that starts pytest or python itself"
        )
    manifest = codec.decode(file.read_bytes(), _Swapped)
    seen = records(folder) | {("", library) for ending in evidence.all(Ending) for library in ending.libraries}
    for each in manifest.swaps:
        for path in _impostors(each, sorted(seen), environment, manifest.roots):
            return f"it loaded {path} {each.title}"
    return None


def records(folder: Path) -> set[tuple[str, str]]:
    """What the trial's processes noted: a module's name, or none for a library, and a path."""
    notes = (os.fsdecode(each.read_bytes()) for each in folder.glob("loaded/*"))
    return {record.partition(":")[::2] for text in notes for record in text.split("\0")[:-1]}


def hidden_package(problem: str | None) -> str | None:
    """The package that a trial's problem is about, if it is one of ours."""
    match = _PROBLEM.match(problem or "")
    return match and (match[1] or match[2])


def _impostors(swap: Swap, records: list[tuple[str, str]], environment: str, roots: list[str]) -> Iterator[str]:
    for module, path in records:
        if module in swap.modules and not _is_under(path, [environment, os.path.realpath(environment)]):
            yield path
    libraries = [path for module, path in records if not module]
    yield from (path for path in libraries if path in swap.replaced)
    # The kernel names the file that a soname links to, as libcudnn.so.9.1.0 for libcudnn.so.9.
    prefixes = tuple(f"{name}." for name in swap.runtimes)
    namesakes = [path for path in libraries if f"{os.path.basename(path)}.".startswith(prefixes)]
    if not any(_is_under(path, roots) for path in namesakes):
        yield from namesakes


def _is_under(path: str, roots: Iterable[str]) -> bool:
    return any(PurePath(path).is_relative_to(root) for root in roots)


def _modules(files: Iterable[PurePath]) -> set[str]:
    """The outermost modules and regular packages. A namespace package such as `nvidia` is nobody's."""
    sources = [file for file in files if file.suffix in (".py", ".so")]
    packages = {file.parent for file in sources if file.name == "__init__.py"}
    names = set()
    for file in sources:
        package = next((parent for parent in reversed(file.parents) if parent in packages), None)
        parts = package.parts if package else (*file.parent.parts, file.name.partition(".")[0])
        if parts and all(map(str.isidentifier, parts)) and parts[0] not in _NOT_ITS_OWN:
            names.add(".".join(parts))
    return names
