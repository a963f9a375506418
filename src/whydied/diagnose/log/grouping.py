"""Gathers the facts that belong to one death, and drops those that only look like one.

One death is told many times over: by faulthandler, the shell, tox and the CI system. The innermost teller is trusted.
The test of an alarming line is whether the suite went on after it.
"""

import re
from collections.abc import Mapping

from whydied.diagnose.log.case import (
    BUFFERED,
    NEAR,
    Case,
    backtrace_of,
    confirms,
    continues,
    distance,
    ends_runner,
    failed_on,
    hangs_at_exit,
    has_execnet,
    is_dying,
    is_early_dump,
    is_fatal_alone,
    is_forked,
    is_next_stack,
    is_run_again,
    last_message,
    overlaps,
    repeats,
    test_of,
    test_passed,
)
from whydied.diagnose.log.silent_end import silent_end
from whydied.diagnose.log.victim import FAILED_ID, still_running
from whydied.model.signals import CRASHES
from whydied.read.crash.python_stacks import cut_dump
from whydied.read.exit_codes import TIMEOUT_STATUS
from whydied.read.facts import Backtrace, Dump, Fact, Raised, Status, Stop, WorkerDown
from whydied.read.log.commands import without_settings
from whydied.read.log.progress import is_final
from whydied.read.log.session import LoggedSession
from whydied.read.log.statuses import REGRTEST
from whydied.read.pages import Excerpt, Line

MOST_CASES = 500
_WORKERS_OUTPUT = 100

_PYTHON = re.compile(r"python|pypy|py\.?test|\.py\b|unittest|coverage|\b[tn]ox\b|test|\$", re.IGNORECASE)
_BYSTANDER = re.compile(
    r"(?:sudo )?(?:\S*/)?(?:Xvfb|sleep|tail|node|npm|yarn|gcc|g\+\+|cc|c\+\+|clang|ld|rustc"
    r"|apt\S*|chrom\S*|java)(?: |$)"
)
_BUILD_FAILURE = re.compile(r"signal terminated program|internal compiler error|collect2: |clang.{0,9}: error: ")


class Grouping:
    """Takes a log's sessions in order, and keeps a case for each death in them."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self.count = 0
        self._saw_tests = False
        self._foreign: str | None = None
        """The signal that ended something other than Python, which wrappers will go on to repeat."""
        self._session = LoggedSession()
        self._job: Mapping[str, str] = {}
        self._open: list[Case] = []
        self._has_lost_workers = False
        self._stackless: list[Dump] = []
        """Headlines whose stacks have yet to come, because another worker's dump came between."""

    def add(self, session: LoggedSession, job: Mapping[str, str]) -> None:
        self._session, self._job, self._open = session, dict(job), []
        self._stackless = []
        self._has_lost_workers = any(isinstance(fact, WorkerDown) for fact in session.facts)
        if self._has_lost_workers:
            self._adopt_early_dumps()
        for fact in session.facts:
            if isinstance(fact, Dump):
                self._add_dump(fact)
        self._add_workers([fact for fact in session.facts if isinstance(fact, WorkerDown)])
        for fact in session.facts:
            if isinstance(fact, Status):
                self._add_status(fact)
        for fact in session.facts:
            if isinstance(fact, Stop):
                self._add_stop(fact)
        self._add_raised([fact for fact in session.facts if isinstance(fact, Raised)])
        found = [case for case in self._open if self._settle(case)]
        if not any(case.role != "child" for case in found) and (end := silent_end(session)):
            found.append(self._new(end.first, status=end.status))
        self.count += len(found)
        backtraces = [fact for fact in session.facts if isinstance(fact, Backtrace)]
        for case in sorted(found, key=lambda case: case.first.line)[: MOST_CASES - len(self.cases)]:
            case.backtrace = backtrace_of(case, backtraces)
            self.cases.append(case)
        self._saw_tests |= session.has_begun or bool(session.summary)
        session.facts.clear()  # a case keeps its session, but needs only its own facts

    def close(self, tail: Excerpt) -> None:
        # An issue's title or first sentence often quotes one line of the crash that it then shows in full.
        shown = {case.signal for case in self.cases if not case.is_bare}
        self.cases = [case for case in self.cases if not (case.is_bare and case.signal in shown)]
        # A scrap of a log may have nothing but the last words.
        if not self.cases and not self._saw_tests and (fact := last_message(tail.lines()[-NEAR:], tail)):
            self.cases.append(self._new(fact))

    def _adopt_early_dumps(self) -> None:
        """A worker writes its dump at once, so it can come before its controller's buffered header."""
        while self.cases and is_early_dump(self.cases[-1]):
            self._open.insert(0, self.cases.pop())
            self._open[0].session = self._session
            self.count -= 1

    def _new(self, first: Fact, **fields: object) -> Case:
        case = Case(self._session, self._job, first, **fields)  # type: ignore[arg-type]
        self._open.append(case)
        return case

    def _went_on(self, line: int) -> bool:
        session = self._session
        return session.progress > line + BUFFERED or max(session.summary, session.report) > line

    def _earlier(self) -> list[Case]:
        """The latest cases, latest first. A session with tests of its own does not speak of an earlier one's."""
        session = self._session
        is_running = session.has_begun and not session.summary
        return (self._open if is_running else self.cases[-20:] + self._open)[:-50:-1]

    def _add_dump(self, dump: Dump) -> None:
        last = self._open[-1] if self._open else None
        if last and last.first.progress != dump.progress:
            last = None
        if dump.kind in ("sanitizer", "debugger", "core", "handler"):
            self._add_native(dump, last)
        elif last and last.dump is None and dump.kind != "watchdog":
            last.dump = dump
        elif last and self._joins(last, dump):
            return
        elif not (dump.is_cut and self._earlier()):  # Nix and Docker repeat the end of a failed step
            self._new(dump, dump=dump)

    def _joins(self, last: Case, dump: Dump) -> bool:
        """Takes the dump in, if it is mixed with the last or is more of an earlier one."""
        if last.dump and self._session.has_workers and overlaps(last.dump, dump):
            # The stacks that follow could come in either order, so neither can be given a signal that the other lacks.
            if dump.signal != last.dump.signal:
                dump.signal = last.dump.signal = None
            self._new(dump, dump=dump)
            self._stackless.append(last.dump)
        elif self._stackless and is_next_stack(last, dump):
            stackless = self._stackless.pop()
            stackless.current, stackless.stack_lines = dump.current, dump.stack_lines
        elif last.dump and dump.line - last.end < NEAR and (continues(last.dump, dump) or self._repeats(last, dump)):
            last.dump.current = last.dump.current or dump.current
            last.dump.others = last.dump.others or dump.others
            last.dump.stack_lines = last.dump.stack_lines or dump.stack_lines
            last.dump.last_line = dump.last_line
        else:
            return False
        return True

    def _repeats(self, last: Case, dump: Dump) -> bool:
        """Workers and forks may well die alike, one after the other."""
        has_siblings = self._session.has_workers or self._has_lost_workers or has_execnet(last) or is_forked(last)
        return last.dump is not None and not has_siblings and repeats(last.dump, dump)

    def _add_native(self, dump: Dump, last: Case | None) -> None:
        # A debugger is often run on the core in a later step, or on the same crash a second time.
        # A library's handler may print its report twice, or once in each rank of an MPI job.
        may_repeat = dump.kind == "handler"
        nearest = [last] if last and (may_repeat or not last.native) else []
        for case in self._earlier() if dump.kind in ("debugger", "core") else nearest:
            agrees = dump.code == case.code if dump.code else dump.signal in (None, case.signal)
            if agrees or not (case.signal or (case.code and dump.kind == "core")):
                if case.native is None or not case.native.native:
                    dump.signal = dump.signal or (case.native.signal if case.native else None)
                    case.native = dump
                    return
                if dump.signal is None or dump.native[:3] == case.native.native[:3] or dump.line - case.end < NEAR:
                    return
        is_crash_report = dump.kind in ("sanitizer", "core") or dump.is_cut
        if dump.signal or is_crash_report or any(is_dying(frame.function) for frame in dump.native[:6]):
            self._new(dump, native=dump)

    def _add_workers(self, facts: list[WorkerDown]) -> None:
        downs: dict[str, Case] = {}
        for fact in facts:
            case = downs.get(fact.worker)
            if case is None:
                earlier = (c for c in self.cases[-20:] if c.down and c.down.worker == fact.worker)
                names = (None, fact.test)
                case = next((c for c in earlier if fact.test and (c.victim and c.victim.text) in names), None)
                case = downs[fact.worker] = case or self._new(fact, down=fact, role="worker")
            if fact.test and not (case.victim and len(case.victim.text) >= len(fact.test)):
                case.victim = Line(fact.line, fact.test)
            case.victim = case.victim or failed_on(fact)
        self._pair_dumps_with_workers()

    def _pair_dumps_with_workers(self) -> None:
        waiting = [case for case in self._open if case.down]
        dumped = {case: test_of(case) for case in self._open if not case.down} if waiting else {}
        ties = [
            (tie, worker, other)
            for worker in waiting
            for other, frame in dumped.items()
            if (tie := distance(worker, other, frame)) is not None
        ]
        for _, worker, other in sorted(ties, key=lambda each: each[0]):
            if other in dumped and not (worker.dump or worker.native):
                worker.first, worker.dump, worker.native = other.first, other.dump, other.native
                self._open.remove(other)
                del dumped[other]
        self._open.sort(key=lambda case: case.first.line)

    def _add_status(self, status: Status) -> None:
        is_abnormal = bool(status.signal) or (status.code or 0) >= 2**31
        final = is_final(status) or not self._went_on(status.line)
        before = [case for case in self._open if status.leads or case.first.line <= status.line + BUFFERED]
        last = before[-1] if before else None
        if status.teller == "parent":
            self._add_parent(status, last)
        elif last and not last.is_confirmed and confirms(status, last, final=final):
            last.status = status
            last.role = "main" if final else "child"
        elif status.leads and status.code == TIMEOUT_STATUS and self._session.has_begun:
            self._new(status, status=status)
        elif not is_abnormal or self._is_echo(status):
            return
        elif self._is_foreign(status):
            self._foreign = status.signal
        elif final:
            self._new(status, status=status, dump=cut_dump(status.before.lines()))
        elif status.teller == "shell" and status.signal in CRASHES and (status.pid or "core dumped" in status.text):
            self._new(status, status=status, role="child")

    def _add_parent(self, status: Status, last: Case | None) -> None:
        if re.search(REGRTEST, status.text):
            below = (case for case in self._open if 0 < case.first.line - status.line < _WORKERS_OUTPUT)
            case = next((case for case in below if not case.child), None) or self._new(status)
            case.child, case.role = status, "child"
            return
        if last and _is_wrapper_in_python(status, last):
            return
        if last and _is_parent_of(status, last):
            last.child = status if status.signal or not last.child else last.child
            last.role = last.role if last.status else "child"
            return
        after = [case for case in self._open if case.first.in_report and case.first.running == status.running]
        if after and status.in_report:  # pytest shows what the child wrote below the exception
            after[0].child, after[0].role = status, "child"
        elif status.signal != "SIGTERM":
            self._new(status, child=status, role="child")

    def _is_echo(self, status: Status) -> bool:
        for case in self._earlier():
            if is_run_again(status, case, self._session) or (status.leads and case.status):
                return False
            pids = {status.pid, case.status and case.status.pid} - {None}
            if case.role == "main" and case.session is self._session and status.teller != "shell":
                return True  # wrappers mangle the status as they pass it on
            same = (status.signal, status.code) == (case.signal, case.code) or (case.is_hang and not status.pid)
            is_told_again = case.status or case.session is not self._session or status.teller != "shell"
            if same and len(pids) < 2 and not case.is_tolerated and is_told_again:
                case.status = case.status or status
                return True
        return False

    def _is_foreign(self, status: Status) -> bool:
        """Compilers run out of memory too, and servers are killed when the tests are done."""
        session = self._session
        if _BYSTANDER.match(" ".join(without_settings(status.command.split()))):
            return True
        if _PYTHON.search(status.command) or (session.has_begun and not session.summary):
            return False
        if status.command:
            return status.signal not in CRASHES
        if status.signal and status.signal == self._foreign:
            return True
        if any(_BUILD_FAILURE.search(line.text) for line in status.before.lines()) or _BUILD_FAILURE.search(
            status.text
        ):
            return True
        if status.signal not in ("SIGKILL", "SIGTERM"):
            return False
        if session.summary:
            return status.teller != "wrapper" or status.line - session.summary > NEAR
        return self._saw_tests or (status.teller == "other" and bool(re.search(r"[-_]\d exited|ontainer", status.text)))

    def _add_raised(self, facts: list[Raised]) -> None:
        """pytest prints its summary even after an error of its own."""
        raised = next((fact for fact in reversed(facts) if fact.is_internal or not self._went_on(fact.line)), None)
        if raised and ends_runner(raised) and not any(case.role != "child" for case in self._open):
            self._new(raised, raised=raised)

    def _add_oom_kill(self, stop: Stop) -> None:
        if stop.command and not re.search(r"py|pt_|coverage", stop.command):
            return
        unexplained = [c for c in self._earlier() if c.signal in ("SIGKILL", None) and not (c.dump or c.native)]
        for case in unexplained:
            case.stop = case.stop or stop
        tests_are_over = self._session.summary or self._is_after_tests()
        if not (unexplained or tests_are_over or self._went_on(stop.line)):
            self._new(stop, stop=stop)

    def _add_stop(self, stop: Stop) -> None:
        session = self._session
        if stop.reason == "memory":
            self._add_oom_kill(stop)
            return
        if hangs_at_exit(stop, session) and not any(case.first.line > session.summary for case in self._open):
            self._new(stop, stop=stop)
        if self._went_on(stop.line + NEAR) or session.summary or session.report:
            return
        has_begun = session.has_begun or still_running(stop.before)
        main = next((case for case in reversed(self._open) if case.role == "main"), None)
        if main and main.signal in ("SIGKILL", "SIGTERM", None) and not self._went_on(main.end):
            main.stop = main.stop or (stop if stop.reason != "cancel" or main.is_hang else None)
        elif stop.reason != "cancel" and has_begun and not (main and main.is_confirmed):
            self._new(stop, stop=stop)

    def _is_after_tests(self) -> bool:
        return self._saw_tests and not self._session.has_begun

    def _settle(self, case: Case) -> bool:
        """Whether it is a crash at all. If the suite outlived it, it was a child's."""
        session, dump = self._session, case.dump
        went_on = self._went_on(case.end)
        if case.is_confirmed and case.role != "child":
            return True
        if dump and dump.kind != "fatal" and not case.child:
            is_last = not any(o.dump and o.first.line > case.first.line for o in self._open[-3:])
            suite_stopped_here = is_last and not went_on and not session.interrupted
            return suite_stopped_here and is_fatal_alone(dump)
        _assign_role(case, session, went_on=went_on)
        is_crash = case.signal in CRASHES or case.dump or case.native or case.code
        return bool(is_crash) or not case.is_tolerated


def _is_wrapper_in_python(status: Status, last: Case) -> bool:
    """A wrapper such as conda-build reports the runner's death as a parent does."""
    is_runners_death = last.role == "main" and last.status is not None
    return is_runners_death and status.signal == last.signal and not status.in_report


def _is_parent_of(status: Status, last: Case) -> bool:
    agrees = None in (status.signal, last.signal) or status.signal == last.signal
    is_near = status.in_report or status.line - last.end < 100
    if last.down or not (agrees and is_near):
        return False
    listed = [FAILED_ID.match(fact.text) for fact in (last.first, status)]
    if listed[0] and listed[1]:
        return listed[0][1] == listed[1][1]
    is_another_test = last.first.in_report and status.running != last.first.running
    return not is_another_test or status.text.startswith(("FAILED", "ERROR "))


def _assign_role(case: Case, session: LoggedSession, *, went_on: bool) -> None:
    is_green = session.summary > case.end and not session.failed
    in_worker = has_execnet(case) or (went_on and session.has_workers and not session.summary)
    is_childs = case.first.in_report or is_forked(case)
    if in_worker and not (is_green or is_childs or case.child):
        case.role = "worker"
    elif went_on or is_childs:
        case.role = "child"
    if case.role == "child":
        shown_as_passing = 0 < session.passes < case.first.line
        case.is_tolerated = is_green or shown_as_passing or test_passed(case)
