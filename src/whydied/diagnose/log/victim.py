"""Finds the victim in a log: the test that a stack was in, or the file that pytest's line of dots had reached."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whydied.diagnose.frames import DOCTEST, is_test_code, layer, test_frame
from whydied.diagnose.log.case import Case
from whydied.model.stack import Frame, Stack
from whydied.read.node_ids import NODE_ID, OUTCOME, bare_name
from whydied.read.pages import Line

_UNFINISHED_ID = re.compile(rf"({NODE_ID})(?: |$)(?! *{OUTCOME})")
_FAILED_ID = re.compile(rf"(?:FAILED|ERROR) ({NODE_ID})")
PYTHONS_OWN = re.compile(r"[/\\](?:Lib|python3[\d.t]+)[/\\]test[/\\](test_\w+)")
"""A test of CPython itself."""
_TEST_FILE = re.compile(r"(^|[/\\])(test[^/\\]*|[^/\\]*_tests?\.py)$")
_TESTS_FOLDER = re.compile(r"(?:^|/)((?:tests?|testing)/.*)")
_DOTS = re.compile(
    r"(?:(?P<file>[\w./\\-]+\.py)(?: |$)|(?=[.FEsxXR]))(?P<results>[.FEsxXR]*?)"
    r"(?:(?P<over> *\[ *\d+(?:%|/\d+)\])$|$|Fatal Py|Windows fa|Killed|Abort|Segmentation|Terminated|Bus error"
    r"|Illegal instr|Floating point|\*\*\* |g?make(?:\[\d+\])?: |(?:\.?/\S*|\w*sh): |terminate called|\w+\(\): "
    r"|double free|Error in sys\.|Traceback \(|\+{3,} Timeout|Timeout \(|={2,}\d+==)"
)


def test_on_stacks(stacks: Iterable[Stack]) -> Frame | None:
    """A pasted stack often lacks the runner's frames, and then a name is all there is to go by."""
    for stack in stacks:
        frames = [frame for frame in reversed(stack) if frame.kind == "python" and _may_be_a_test(frame)]
        if example := next((frame for frame in frames if DOCTEST.match(frame.path)), None):
            return example
        named = [frame for frame in frames if (frame.function or "").startswith("test")]
        # A decorator's wrapper may be called test_something too, but it lives in a helper module.
        in_tests = [frame for frame in named if _TEST_FILE.search(frame.path)]
        if found := next(iter(in_tests), None) or test_frame(stack) or next(filter(is_test_code, named), None):
            return found
    return None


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
    listed = [found[1] for _, text in nearby if (found := _FAILED_ID.match(text))]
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
    inside = path.removeprefix(root.replace("\\", "/").rstrip("/") + "/") if root else path
    in_tests = _TESTS_FOLDER.search(path)
    file = printed or (inside if inside != path else in_tests[1] if in_tests else path.rpartition("/")[2])
    return Line(0, f"{file}::{frame.function}")


class PlaceInFile(NamedTuple):
    """A file, and which of its tests was running, counting from 1."""

    file: str
    position: int | None


def place_in_progress(case: Case) -> PlaceInFile | None:
    """A line that has its percentage is over, unless more dots follow. Workers share one line, which names no file."""
    first, session = case.first, case.session
    if session.has_workers or first.in_report or 0 < session.summary < first.line:
        return None
    above = (line.text for line in first.before.lines() if session.start < line.number < first.line)
    own = first.text or next((line.text for line in first.before.lines() if line.number == first.line), "")
    dots = [found for text in (*above, own) if (found := _DOTS.match(text)) and (found["file"] or found["results"])]
    named = max((index for index, found in enumerate(dots) if found["file"]), default=None)
    if named is None or dots[-1]["over"] or not (session.has_begun or dots[named]["results"]):
        return None
    # Other output in between may hide dots, or add some. A rerun has a letter of its own, and is the same test.
    is_counted = all(found["over"] for found in dots[named:-1])
    done = sum(len(found["results"].replace("R", "")) for found in dots[named:])
    return PlaceInFile(dots[named]["file"].replace("\\", "/"), done + 1 if is_counted else None)
