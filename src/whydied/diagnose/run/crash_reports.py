"""Merges the crash report that macOS wrote into what we saw of the same death."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from whydied.diagnose.frames import collapse_recursion, is_evaluator, one_per_evaluation
from whydied.model.run import CrashReport, Delivery, Ending, Machine
from whydied.model.signals import CRASHES
from whydied.model.stack import Stack, Thread

_SEGV_MAPERR, _SEGV_ACCERR = 1, 2


def with_report(ending: Ending, report: CrashReport | None) -> Ending:
    """The exception in the terms of the shared rules, and what a library told the system and not stderr."""
    if report is None:
        return ending
    if report.message and report.message not in ending.last_words:
        ending = replace(ending, last_words=f"{ending.last_words}\n{report.message}".lstrip("\n"))
    is_bad_access = report.signal in ("SIGSEGV", "SIGBUS") and (report.address is not None or report.stack_exhausted)
    if ending.delivery or not is_bad_access:
        return ending
    delivery = Delivery(
        signal=report.signal or "",
        code=_SEGV_ACCERR if report.protected or report.signal == "SIGBUS" else _SEGV_MAPERR,
        address=report.address,
        stack_exhausted=report.stack_exhausted,
        protected=report.protected,
    )
    return replace(ending, delivery=delivery)


def merged_threads(report: CrashReport, dumped: Sequence[Thread]) -> tuple[Thread, ...]:
    """The two number their threads differently, so only the one that died can be matched."""
    if not report.threads:
        return tuple(dumped)
    crashed, *others = report.threads
    stack = _merged(one_per_evaluation(crashed.stack), dumped[0].stack if dumped else ())
    unmatched = [t for t in others if not (dumped and any(map(is_evaluator, t.stack)))]
    native = [replace(thread, stack=collapse_recursion(thread.stack)) for thread in unmatched]
    return (replace(crashed, stack=stack), *dumped[1:], *native)


def _merged(native: Stack, python: Stack) -> Stack:
    """From Python 3.11 on, one evaluation may run many frames. Then it is unknown where the C between them goes."""
    places = [index for index, frame in enumerate(native) if is_evaluator(frame)]
    if not (python and places):
        return collapse_recursion(native) + python
    if len(places) == len(python) and not any(frame.cycle for frame in python):
        pairs = dict(zip(places, python, strict=True))
        return collapse_recursion([pairs.get(index, frame) for index, frame in enumerate(native)])
    return collapse_recursion(native[: places[0]]) + python + native[places[-1] + 1 :]


def report_evidence(ending: Ending, report: CrashReport | None, machine: Machine) -> Iterator[str]:
    if report is None:
        if machine.system == "darwin" and ending.signal in CRASHES:
            yield 'Native frames are missing: macOS has written no crash report so far. "whydied show" looks again.'
        return
    yield f"macOS reported {report.exception or 'it'} in {report.file}."
    if report.termination:
        yield f"The system's reason for ending it: {report.termination}"
    if report.in_handler and report.signal != "SIGABRT":
        yield "macOS read the stack through a signal handler, which can hide the innermost native frame."
