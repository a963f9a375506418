"""Turns one case into the clues that a recorded run would have given, as far as the log has them."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple, cast

from msgspec.structs import replace

from whydied.diagnose.bug import with_owners
from whydied.diagnose.clues import Clues
from whydied.diagnose.explain import explain
from whydied.diagnose.frames import DOCTEST, Owners, collapse_recursion, is_test_code, layer, library, phase_on
from whydied.diagnose.log.case import BUFFERED, Case, is_early_worker, is_kernel, is_loader
from whydied.diagnose.log.gaps import next_steps, unknowns
from whydied.diagnose.log.last_words import last_words
from whydied.diagnose.log.victim import (
    FAILED_ID,
    function_of,
    imports_for_pytest,
    is_wrapper,
    name_of,
    still_running,
    test_on_stacks,
    whole_id,
)
from whydied.diagnose.victim_file import victim_file
from whydied.model.death import Death
from whydied.model.journal import TEST_PHASES, Phase
from whydied.model.stack import Frame, Stack, Thread
from whydied.read.crash.python_stacks import last_traceback
from whydied.read.exit_codes import TIMEOUT_STATUS
from whydied.read.node_ids import OUTCOME
from whydied.read.pages import Line
from whydied.read.symbols import readable

_OWNERS = Owners()
_EVALUATION = re.compile(r"_?PyEval_Eval")
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\](?!_pytest|pluggy)(\w+)[/\\.]")
_MARKS = {
    "torch": r"\b(?:c10|c10d|at|torch)::|/pytorch/|aten/src/|DataLoader worker|encountered in worker",
    "jaxlib": r"\bjaxlib/|\bjax::",
    "tensorflow": r"\btensorflow(?:::|/core/|/stream_executor/)",
    "pyarrow": r"\b(?:arrow|parquet)::|/arrow/cpp/",
    "cv2": r"\bcv::|\bOpenCV\(",
    "xgboost": r"\bxgboost(?:::|/src/)",
    "lightgbm": r"\[LightGBM\]",
    "mxnet": r"\bmxnet(?:::|/src/)",
    "tvm": r"\btvm::",
    "onnxruntime": r"\bonnxruntime(?:::|/core/|_src/)",
    "duckdb": r"\bduckdb::",
    "faiss": r"\bfaiss::",
    "polars": r"\bpolars-[a-z]+(?:-[\d.]+)?/src/",
    "grpc": r"\bgrpc_core::",
    "paddle": r"\bpaddle::",
    "numba": r"\bNumba workqueue",
    "ray": r"\bray::|src/ray/",
}
_OLD_VERBOSE = re.compile(rf"(\S+\.py):\d+: ((?:\w+\.)?test\w*+)(?: |$)(?! *{OUTCOME})")
_INNER_PHASES = {
    **dict.fromkeys(("call_fixture_func", "pytest_fixture_setup", "_fillfixtures", "_handleClassSetUp"), "setup"),
    **dict.fromkeys(("_teardown_yield_fixture", "teardown_exact", "_tearDownPreviousClass"), "teardown"),
    **dict.fromkeys(("perform_collect", "pytest_make_collect_report", "collect_one_node"), "collection"),
    "pytest_pyfunc_call": "call",
}
"""People cut a stack off well before the hook that names the phase."""
_FILE_BEGUN = re.compile(r"[\w./\\-]+\.py(?: [.FEsxXR]+)?")
_DOTS = re.compile(
    r"(?:(?P<file>[\w./\\-]+\.py)(?: |$)|(?=[.FEsxXR]))(?P<results>[.FEsxXR]*?)"
    r"(?:(?P<over> *\[ *\d+(?:%|/\d+)\])$|$|Fatal Py|Windows fa|Killed|Abort|Segmentation|Terminated|Bus error"
    r"|Illegal instr|Floating point|\*\*\* |g?make(?:\[\d+\])?: |(?:\.?/\S*|\w*sh): |terminate called|\w+\(\): "
    r"|double free|Error in sys\.|Traceback \(|\+{3,} Timeout|Timeout \(|={2,}\d+==)"
)


def explain_case(case: Case) -> Death:
    threads = _threads(case)
    waiting = _OWNERS.annotate(last_traceback(case.child.before.lines())) if case.child else ()
    test = _test(case, [*(thread.stack for thread in threads), waiting])
    words = last_words(case)
    clues = Clues(
        _unexplained(case, threads, test, words),
        shared_words=True,
        timed_out_by=_timed_out_by(case),
        oom_report=case.stop.text if case.stop and _lacked_memory(case) else None,
        machine_lost=case.stop is not None and case.stop.reason == "shutdown",
        collecting=case.dump is not None and case.dump.collecting,
    )
    death = explain(clues)
    death = replace(death, summary=_unseen_end(case) or death.summary) if not death.said else death
    parents = "torch" if is_loader(case) else None if is_kernel(case) else library(waiting)
    named = library_in(death.said) if death.cause != "unknown" else None
    death = _with_place(case, replace(death, library=death.library or parents or named))
    return replace(
        death,
        lines=_lines(case, death, test, words),
        unknowns=tuple(unknowns(case, death)),
        next=next_steps(case, death, is_exact=bool(test and test.number)),
    )


def _unseen_end(case: Case) -> str | None:
    """Only a log can stop short of the end that it tells of."""
    if case.dump and case.dump.kind == "watchdog" and not case.is_confirmed:
        return "It was still running when faulthandler's timeout came, and the log ends there"
    return "It dumped core, and the log does not name the signal" if case.is_nameless_core else None


def _unexplained(case: Case, threads: list[Thread], test: Line | None, words: list[Line]) -> Death:
    dying, *others = threads
    is_fault = case.signal in ("SIGSEGV", "SIGBUS")
    return Death(
        role=case.role,
        worker=case.down.worker if case.down else None,
        pid=next((status.pid for status in (case.status, case.child) if status and status.pid), None),
        command=tuple(case.status.command.split()) if case.status else (),
        signal="SIGKILL" if _lacked_memory(case) else case.signal,
        exit_code=None if case.signal or case.stop else case.code or _own_status(case),
        fault_address=case.native.address if case.native and is_fault else None,
        test=test and test.text,
        phase=_phase(case, [thread.stack for thread in threads], test),
        last_words="\n".join(line.text for line in words),
        bug=with_owners(case.native.bug, _OWNERS) if case.native else None,
        stack=dying.stack,
        thread=dying.id or None,
        threads=tuple(others),
        evidence=tuple(_asides(case, test)),
    )


def _asides(case: Case, test: Line | None) -> Iterator[str]:
    if case.child and case.role != "child":
        yield f"Before that: {case.child.text}"
    if is_early_worker(case):
        yield "The workers were still starting or collecting, so no test had begun."
    if not (test or case.child) and (unfinished := still_running(case.first.before)):
        yield f"Still running: {', '.join(unfinished)}"


def _with_place(case: Case, death: Death) -> Death:
    if not (death.test or death.phase in ("collection", "shutdown")) and (place := _place_in_progress(case)):
        has_its_dot = death.phase == "teardown" or any(f.function == "pytest_exception_interact" for f in death.stack)
        position = place.position and place.position - has_its_dot
        return replace(death, test_file=place.file, test_position=position or None)
    frame = test_on_stacks([death.stack])
    is_wrappers = not death.test and frame is not None and is_wrapper(frame) and not is_test_code(frame)
    return replace(death, test_file=None if is_wrappers else victim_file(death, case.job.get("root")))


def _lacked_memory(case: Case) -> bool:
    return case.stop is not None and case.stop.reason == "memory"


def history(case: Case, death: Death) -> tuple[str, ...]:
    order = case.session.orders.get(death.worker, []) if case.session.is_complete else []
    if death.worker is None:
        order = order[: case.first.tests_before]
    while order and order[-1] == death.test:
        order = order[:-1]
    return tuple(order)


def _threads(case: Case) -> list[Thread]:
    """The thread that died comes first, without frames if the log does not have them."""
    dump = case.dump
    threads = [dump.current or Thread(0), *dump.others] if dump else [Thread(0)]
    if dump and case.is_hang and dump.others:  # what matters is where the test was
        threads = sorted(
            dump.others, key=lambda t: (not test_on_stacks([t.stack]), not phase_on(t.stack), t.name != "MainThread")
        )
    native = case.native.native if case.native and case.native.native else dump.native if dump else ()
    native = native or (case.backtrace.stack if case.backtrace else ())
    native = tuple(replace(f, function=readable(f.function or "")) if _is_mangled(f) else f for f in native)
    if case.raised:
        threads = [Thread(0, stack=last_traceback(case.raised.before.lines()))]
    if threads[0].stack:  # beyond the interpreter's loop, the Python frames say the same and more
        native = tuple(takewhile(lambda frame: not _EVALUATION.match(frame.function or ""), native))
    threads[0] = replace(threads[0], stack=native + threads[0].stack)
    return [replace(thread, stack=_OWNERS.annotate(collapse_recursion(thread.stack))) for thread in threads]


def _is_mangled(frame: Frame) -> bool:
    return re.fullmatch(r"_[ZR][\w.$@]+", frame.function or "") is not None


def _test(case: Case, stacks: list[Stack]) -> Line | None:
    if case.victim:
        return case.victim
    first, frame = case.first, test_on_stacks(stacks)
    running = first.latest if "teardown" in map(_phase_on, stacks) else first.running
    running = running if frame else _announced_late(case) or running or _named_in_passing(case)
    if running and first.in_report:
        told = [line for fact in (first, case.child) if fact for line in (Line(0, fact.text), *fact.after.lines())]
        running = whole_id(running, told, case.session.orders.get(None, ()))
    if frame is None or (running and not _is_stale(running, frame)):
        return running
    place = None if (frame.function or "").startswith("test") or DOCTEST.match(frame.path) else _place_in_progress(case)
    if is_wrapper(frame) or (place and not frame.path.replace("\\", "/").endswith(place.file)):
        return None
    nearby = [*(case.dump or first).after.lines(8), *reversed(first.before.lines())]
    return name_of(frame, case.job.get("root"), nearby)


def _named_in_passing(case: Case) -> Line | None:
    """By pytest's short summary, or by the verbose line of a pytest older than 2.6."""
    own = Line(case.first.line, case.first.text)
    if failed := FAILED_ID.match(own.text):
        return Line(own.number, failed[1])
    for number, text in (own, *case.first.before.lines()[-1:]):
        if old := _OLD_VERBOSE.match(text):
            return Line(number, f"{old[1]}::{old[2].replace('.', '::')}")
    return None


def _announced_late(case: Case) -> Line | None:
    """A line with no end stays in a buffer, and comes out only below the shell's report."""
    session = case.session
    is_late = session.running and 0 < session.running.number - case.end <= BUFFERED
    return session.running if is_late and case.role == "main" and case.status and not session.report else None


def _is_stale(running: Line, frame: Frame) -> bool:
    """When stdout is buffered, the last test that the log shows can be long past."""
    shown, on_stack = function_of(running.text), function_of(frame.function)
    is_helper = not re.search(r"(^|[/\\])test[^/\\]*$", frame.path)
    if shown is None or on_stack is None or is_helper:
        return False
    return not shown.startswith(on_stack)


def _phase_on(stack: Stack) -> str | None:
    """A test may ask for a fixture itself, so the outermost sign counts."""
    signs = (_INNER_PHASES.get(frame.function or "") for frame in reversed(stack) if layer(frame) == "runner")
    return phase_on(stack) or (None if test_on_stacks([stack]) else next(filter(None, signs), None))


def _phase(case: Case, stacks: list[Stack], test: Line | None) -> Phase | None:
    session = case.session
    if phase := next(filter(None, map(_phase_on, stacks)), None):
        return cast(Phase, phase)
    if test:
        return "call" if test_on_stacks(stacks) else None
    if any(map(imports_for_pytest, stacks[0])):
        return "collection" if session.start or not any("conftest" in f.path for f in stacks[0]) else "startup"
    return _phase_by_progress(case, has_stack=bool(stacks[0]))


def _phase_by_progress(case: Case, *, has_stack: bool) -> Phase | None:
    session = case.session
    is_done = not session.has_workers and any(line.text.endswith("[100%]") for line in session.trail.lines(1))
    died_after_last_test = is_done and not has_stack and not session.report
    if 0 < session.summary < case.first.line or died_after_last_test:
        return "shutdown"
    has_collected = session.collected or session.progress or session.has_workers or case.down
    return "collection" if session.start and not has_collected else None


def _timed_out_by(case: Case) -> str | None:
    if case.dump and case.dump.kind == "pytest-timeout":
        return "pytest-timeout"
    if _lacked_memory(case):
        return None
    if case.stop and (case.stop.reason == "time" or case.is_hang):
        return "the CI system"
    return "a timeout" if case.is_hang or (case.status and case.status.code == TIMEOUT_STATUS) else None


def _own_status(case: Case) -> int | None:
    """An ordinary status says something only if no crash hides behind it, as one can behind any on Windows."""
    status = case.status
    if status is None or case.dump or (status.code and case.job.get("system") == "win32"):
        return None
    return status.code


def _lines(case: Case, death: Death, test: Line | None, words: list[Line]) -> dict[str, tuple[int, int]]:
    signal, stack = _signal_line(case), _stack_lines(case)
    excerpt = [line.number for line in words if any(each and each in line.text for each in death.said)]
    phase = stack if death.phase in TEST_PHASES or death.stack else [case.session.summary]
    shown = {
        "signal": [signal],
        "test": ([test.number] if test.number else stack or [case.first.line]) if test else [],
        "worker": [case.down.line] if case.down else [],
        "phase": phase if death.phase else [],
        "stack": stack if death.stack else [],
        "message": excerpt[-3:],
        "cause": [case.stop.line] if case.stop else [case.first.line] if case.is_hang else [],
        "status": [case.status.line] if case.status and case.status.line != signal else [],
    }
    if shown["phase"] == shown["stack"]:
        del shown["phase"]
    return _spans(shown) or {"end": (case.first.line, case.first.line)}


def _spans(shown: dict[str, list[int]]) -> dict[str, tuple[int, int]]:
    return {what: (min(numbers), max(numbers)) for what, numbers in shown.items() if numbers and all(numbers)}


def _signal_line(case: Case) -> int:
    tellers = (case.dump, case.native, case.status, case.child)
    return next((fact.line for fact in tellers if fact and (fact.signal or (case.code and fact.code))), 0)


def _stack_lines(case: Case) -> list[int]:
    dumps = [dump for dump in (case.dump, case.native) if dump]
    stack = [line for dump in dumps for line in dump.stack_lines or (dump.line, dump.last_line)]
    stack += [case.backtrace.line, case.backtrace.last_line] if case.backtrace else []
    return stack


def library_in(excerpt: Iterable[str]) -> str | None:
    """The library that a message names, for a death whose stack names none."""
    text = "\n".join(excerpt)
    installed = _INSTALLED.search(text)
    return installed[1] if installed else next((name for name, mark in _MARKS.items() if re.search(mark, text)), None)


class _Place(NamedTuple):
    """A file, and which of its tests was running, counting from 1."""

    file: str
    position: int | None


def _place_in_progress(case: Case) -> _Place | None:
    """The file that pytest was in, and how far it had got, from its line of dots.

    A line that has its percentage is over, unless more dots follow. Workers share one line, which names no file.
    """
    first, session = case.first, case.session
    if session.has_workers or first.in_report or 0 < session.summary < first.line:
        return None
    above = (line.text for line in first.before.lines() if session.start < line.number < first.line)
    own = first.text or next((line.text for line in first.before.lines() if line.number == first.line), "")
    # A line with no end stays in a buffer, and comes out only below the shell's report.
    late = [text for _, text in first.after.lines(1) if first is case.status and _FILE_BEGUN.fullmatch(text)]
    dots = [
        found for text in (*above, own, *late) if (found := _DOTS.match(text)) and (found["file"] or found["results"])
    ]
    named = max((index for index, found in enumerate(dots) if found["file"]), default=None)
    if named is None or dots[-1]["over"] or not (session.has_begun or dots[named]["results"]):
        return None
    # Other output in between may hide dots, or add some. A rerun has a letter of its own, and is the same test.
    is_counted = all(found["over"] for found in dots[named:-1])
    done = sum(len(found["results"].replace("R", "")) for found in dots[named:])
    return _Place(dots[named]["file"].replace("\\", "/"), done + 1 if is_counted else None)
