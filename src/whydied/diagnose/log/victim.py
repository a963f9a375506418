"""Names the test that a stack was in."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from whydied.diagnose.frames import DOCTEST, is_test_code, layer, test_frame
from whydied.model.stack import Frame, Stack
from whydied.read.node_ids import NODE_ID, OUTCOME, bare_name
from whydied.read.pages import Excerpt, Line

_UNFINISHED_ID = re.compile(rf"({NODE_ID})(?: |$)(?! *{OUTCOME})")
FAILED_ID = re.compile(rf"(?:FAILED|ERROR) ({NODE_ID})")
PYTHONS_OWN = re.compile(r"[/\\](?:Lib|python3[\d.t]+)[/\\]test[/\\](test_\w+)")
"""A test of CPython itself."""
_TEST_FILE = re.compile(r"(^|[/\\])(test[^/\\]*|[^/\\]*_tests?\.py)$")
_CHECKOUT = re.compile(
    r".*?(?:/(?:_?work|__w)/([^/]+)/\1|^[A-Z]:/a/([^/]+)/\2|/(?:_?work|__w|a)/\d+/s|/circleci/(?:project|repo)"
    r"|/travis/build/[^/]+/[^/]+|/(?:site|dist)-packages|/<<PKGBUILDDIR>>|/github/workspace)/"
)
"""Where CI services put a project, and where an installed one lies."""
_HOME = re.compile(r"(?:[A-Z]:)?/(?:home|Users)/[^/]+")
_TESTS_FOLDER = re.compile(r"(?<=[^/]/)(?:(?:bindings/)?(?:python|py|src)/)?(?:tests?|testing)/.*|^/tests?/.*")
_REGRTEST = re.compile(r"(?:\d+:\d\d:\d\d )?load avg: [\d.]+ (?:\[[ \d/]+\] (?P<test>test[\w.]+)(?P<over> [a-z])?)?")
_REGRTEST_ENDED = re.compile(r"== Tests result|Total duration: |Result: [A-Z]")


def test_on_stacks(stacks: Iterable[Stack]) -> Frame | None:
    """A pasted stack often lacks the runner's frames, and then a name is all there is to go by."""
    for stack in stacks:
        # A module may call its own test functions while it is imported.
        outer = takewhile(lambda frame: not imports_for_pytest(frame), reversed(stack))
        frames = [frame for frame in outer if frame.kind == "python" and _may_be_a_test(frame)]
        if example := next((frame for frame in frames if DOCTEST.match(frame.path)), None):
            return example
        named = [frame for frame in frames if (frame.function or "").startswith("test")]
        # A decorator's wrapper may be called test_something too, but it lives in a helper module.
        in_tests = [frame for frame in named if _TEST_FILE.search(frame.path)]
        if found := next(iter(in_tests), None) or test_frame(stack) or next(filter(is_test_code, named), None):
            return found
    return None


def imports_for_pytest(frame: Frame) -> bool:
    return frame.function == "exec_module" and layer(frame) == "runner" and "_pytest" in frame.path


def _may_be_a_test(frame: Frame) -> bool:
    return layer(frame) == "code" or PYTHONS_OWN.search(frame.path) is not None


def is_wrapper(frame: Frame) -> bool:
    """What the runner called may be a decorator's function, which died before it called the test."""
    name, is_in_tests = frame.function or "", _TEST_FILE.search(frame.path) is not None
    if DOCTEST.match(frame.path) or (name.startswith("test") and is_test_code(frame)):
        return False
    if name.startswith("test"):
        return re.fullmatch(r"test_?(?:wrap\w*|func|fn|inner|decorat\w*)", name) is not None
    return not is_in_tests or re.search(r"wrap|inner|decorat|^_|^<|^(?:new_?)?f(?:n|unc?)?$", name) is not None


def function_of(test: str | None) -> str | None:
    """The bare name, if it is one that a stack would show."""
    name = bare_name(test or "")
    return name if name.startswith("test") else None


def whole_id(heading: Line, nearby: Iterable[Line], order: Sequence[str]) -> Line:
    """pytest heads a failure with `Class.test[parameter]`. The file is in its short summary, or its verbose lines."""
    name, bracket, parameters = heading.text.partition("[")
    ending = f"::{name.replace('.', '::')}{bracket}{parameters}"
    listed = [found[1] for _, text in nearby if (found := FAILED_ID.match(text))]
    fitting = {test for test in (*listed, *order) if test.endswith(ending)}
    return Line(heading.number, fitting.pop()) if len(fitting) == 1 else heading


def name_of(frame: Frame, root: str | None, nearby: Sequence[Line]) -> Line:
    """A frame has neither the class nor the parameters, so an id that the runner printed is better."""
    if example := DOCTEST.match(frame.path):
        return Line(0, example[1])
    for number, text in nearby:
        if (found := _UNFINISHED_ID.match(text)) and function_of(found[1]) == frame.function:
            return Line(number, found[1])
    path = frame.path.replace("\\", "/")
    words = (line.text.partition(" ")[0].partition("::")[0].replace("\\", "/") for line in nearby)
    printed = next((word for word in words if word and path.endswith(f"/{word}")), None)
    return Line(0, f"{printed or _from_the_root(path, root)}::{frame.function}")


def _from_the_root(path: str, root: str | None) -> str:
    """The root is pytest's if the log names it, else the CI service's, and failing that a guess."""
    if root and path.startswith(root := root.replace("\\", "/").rstrip("/") + "/"):
        return path.removeprefix(root)
    if checkout := _CHECKOUT.match(path):
        return path[checkout.end() :]
    if re.match(r"(?:\./)?\w[\w.-]*/", path):
        return path.removeprefix("./")
    home = _HOME.match(path)
    in_tests = _TESTS_FOLDER.search(path, home.end() if home else 0)
    return in_tests[0].lstrip("/") if in_tests else path.rpartition("/")[2]


def still_running(before: Excerpt) -> list[str]:
    """By the last line of CPython's own runner. With workers it lists only those that have run for half a minute."""
    for _, text in reversed(before.lines()):
        if _REGRTEST_ENDED.match(text):
            break
        if progress := _REGRTEST.match(text):
            listed = re.findall(r"(test[\w.]+) \(\d", "".join(re.split(r"running(?: \(\d+\))?: ", text)[1:]))
            return listed or ([progress["test"]] if progress["test"] and not progress["over"] else [])
    return []
