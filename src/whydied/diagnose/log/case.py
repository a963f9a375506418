"""One suspected death in a log, and the questions that can be asked of it and of a fact that may belong to it."""

import re
from collections.abc import Mapping

from msgspec import Struct

from whydied.diagnose.log.victim import function_of, test_on_stacks
from whydied.model.death import Role
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, base_name
from whydied.read.crash.python_stacks import last_traceback
from whydied.read.facts import Backtrace, Dump, Fact, Raised, Status, Stop, WorkerDown
from whydied.read.log.session import LoggedSession
from whydied.read.node_ids import NODE_ID, OUTCOME
from whydied.read.pages import Excerpt, Line

NEAR = 15
"""Lines between two facts that are one event."""
BUFFERED = 3
"""Lines of the runner's own output that may come out after its death."""
INTERRUPT_STATUS = 130
_SELF_INFLICTED = {"SIGABRT", "SIGILL", "SIGTRAP", None}
_USUALLY_FATAL = {None, 0xC00000FD, 0xC0000374, 0xC0000409, 0xC000001D, 0xC0000094, 0xC0000006, 0x80000003}
"""faulthandler on Windows reports an exception before any handler has seen it. The others are mostly handled."""
_RESULT = re.compile(rf"{OUTCOME}|ok$|OK\b|\.{{1,2}}$|[.Fsx]{{4}}")
_PROMPT = re.compile(r"\$ (?!echo )")
_MAKE_FAILED = re.compile(r"g?make(?:\[\d+\])?: \*\*\* ")
LAST_MESSAGE = re.compile(
    r"terminate called |libc\+\+abi.{0,7}: terminating|OMP: Error #|\w\(\): (?:invalid|double free|corrupted)"
    r"|double free or corruption|^corrupted (?:size|double)|Assertion `.*' failed|^F.{0,200}\] Check failed: "
    r"|\*\*\* stack smashing|\*\*\* Terminating app due to"
)


class Case(Struct, eq=False):
    """The facts of a log that tell of one death, or of what may turn out to be none."""

    session: LoggedSession
    job: Mapping[str, str]
    first: Fact
    role: Role = "main"
    dump: Dump | None = None
    native: Dump | None = None
    """A debugger's or a sanitizer's view of the same crash."""
    backtrace: Backtrace | None = None
    """Of the complaint that it stopped itself over."""
    status: Status | None = None
    child: Status | None = None
    """A parent's report of it."""
    down: WorkerDown | None = None
    victim: Line | None = None
    """As xdist names it."""
    stop: Stop | None = None
    raised: Raised | None = None
    """The exception that ended the runner."""
    is_tolerated: bool = False

    @property
    def signal(self) -> str | None:
        # A handler that has reported a fault ends in abort(), which faulthandler then reports too.
        is_handled = self.native is self.first and self.dump is not None and self.dump.signal == "SIGABRT"
        dumps = (self.native, self.dump) if is_handled else (self.dump, self.native)
        told = (fact.signal for fact in (*dumps, self.status, self.child) if fact)
        return None if self.code else next(filter(None, told), None)

    @property
    def code(self) -> int | None:
        """A Windows exception that has no signal."""
        told = self.dump or (self.native if self.native and self.native.code else self.status or self.child)
        return told.code if told and told.code and (told.code >= 2**31 or told is self.dump) else None

    @property
    def end(self) -> int:
        return max(fact.last_line for fact in (self.first, self.dump, self.native) if fact)

    @property
    def is_hang(self) -> bool:
        return self.dump is not None and self.dump.kind in ("watchdog", "pytest-timeout")

    @property
    def is_nameless_core(self) -> bool:
        return self.native is not None and self.native.kind == "core" and not (self.signal or self.code)

    @property
    def is_bare(self) -> bool:
        """Whether a single line reports this death, outside any run of tests."""
        has_pid = self.status and (self.status.pid or self.status.leads)
        has_more = any((self.native, self.down, self.child, self.stop, self.raised, has_pid, self.is_commanded))
        has_stack = self.dump and (self.dump.current or self.dump.others or self.status)
        return not (has_more or has_stack or self.session.has_begun or self.session.summary)

    @property
    def is_commanded(self) -> bool:
        if any(_MAKE_FAILED.match(text) for _, text in self.first.after.lines(1)):
            return True
        return any(0 < self.first.line - command.line <= BUFFERED for command in self.session.commands)

    @property
    def is_confirmed(self) -> bool:
        return bool(self.status or self.down or self.stop or self.raised)


def is_loader(case: Case) -> bool:
    return case.child is not None and re.search("DataLoader|encountered in worker", case.child.text) is not None


def is_kernel(case: Case) -> bool:
    return case.child is not None and "kernel" in case.child.text.lower()


def ends_runner(raised: Raised) -> bool:
    """As against a test, a thread or an installer. A traceback that ends a process goes back to its main module."""
    lines = raised.before.lines()
    stack = last_traceback(lines)
    if raised.is_internal or raised.in_report:
        return raised.is_internal
    is_installers = any(re.search(r"[/\\](?:pip|conda|setuptools)[/\\]", frame.path) for frame in stack)
    # Python calls the hook only for an exception that nothing caught, and with no memory left the hook fails too.
    is_uncaught = any(
        text.endswith(("Error in sys.excepthook:", "Original exception was:")) for _, text in lines[-NEAR:]
    )
    reaches_main = bool(stack) and stack[-1].function in ("<module>", "_run_module_as_main")
    return (is_uncaught or reaches_main) and not is_installers


def is_run_again(status: Status, case: Case, session: LoggedSession) -> bool:
    """Whether a command was given between that death and this status, which then tells of another."""
    told = max(case.end, case.status.line if case.status else 0)
    if status.teller == "wrapper":
        return False
    if any(told < command.line < status.line for command in session.commands):
        return True
    # A shell reports a death once, and before make does.
    is_told_twice = status.teller == "shell" and case.status is not None and case.status.teller == "shell"
    between = (text for number, text in status.before.lines() if number > told)
    return any(_PROMPT.match(text) or (is_told_twice and _MAKE_FAILED.match(text)) for text in between)


def hangs_at_exit(stop: Stop, session: LoggedSession) -> bool:
    """The runner printed its summary, and nothing else happened until the time was up."""
    if stop.reason != "time" or not 0 < stop.line - session.summary < NEAR or session.interrupted:
        return False
    between = [text for number, text in stop.before.lines() if number > session.summary]
    return all(re.search(r"^OK\b|^FAILED \(|cancel|Terminat|Sending interrupt|Warning", text) for text in between)


def is_next_stack(last: Case, dump: Dump) -> bool:
    has_no_headline = dump.kind in ("headless", "fatal") and not (dump.signal or dump.message or dump.is_cut)
    return has_no_headline and dump.current is not None and dump.line - last.end < NEAR


def overlaps(first: Dump, second: Dump) -> bool:
    """Whether a second process began its dump before the first had got past its headline."""
    is_headline = first.kind == second.kind == "fatal" and not (first.current or first.others or first.message)
    return is_headline and not second.is_cut and second.line - first.last_line <= BUFFERED


def continues(first: Dump, second: Dump) -> bool:
    """Py_FatalError prints a dump and aborts, whereupon faulthandler prints another."""
    return second.kind == "headless" or second.is_cut or (bool(first.message) and second.signal == "SIGABRT")


def repeats(first: Dump, second: Dump) -> bool:
    """Whether one process printed both: two threads faulted at once, or its way out of a fault was another."""
    is_fatal = first.kind == "fatal" or (first.kind == "windows" and first.code in _USUALLY_FATAL)
    if not is_fatal or second.kind not in ("fatal", "windows") or second.message:
        return False
    if any(first.last_line < number < second.line for number, _ in second.before.lines()[-1:]):
        return False
    return not (first.current or first.others) or (first.current is not None and first.current == second.current)


def confirms(status: Status, case: Case, *, final: bool) -> bool:
    if case.first.line < status.line and is_run_again(status, case, case.session):
        return False
    if (status.signal, status.code) == (case.signal, case.code) and (status.signal or status.code):
        return True
    suite_went_on = status.progress > case.end + BUFFERED or case.end < case.session.summary < status.line
    if not final or suite_went_on:
        return False
    dump = case.dump
    if dump and dump.kind == "windows":
        return not status.signal and bool(status.code) and dump.code in _USUALLY_FATAL
    if case.is_hang:
        return status.signal not in CRASHES and status.code != INTERRUPT_STATUS
    needs_a_signal = case.child or (dump and dump.kind == "headless")
    return bool(status.signal or (status.code and not needs_a_signal))


def distance(worker: Case, dumped: Case, test: Frame | None) -> tuple[int, ...] | None:
    """How ill a dump fits a lost worker, or None if it cannot be that worker's. `test` is the one on its stack.

    Workers write their dumps straight to the log, so only the test's name, its file and the order tie the two.
    """
    victim = worker.victim.text if worker.victim else ""
    wanted, shown = function_of(victim), function_of(test.function if test else None)
    if (wanted and shown and wanted != shown) or not _may_fell(dumped, worker):
        return None
    # An inherited test runs in another file than its id names, so a different file rules nothing out.
    same_file = test is not None and base_name(test.path) == base_name(victim.partition("::")[0])
    is_late = dumped.first.line > worker.first.line
    return not (wanted and shown), not same_file, is_late, worker.first.line, dumped.is_hang, dumped.first.line


def _may_fell(dumped: Case, worker: Case) -> bool:
    dump, gap = dumped.dump, worker.first.line - dumped.end
    if dumped.first.in_report or is_forked(dumped):
        return False
    if dump is None:
        return True
    is_often_survived = dump.kind == "watchdog" or (dump.kind == "windows" and dump.code not in _USUALLY_FATAL)
    if is_often_survived:
        return 0 <= gap < NEAR
    return dump.kind != "pytest-timeout" or is_fatal_alone(dump)


def is_fatal_alone(dump: Dump) -> bool:
    """For the kinds of dump that a process may outlive."""
    match dump.kind:
        case "windows":
            return dump.code in _USUALLY_FATAL
        case "pytest-timeout":  # its signal method only fails the test, and leaves the test's thread out
            return not dump.others or any(t.name == "MainThread" or test_on_stacks([t.stack]) for t in dump.others)
        case "watchdog":  # it ends the process only if asked to, but a log that ends here shows a hang all the same
            following = dump.after.lines()
            return len(following) <= BUFFERED and not any(_RESULT.match(text) for _, text in following)
        case "headless":
            return dump.current is not None and dump.line < NEAR
    return False


def backtrace_of(case: Case, backtraces: list[Backtrace]) -> Backtrace | None:
    """The first of those that lead straight up to it: a Rust panic that cannot unwind ends in a second panic."""
    found, line = None, case.first.line
    for backtrace in reversed(backtraces) if case.signal in _SELF_INFLICTED else ():
        between = [each.text for each in backtrace.after.lines() if each.number < line]
        if 0 < line - backtrace.last_line < NEAR and (not between or "panic" in between[0]):
            found, line = backtrace, backtrace.line
    return found


def is_dying(function: str | None) -> bool:
    return re.search(r"(?:^|_)(?:abort|assert_fail)$", function or "") is not None


def has_execnet(case: Case) -> bool:
    threads = (case.dump.current, *case.dump.others) if case.dump else ()
    return any("execnet" in frame.path for thread in threads if thread for frame in thread.stack[-4:])


def is_early_dump(case: Case) -> bool:
    return not (case.session.has_begun or case.down or case.status) and has_execnet(case)


def is_early_worker(case: Case) -> bool:
    """xdist announces its workers, and then, before any test, how many items they collected."""
    if case.down is None or case.victim or case.down.progress or 0 < case.session.collected < case.down.line:
        return False
    lines = [text for _, text in case.down.before.lines()]
    announced = any(re.match(r"gw0 I\b|created: \d+/\d+ worker", text) for text in lines)
    return announced and not any(re.match(r"gw\d+ \[\d+\]|scheduling tests|\W*\.", text) for text in lines[1:])


def is_forked(case: Case) -> bool:
    stack = case.dump.current.stack if case.dump and case.dump.current else ()
    return any(re.search(r"multiprocessing.(?:process|spawn)\.py|forkedfunc|loky", frame.path) for frame in stack)


def test_of(case: Case) -> Frame | None:
    threads = (case.dump.current, *case.dump.others) if case.dump else ()
    return test_on_stacks([thread.stack for thread in threads if thread])


def failed_on(down: WorkerDown) -> Line | None:
    pattern = re.compile(rf"\[{down.worker}\] (?:\[[ \d/%]+\] )?(?:FAILED|ERROR|RERUN) ({NODE_ID})")
    return next(
        (Line(number, found[1]) for number, text in down.after.lines() if (found := pattern.search(text))), None
    )


def test_passed(case: Case) -> bool:
    if case.first.running is None or case.first.in_report:
        return False
    lines = (case.status or case.dump or case.first).after.lines()
    outcome = next(filter(None, (re.search(rf"{OUTCOME}|^ok$", line.text) for line in lines)), None)
    return outcome is not None and outcome.start() == 0 and outcome[0] in ("PASSED", "XFAIL", "ok")


def last_message(lines: list[Line], excerpt: Excerpt) -> Fact | None:
    line = next((line for line in lines if LAST_MESSAGE.search(line.text) and '"' not in line.text[:12]), None)
    return fact_at(line, excerpt) if line else None


def fact_at(line: Line, excerpt: Excerpt) -> Fact:
    """Stands just below the line, so that a message and its continuation count as last words."""
    rows = excerpt.text.split("\n")[: line.number - excerpt.first + 3]
    return Fact(line=line.number, last_line=line.number, before=Excerpt(excerpt.first, "\n".join(rows)))
