"""Builds a copy of the user's project through its own backend, with debug information or a sanitizer.

The flags go in through a wrapper round the compiler, which has the last word under every backend. The result is a
wheel that is unpacked and never installed: `probe/rebuilt.py` has a trial load its native libraries.
"""

import json
import operator
import os
import platform
import re
import shlex
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from whydied.experiment.checkout import is_environment
from whydied.experiment.commands import value_in, with_variables
from whydied.experiment.deps.installation import cache_folder, digest, prune
from whydied.experiment.deps.project import Project
from whydied.experiment.deps.uv import find_uv, one_line
from whydied.experiment.trials.build import run_build
from whydied.model import InputError
from whydied.model.facts import BuildKind
from whydied.model.stack import Frame, Stack
from whydied.model.trial import TrialSpec
from whydied.model.wording import brief, some
from whydied.probe import loaded, rebuilt
from whydied.stacks.source import Sources

_FLAGS: dict[BuildKind, str] = {
    "debug": "-g -Og",
    "address": "-g -Og -fsanitize=address,undefined",
    "thread": "-g -Og -fsanitize=thread",
}
_COMPILERS = {"CC": "cc", "CXX": "c++"}
_MORE_FLAGS = "-fno-omit-frame-pointer -fno-sanitize=vptr,alignment -U_FORTIFY_SOURCE"
_WRAPPER = """#!/bin/sh
for word; do
    shift
    case $word in
        -s | -Wl,-[sS] | -Wl,--strip-* | -flto* | -Werror | -Wl,--no-undefined | -Wl,-z,defs) ;;
        *) set -- "$@" "$word" ;;
    esac
done
exec {compiler} "$@" {flags}
"""
_HOOK = """
import functools, importlib, json, sys
backend, path, settings, folder = json.loads(sys.argv[1])
sys.path[:1] = path
module, _, inner = backend.partition(":")
functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module)).build_wheel(folder, settings)
"""
_STOP = "abort_on_error=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
_OPTIONS: dict[BuildKind, dict[str, str]] = {
    "debug": {},
    "address": {
        # Python never frees much of what it allocates, and wheels mix `new` with `free` and hold copies of libraries.
        "ASAN_OPTIONS": f"{_STOP}:detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0"
        ":detect_odr_violation=0:detect_container_overflow=0:allocator_may_return_null=1"
        ":detect_stack_use_after_return=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PYTHONMALLOC": "malloc",
    },
    "thread": {
        "TSAN_OPTIONS": f"{_STOP}:halt_on_error=1:ignore_interceptors_accesses=1:report_thread_leaks=0"
        ":report_signal_unsafe=0:report_mutex_bugs=0:detect_deadlocks=0:die_after_fork=0"
    },
}
_RUNTIMES: dict[BuildKind, tuple[str, ...]] = {"debug": (), "address": ("asan", "ubsan"), "thread": ("tsan",)}
_CARGO = {"CARGO_PROFILE_RELEASE_DEBUG": "true", "CARGO_PROFILE_RELEASE_STRIP": "false", "MATURIN_STRIP": "false"}
_QUICK_CARGO = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0", "CARGO_PROFILE_RELEASE_LTO": "off"}
_OFFLINE = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "MATURIN_NO_INSTALL_RUST": "1"}
_NOT_FOR_THE_BUILD = ("LD_PRELOAD", "GIT_", "SKBUILD_BUILD_DIR", "CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR")
_OF_THE_LIBRARY = ("module", "package", "distribution", "version", "in_project")
_KEEP_DAYS = 3


class Rebuild:
    """One build of a project. It is kept in the cache for as long as the sources stay the same."""

    def __init__(self, project: Project, kind: BuildKind) -> None:
        self.project, self.kind = project, kind
        self._is_rust = project.backend.startswith("maturin")
        settings = [os.environ.get(name) for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS")]
        key = digest(project.root, project.python.executable, project.python.versions, settings, _native(project))
        self.folder = Path(os.path.realpath(cache_folder("rebuilds")), f"{kind}-{key}")
        self.source = self.folder / "source"
        self._root = self.source / project.root.relative_to(project.top)
        self._build_folder = self._root / "build" / "whydied"

    def make(self, *, downloads: bool, say: Callable[[str], None], check: Callable[[], None]) -> None:
        """Raises InputError with the reason, as a clause. `check` stops it by raising."""
        import fcntl  # Windows has none

        self._preloads  # noqa: B018 (a missing compiler or runtime shows before the build, and not after it)
        try:
            prune(self.folder.parent, _KEEP_DAYS)
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # a build's log may hold its secrets
            with (self.folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (self.folder / "site").exists():
                    self._unpack(self._build(downloads, say, check))
            os.utime(self.folder)
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"its copy in {self.folder.parent} could not be made: {error}") from None

    def namesake(self, library: str) -> str | None:
        """Our build of one of the user's libraries."""
        return _namesake(library, map(str, (self.folder / "wheel").rglob("*.so*")))

    def with_code(self, stack: Stack) -> Stack:
        """A sanitizer may give a file as the compiler was given it, from the folder in which that ran."""

        def found(frame: Frame) -> Frame:
            paths = (os.path.normpath(each / (frame.file or "")) for each in (self._build_folder, self._root))
            return replace(frame, file=next(filter(os.path.isfile, paths), frame.file))

        return Sources().with_code([found(frame) if self._has(frame) else frame for frame in stack])

    def _has(self, frame: Frame) -> bool:
        return frame.kind == "native" and Path(frame.path).is_relative_to(self.folder)

    def as_users(self, stack: Stack, theirs: Stack) -> Stack:
        """With the user's own files for those of the copy. `theirs` has a frame of each library that they load."""
        libraries, frames = {frame.path: frame for frame in reversed(theirs)}, []
        for frame in stack:
            if (name := os.path.relpath(frame.file or "/", self.source)) in self.project.files:
                frame = replace(frame, file=str(self.project.top / name))
            if self._has(frame):
                library = libraries.get(_namesake(frame.path, libraries) or "", theirs[0])
                frame = replace(
                    library,
                    function=frame.function,
                    file=frame.file,
                    line=frame.line,
                    code=frame.code,
                    values=frame.values,
                    offset=None,
                    build_id=None,
                    is_stale=False,
                    cycle=frame.cycle,
                    repeats=frame.repeats,
                )
            frames.append(frame)
        return tuple(frames)

    def trial(self, spec: TrialSpec) -> TrialSpec:
        """The same trial, on this build."""
        variables = dict(_OPTIONS[self.kind])
        for name, ours in (("PYTHONPATH", [str(self.folder / "site")]), ("LD_PRELOAD", self._preloads)):
            variables |= {name: ":".join(filter(None, [*ours, value_in(spec, name)]))} if ours else {}
        run = replace(spec.run, native_values=True)
        return replace(with_variables(spec, variables), run=run, has_checker_log=True)

    @cached_property
    def _preloads(self) -> list[str]:
        """A sanitizer must be loaded first. It finds `__cxa_throw` only if the C++ library is there by then."""
        if self._is_rust and not shutil.which("cargo"):
            raise InputError("cargo is not on PATH")
        compiler = _compiler("CC")
        if shutil.which(compiler[0]) is None:
            raise InputError(f"there is no C compiler: {compiler[0]} was not found")

        def file(*names: str) -> list[str]:
            return [path for name in names if os.path.isabs(path := _output(*compiler, f"-print-file-name={name}"))]

        if not (names := _RUNTIMES[self.kind]):
            return []
        if "clang" in _output(*compiler, "--version"):
            runtimes = file(f"libclang_rt.{names[0]}.so", f"libclang_rt.{names[0]}-{platform.machine()}.so")[:1]
        else:
            runtimes = file(*(f"lib{name}.so" for name in names))
        if not runtimes:
            raise InputError(f"{compiler[0]} has no lib{names[0]}")
        return [*map(os.path.realpath, runtimes), "libstdc++.so.6"]

    def _build(self, downloads: bool, say: Callable[[str], None], check: Callable[[], None]) -> Path:
        """With the user's own build tools if they are all there, which is quicker and nearer to their build."""
        project, output, errors = self.project, self.folder / "dist", list[str]()
        missing, settings = project.missing_requirements(), self._settings(downloads)
        if missing and not downloads:
            raise InputError(f"its build needs {some(missing)}, which --no-downloads forbids fetching")
        theirs = (str(project.top), *filter(is_environment, [os.path.realpath(project.python.prefix)]))
        protected = [each for each in dict.fromkeys(theirs) if not self.folder.is_relative_to(each)]
        for is_isolated in [True] if missing else [False, True] if downloads else [False]:
            for name in ("source", "dist", "wheel", "bin"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
            project.copy_to(self.source)
            output.mkdir()
            hook = json.dumps([project.backend, project.backend_path, settings, str(output)])
            command = [project.python.executable, "-c", _HOOK, hook]
            if is_isolated:
                say("Downloading its build tools. Your environment is not changed. --no-downloads forbids this.")
                command = [*self._front_end(output), *(f"--config-settings={n}={v}" for n, v in settings.items())]
            log = self.folder / f"build{len(errors)}.log"
            status = run_build(shlex.join(command), self._root, self._variables(downloads), log, protected, check)
            if not status and (wheel := next(output.glob("*.whl"), None)):
                return wheel
            errors.append(f"its build failed with: {self._error_in(log)} (see {log})")
            if re.search(r":\d+:\d+: (fatal )?error", errors[0]):
                break  # other tools would not compile it either
        raise InputError(errors[0])

    def _front_end(self, output: Path) -> list[str]:
        """The user's own installer, since it knows their indexes."""
        python = self.project.python
        if "pip" in python.packages:
            return [python.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={output}", "."]
        try:
            return [find_uv(), "build", "--wheel", f"--python={python.executable}", f"--out-dir={output}"]
        except InputError:
            raise InputError("neither pip nor uv is there to fetch what its build requires") from None

    def _settings(self, downloads: bool) -> dict[str, str]:
        """The build folder is kept, since it holds what Cython generated."""
        backend, settings = self.project.backend, {"build-dir": str(self._build_folder)}
        if backend.startswith("mesonpy"):
            return settings | ({} if downloads else {"setup-args": "--wrap-mode=nodownload"})
        if backend.startswith("scikit_build_core.build"):
            offline = {} if downloads else {"cmake.define.FETCHCONTENT_FULLY_DISCONNECTED": "ON"}
            return settings | offline | {"cmake.build-type": "RelWithDebInfo", "install.strip": "false"}
        return {}

    def _variables(self, downloads: bool) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_THE_BUILD)}
        variables = {name: self._in_the_copy(value) for name, value in variables.items()}
        variables["PATH"] = f"{os.path.dirname(self.project.python.executable)}{os.pathsep}{variables.get('PATH', '')}"
        (self.folder / "bin").mkdir()
        # Cargo's build scripts run without the sanitizer's runtime, so the C that a crate brings goes unchecked.
        for name in () if self._is_rust else _COMPILERS:
            wrapper = self.folder / "bin" / _COMPILERS[name]
            compiler = shlex.join(_compiler(name))
            wrapper.write_text(_WRAPPER.format(compiler=compiler, flags=f"{_FLAGS[self.kind]} {_MORE_FLAGS}"))
            wrapper.chmod(0o755)
            variables[name] = str(wrapper)
        if self._is_rust and self.kind != "debug":
            variables |= _rust_sanitizer(self.kind)
        if self.project.version:  # the copy has no history to tell it from
            variables.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", self.project.version)
        return variables | _CARGO | _QUICK_CARGO | {"ASAN_OPTIONS": "detect_leaks=0"} | ({} if downloads else _OFFLINE)

    def _in_the_copy(self, value: str) -> str:
        """A build script may write through a variable that names a folder of the checkout."""
        name = os.path.relpath(value, self.project.top) if os.path.isabs(value) else os.pardir
        is_copied = os.pardir not in Path(name).parts and (self.source / name).is_dir()
        return os.path.normpath(self.source / name) if is_copied else value

    def _error_in(self, log: Path) -> str:
        """The compiler's first error, or the network's, or else the last line that names any."""
        lines = log.read_bytes().replace(bytes(self.source) + b"/", b"").strip().splitlines() or [b"no output"]
        compilers = [line for line in lines if re.search(rb":\d+: (fatal )?error|error\[E", line)]
        network = [line for line in lines if re.search(rb"(?i)network|resolve host|connection|name resolution", line)]
        others = [line for line in lines if re.search(rb"(?i)error\b|fail", line)]
        return brief(one_line((compilers or network or others[::-1] or lines[::-1])[0]))

    def _unpack(self, wheel: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.folder / "wheel")
        (draft := self.folder / "dist" / "site").mkdir()
        shutil.copy(rebuilt.__file__, draft / "sitecustomize.py")
        shutil.copy(loaded.__file__, draft / "_whydied_loaded.py")
        draft.rename(self.folder / "site")


def build_line(project: Project, kind: BuildKind) -> str:
    """What the user can run to make such a build in their own environment."""
    variables, settings = dict.fromkeys(("CFLAGS", "CXXFLAGS", "LDFLAGS"), _FLAGS[kind]), []
    if project.backend.startswith("maturin"):
        variables = _CARGO | (_rust_sanitizer(kind) if kind != "debug" else {})
    elif project.backend.startswith("scikit_build_core.build"):
        settings = ["-Ccmake.build-type=RelWithDebInfo", "-Cinstall.strip=false"]
    elif project.backend.startswith("mesonpy"):
        settings = ["-Csetup-args=-Dbuildtype=debugoptimized", f"-Cbuild-dir=build/{kind}"]
    installer = ["pip"] if "pip" in project.python.packages else ["uv", "pip"]
    options = ["--force-reinstall", "--no-deps", *(() if project.missing_requirements() else ["--no-build-isolation"])]
    root = os.path.join(".", os.path.relpath(project.root)).removesuffix("/.")
    words = [*installer, "install", *options, *settings, *["-e"] * project.is_editable, root]
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words)])


def _rust_sanitizer(kind: BuildKind) -> dict[str, str]:
    """The flag is unstable, and naming the target keeps it from build scripts and macros."""
    return {
        "RUSTC_BOOTSTRAP": "1",
        "RUSTFLAGS": f"{os.environ.get('RUSTFLAGS', '')} -Zsanitizer={kind}".strip(),
        "CARGO_BUILD_TARGET": f"{platform.machine()}-unknown-linux-gnu",
    }


def _native(project: Project) -> list[tuple[str, tuple[int, int]]]:
    """The files that a build may depend on. Reports and tests change between runs, and it does not."""
    unrelated = re.compile(r"\.(json|log|xml|html|zip|md|rst)$|(^|/)(test_[^/]*\.py|conftest\.py|\.coverage)$")
    return [item for item in project.files.items() if not unrelated.search(item[0])]


def _namesake(library: str, others: Iterable[str]) -> str | None:
    """The one of the same name, whatever its ABI tag. Of several, the one whose folders are most alike."""

    def likeness(path: str) -> int:
        return sum(map(operator.eq, reversed(Path(library).parts), reversed(Path(path).parts)))

    name = os.path.basename(library).partition(".")[0]
    namesakes = (each for each in others if os.path.basename(each).partition(".")[0] == name)
    return max(namesakes, key=likeness, default=None)


def _compiler(variable: str) -> list[str]:
    return os.environ.get(variable, "").split() or [_COMPILERS[variable]]


def _output(*command: str) -> str:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()
