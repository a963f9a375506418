"""Who owns a frame, and which frames say something about a bug."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from whydied.model.run import Package
from whydied.model.stack import Frame, Stack

Layer = Literal["system", "interpreter", "runner", "stdlib", "code"]
"""`code` is everything that can be the user's problem: their project and the packages that it uses."""

DOCTEST = re.compile(r"<doctest (.+)\[\d+\]>")
"""The path of an example's frame, which names its doctest."""

_FOLLOWS_THE_TYPE = re.compile(
    r"_Py_Dealloc|_?Py_(X?(INC|DEC)REF|TYPE|IS_TYPE|X?NewRef)|_?PyType_(Lookup|HasFeature|IsSubtype)|_?PyVectorcall_"
    r"|_?PyObject_(GetAttr|GenericGetAttr|GetMethod|Hash|RichCompare|IsTrue|Repr|Str|Call|Vectorcall|MakeTpCall|GetIter)"
    r"|(tuple|list|dict|subtype)_?dealloc"
)
_SYSTEM = re.compile(
    r"(?:^|/)(?:lib(?:c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|[alt]san|ubsan)(?:-[\d.]+)?\.so"
    r"|native/lib(?:guard|pause)\.so|ld-(?:linux|musl|2\.)|\[vdso\]"
    r"|libsystem_\w+\.dylib|libc\+\+(?:abi)?(?:\.1)?\.dylib|(?:lib)?dyld)[^/]*$"
)
_INTERPRETER = re.compile(
    r"(?:^|/)(?:(?:lib)?python[\d.]*[dtm]*(?:\.so[\d.]*|\.dylib)?|Python3?|libffi[^/]*|_ctypes\.[^/]*"
    r"|_cffi_backend\.[^/]*)(?: \(deleted\))?$"
)
_WINDOWS_SYSTEM = re.compile(r"(?i)/(?:ntdll|kernel32|kernelbase|ucrtbased?|msvcrt|(?:vcruntime|msvcp)\w+)\.dll$")
_WINDOWS_INTERPRETER = re.compile(
    r"(?i)/(?:python\d*[tw]?(?:_d)?\.(?:dll|exe)|(?:lib)?ffi-\d\.dll|(?:_ctypes|_cffi_backend)[^/]*\.pyd)$"
)
_RUNNER = re.compile(
    r"(?:^|/)(?:_pytest|pytest|pluggy|xdist|execnet|whydied/probe)(?:/|\.py$)"
    r"|/(?:python[\d.t]+|Lib)/(?:unittest/|importlib/|(?:runpy|doctest)\.py)"
    r"|(?:^|/)(?:IPython/core/|ipykernel/|(?:ipykernel_launcher|traitlets/config/application|platform/asyncio)\.py)"
    r"|^<frozen (?:importlib|runpy)|/(?:bin|Scripts)/py\.?test(?:\.exe/__main__\.py)?$"
)
_PLUGIN = re.compile(r"flaky|pytest_\w+")
"""Only where it is installed, since a project's own checkout may have such a name."""
_INSTALLED = re.compile(r".*(?:/(?:site|dist)-packages|\.egg)/([^/.]+)")
_VENDORED = re.compile(r"/(?:\.(?:cargo|conda|pixi|venv)|_deps|subprojects|third_?party|vendor|extern(?:al)?)/")
_STDLIB = re.compile(r"/(?:lib(?:64)?/python[\d.t]+|Lib)/|^<frozen |^<string>$")
_TEST_CODE = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*_test\.py$|conftest\.py$)|^<doctest")
_PLUMBING = re.compile(
    r"(std::(sys|process|panic|panicking|rt|alloc)::|core::(panicking|result::unwrap|option::(unwrap|expect))"
    r"|_*rust_|__rustc::|__clang_call_terminate|__cxa_|__cxxabiv1::|std::terminate|__gnu_cxx::__verbose"
    r"|__(sanitizer|asan|ubsan)|qAbort|qt_(message_fatal|assert)|QMessageLogger::|llvm::report_fatal"
    r"|[\w:]*(LogMessage|LogMessageFatal)::|google::(logging_fail|DumpStackTraceAndExit))"
)
"""Every failed check in a library ends in these, which are linked into the library itself."""
_GLUE_SOURCE = re.compile(
    r"/include/(?:[\w-]+/)?(?:c\+\+|python[\d.]+\w*|pybind11|nanobind|numpy|boost/python|bits)/|/lib/(?:gcc|clang)/"
    r"|/nanobind/(?:src|ext)/|^/rustc/|/rustlib/src/|/pyo3(?:-ffi)?-\d[^/]*/src/"
)
_GLUE_FUNCTION = re.compile(
    r"(?:pybind11|nanobind|boost::python|pyo3(?:_ffi)?|std|__gnu_cxx|core|alloc)::|_?Py_[A-Z]|__Pyx_"
    r"|execute_native_thread"
)
_WRAPPER = re.compile(r"__Pyx_|__pyx_(?:fuse_\w+?__pyx_)?(?:pw|tp|memoryview)_|.*::__py(?:function|method)_")
"""What Cython and PyO3 write round a function. Without debug information, that function may hide inside it."""
_EXTENSION = re.compile(r"(\w+)\.(?:(?:cpython|cp\d|pypy)[\w-]*|abi3)\.(?:so|pyd)")
_LONGEST_CYCLE = 64
_FEWEST_REPEATS = 4


def is_system_module(path: str) -> bool:
    return _SYSTEM.search(path) is not None


def is_checker_module(path: str) -> bool:
    return path.endswith("/native/libguard.so")


def is_interpreter_module(path: str) -> bool:
    return _INTERPRETER.search(path) is not None


def is_evaluator(frame: Frame) -> bool:
    """Whether it is the C loop that runs Python frames. A tail-calling build has a function for each opcode."""
    return frame.function == "_PyEval_EvalFrameDefault" or _is_opcode(frame)


def one_per_evaluation(native: Sequence[Frame]) -> Stack:
    """A tail-calling build shows an evaluation as an opcode's frame, above that of the loop unless it was inlined."""
    pairs = zip((None, *native), native, strict=False)
    return tuple(frame for inner, frame in pairs if not (inner and _is_opcode(inner) and is_evaluator(frame)))


def _is_opcode(frame: Frame) -> bool:
    return (frame.function or "").startswith("_TAIL_CALL_")


def is_installed(frame: Frame) -> bool:
    """Whether it is another's package. The project's own may lie in site-packages too."""
    return not frame.in_project and is_in_site_packages(frame.path)


def is_in_site_packages(path: str) -> bool:
    return _INSTALLED.match(path.replace("\\", "/")) is not None


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{folder}/")


def is_projects_file(path: str, directory: str) -> bool:
    """Environments, and others' sources that a build uses, are often kept inside a checkout."""
    is_anothers = is_in_site_packages(path) or _VENDORED.search(path.removeprefix(directory))
    return is_within(path, directory) and not is_anothers


def is_glue(frame: Frame) -> bool:
    """Whether it is a language's library or a binding's, which gets compiled into every extension that uses it."""
    if frame.kind != "native":
        return False
    if frame.file:
        return bool(_GLUE_SOURCE.search(frame.file) or _WRAPPER.match(frame.function or ""))
    without_result = bare_function(frame.function or "").partition("::operator")[0].rpartition(" ")[2]
    return _GLUE_FUNCTION.match(without_result) is not None


def bare_function(function: str) -> str:
    """Without the arguments of templates and calls."""
    name = function.replace("(anonymous namespace)::", "")
    while not name.startswith("<") and (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
        name = shorter
    return name


def module_name(frame: Frame) -> str:
    """`pkg._core` for an extension, and the name of its file for any other library."""
    *folders, file = frame.path.replace("\\", "/").split("/")
    if not (match := _EXTENSION.fullmatch(file)):
        return file
    parents = folders[-1 - folders[::-1].index(frame.package) :] if frame.package in folders else []
    if parents and "build" not in parents:  # a checkout is often named as its package is
        return ".".join([*parents, match[1]])
    return f"{frame.package}.{match[1]}" if frame.package not in (None, match[1]) else match[1]


def is_test_code(frame: Frame) -> bool:
    return _TEST_CODE.search(frame.path.replace("\\", "/")) is not None


def layer(frame: Frame) -> Layer:
    return _layer(frame.kind, frame.function, frame.path)


@lru_cache(maxsize=4096)
def _layer(kind: str, function: str | None, path: str) -> Layer:
    path = path.replace("\\", "/")
    if kind == "native" and (_PLUMBING.match(function or "") or is_system_module(path) or _WINDOWS_SYSTEM.search(path)):
        return "system"
    if kind == "native" and (is_interpreter_module(path) or _WINDOWS_INTERPRETER.search(path)):
        return "interpreter"
    installed = _INSTALLED.match(path)
    is_plugin = installed and _PLUGIN.fullmatch(installed[1])
    if kind == "python" and (is_plugin or _RUNNER.search(path[installed.start(1) :] if installed else path)):
        return "runner"
    return "stdlib" if not installed and _STDLIB.search(path) else "code"


class Owners:
    """Ties frames to installed packages."""

    def __init__(self, packages: Iterable[Package] = (), directory: str = "") -> None:
        """`directory` is where the command ran."""
        self._directory = directory
        self._roots = {root.replace("\\", "/"): (name, p) for p in packages for root, name in p.roots}
        self._annotate = lru_cache(4096)(self._with_package)

    def annotate(self, stack: Stack) -> Stack:
        return tuple(self._annotate(frame) for frame in stack)

    def of_module(self, module: str) -> list[Frame]:
        """A frame for each package that may hold it. Several can share a namespace, as in `google.protobuf`."""
        top, *rest = module.split(".")
        roots = [root for root, (name, _) in self._roots.items() if name == top]
        inner = [root for root in roots if rest and root.endswith(f"/{top}/{rest[0]}")]
        return [self._annotate(Frame("python", file=root)) for root in inner or roots]

    def _with_package(self, frame: Frame) -> Frame:
        path = whole = frame.path.replace("\\", "/")
        while path:
            if path in self._roots:
                name, package = self._roots[path]
                checkout, here = package.checkout, self._directory
                is_own = bool(checkout and (is_within(here, checkout) or is_within(checkout, here)))
                is_own &= not _VENDORED.search(f"{checkout}/".removeprefix(here))
                return replace(
                    frame, package=name, distribution=package.name, version=package.version, in_project=is_own
                )
            path = path.rpartition("/")[0]
        installed = _INSTALLED.match(whole)
        return replace(frame, package=installed[1]) if installed else frame


def library(stack: Stack) -> str | None:
    """Import name of the innermost third-party package."""
    return next((frame.package for frame in stack if frame.package and layer(frame) == "code"), None)


def follows_the_type(frame: Frame) -> bool:
    """Such a function of Python's faults only if what it was given is no sound object."""
    return layer(frame) == "interpreter" and bool(_FOLLOWS_THE_TYPE.match(frame.function or ""))


def collapse_recursion(frames: Sequence[Frame]) -> Stack:
    """Keep one round of each cycle that repeats, and say on its first frame how often it did."""
    keys = [(frame.function or frame.offset, frame.path) for frame in frames]
    collapsed: list[Frame] = []
    start = 0
    while start < len(frames):
        cycle, repeats = _cycle_at(keys, start)
        first = replace(frames[start], cycle=cycle, repeats=repeats) if repeats > 1 else frames[start]
        collapsed += [first, *frames[start + 1 : start + cycle]]
        start += cycle * repeats
    return tuple(collapsed)


def _cycle_at(keys: Sequence[object], start: int) -> tuple[int, int]:
    for cycle in range(1, min(_LONGEST_CYCLE, (len(keys) - start) // _FEWEST_REPEATS) + 1):
        if keys[start] == keys[start + cycle]:
            repeats, pattern = 1, keys[start : start + cycle]
            while keys[start + repeats * cycle : start + (repeats + 1) * cycle] == pattern:
                repeats += 1
            if repeats >= _FEWEST_REPEATS:
                return cycle, repeats
    return 1, 1


def deepest_cycle(stack: Stack) -> Stack:
    """One round of the recursion that holds the most frames, if that is more than any sane call chain."""
    start = max(range(len(stack)), key=lambda index: stack[index].cycle * stack[index].repeats, default=None)
    if start is None or stack[start].cycle * stack[start].repeats < 80:
        return ()
    return stack[start : start + stack[start].cycle]


_CALLS_A_TEST = {"pytest_pyfunc_call", "_callTestMethod"}
_PHASE_MARKERS = {
    "pytest_runtest_setup": "setup",
    "_callSetUp": "setup",
    "pytest_runtest_call": "call",
    "_callTestMethod": "call",
    "pytest_runtest_teardown": "teardown",
    "_callTearDown": "teardown",
    "pytest_collection": "collection",
    "importtestmodule": "collection",
    "_importtestmodule": "collection",
    "loadTestsFromName": "collection",
    "discover": "collection",
}


def test_frame(stack: Stack) -> Frame | None:
    """The test function, known by the runner's frame that called it; of several, past any decorators."""
    python = [frame for frame in stack if frame.kind == "python"]
    for index, frame in enumerate(python):
        if frame.function in _CALLS_A_TEST and layer(frame) == "runner":
            called = [inner for inner in reversed(python[:index]) if layer(inner) == "code"]
            named = [f for f in called if (f.function or "").rpartition(".")[2].startswith("test")]
            return next(iter(named or called), None)
    return None


def tears_down_fixtures(stack: Stack) -> bool:
    """Whether unittest is in tearDownClass, tearDownModule or their cleanups, which it runs after a test's end."""
    names = ("_tearDownPreviousClass", "_handleModuleTearDown")
    return any((frame.function or "").endswith(names) and layer(frame) == "runner" for frame in stack)


def phase_on(stack: Stack) -> str | None:
    for frame in stack:
        if frame.function in ("Py_FinalizeEx", "Py_Finalize"):
            return "shutdown"
        if frame.function in _PHASE_MARKERS and layer(frame) == "runner":
            return _PHASE_MARKERS[frame.function]
    return None
