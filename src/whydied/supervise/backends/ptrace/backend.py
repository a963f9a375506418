"""A command that runs under the tracer."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from whydied.probe import protocol as variables
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace import conflicts
from whydied.supervise.backends.ptrace.tracer import Process, Received, Tracer
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import probe_variables

if TYPE_CHECKING:
    from whydied.supervise.backends.ptrace.creators import Creators
    from whydied.supervise.backends.ptrace.death_capture import TracedCapture
    from whydied.supervise.backends.ptrace.snapshots import Snapshots


class PtraceBackend:
    """Answers the supervisor, and passes the tracer's news to the parts that act on it.

    Those parts are loaded after the command has started, and the largest only at its first death.
    """

    def __init__(self, context: Context, pid: int) -> None:
        """Raises OSError if tracing is refused."""
        self._context = context
        self._has_started = False
        self._snapshots: Snapshots | None = None
        self._creators: Creators | None = None
        self._tracer = Tracer(pid, context.spec.command, self)
        self.pid = pid
        self.saw_root_end = False

    @cached_property
    def _deaths(self) -> "TracedCapture":
        from whydied.supervise.backends.ptrace.death_capture import TracedCapture

        return TracedCapture(self._context, self._load_snapshots)

    def _load_snapshots(self) -> "Snapshots":
        if self._snapshots is None:
            from whydied.supervise.backends.ptrace.snapshots import Snapshots

            self._snapshots = Snapshots(self._context)
        return self._snapshots

    def _load_creators(self) -> "Creators":
        if self._creators is None:
            from whydied.supervise.backends.ptrace.creators import Creators

            self._creators = Creators(self._context, lambda: self._load_snapshots().reader)
        return self._creators

    @property
    def returncode(self) -> int | None:
        status = self._tracer.status
        return None if status is None else os.waitstatus_to_exitcode(status)

    def serve(self, until: float) -> bool:
        busy = self._tracer.serve(until)
        if self._has_started:
            _ = self._deaths  # now, since an OOM kill leaves us no memory to load it with
        if self._creators:
            self._creators.compress()
        if self._snapshots:
            self._snapshots.reader.poll(last_chance=self.returncode is not None)
        return busy

    def has_work(self) -> bool:
        dying = any(process.status is not None for process in self._tracer.processes.values())
        return dying or bool(self._snapshots and self._snapshots.reader)

    def watches(self, pid: int) -> bool:
        return pid in self._tracer.processes

    def has_received(self, number: int, since: float) -> bool:
        histories = self._tracer.root.signals.values()
        return any(r.info.number == number and r.time >= since for history in histories for r in history)

    def look_at(self, pid: int) -> None:
        if process := self._tracer.processes.get(pid):
            with self._context.guard("examining a cancelled test"), self._tracer.pause(process) as stopped:
                if stopped:
                    self._deaths.examine_cancelled(process, stopped)

    def before_killing(self, pids: list[int]) -> None:
        """Each will stop on its way out, but only a live thread shows whether it spins."""
        from whydied.supervise.backends.ptrace.spins import spinning_threads

        stalls = self._context.endings.stalls
        for pid in pids:
            process = self._tracer.processes.get(pid)
            if process and len(process.threads) > 1 and stalls[pid].runnable:
                with self._context.guard("examining a hang"):
                    stalls[pid] = replace(stalls[pid], spinning=spinning_threads(self._tracer, process))

    def executed(self, process: Process) -> None:
        with self._context.guard("preparing a new process"):
            if self._creators:
                self._creators.forget(process)
            self._has_started = True
            environment = procfs.environment(process.pid)
            process.sanitized = conflicts.is_sanitized(process.pid, environment)
            changes = {}
            if self._step_aside(process, environment):
                changes[variables.UNTRACED] = "1"
            if self._lost_probe(process):
                wanted = probe_variables(environment, self._context)
                changes |= {name: value for name, value in wanted.items() if environment.get(name) != value}
            if checker := self._context.checker:
                from whydied.supervise.launch.preload import restore_address_limit, without_checker

                restore_address_limit(process.pid)
                if process.sanitized:
                    changes |= without_checker(checker, environment | changes)
            if changes:
                from whydied.supervise.backends.ptrace.startup import set_variables

                set_variables(process.pid, changes)

    def _lost_probe(self, process: Process) -> bool:
        """A test may start Python in an environment of its own making, but a wrapper should not lose us."""
        is_python = bool(process.command) and os.path.basename(process.command[0]).startswith("python")
        line = [process, *process.ancestors()]
        return is_python and not any(self._context.journals.is_runner(member.pid) for member in line)

    def _step_aside(self, process: Process, environment: dict[str, str]) -> bool:
        program = os.path.basename(process.command[0]) if process.command else "a program"
        if debugger := conflicts.debugger(process.command):
            reason = f"{debugger} needs ptrace for itself"
            for pid in conflicts.targets(process.command) & self._tracer.processes.keys():
                self._tracer.leave(self._tracer.processes[pid])
                self._context.notice(f"Stopped tracing process {pid}, so that {debugger} could attach to it.")
        elif process.sanitized and conflicts.checks_leaks(environment):
            reason = f"LeakSanitizer in {program} needs ptrace for itself (ASAN_OPTIONS=detect_leaks=0 turns it off)"
        else:
            if conflicts.lost_privilege(process.pid):
                self._context.warn(f"{program} is setuid and lost its privilege under tracing. Use --no-trace.")
            return False
        self._context.notice(f"{reason}, so it ran untraced, as under --no-trace.")
        process.leaving = True
        return True

    def thread_started(self, process: Process, creator: int, thread: int) -> None:
        try:
            self._load_creators().started(process, creator, thread)
        except ProcessLookupError:
            pass
        except Exception as error:
            self._context.failed("noting a new thread", error)

    def thread_ended(self, process: Process, thread: int) -> None:
        if self._creators:
            self._creators.ended(process, thread)

    def interrupting_itself(self, process: Process, thread: int, received: Received) -> None:
        with self._context.guard("examining an interrupt"):
            self._deaths.examine_interrupt(process, thread, received)

    def should_hold(self, process: Process, status: int, thread: int) -> bool | None:
        with self._context.guard("judging an exit"):
            self._context.sampler.last_look(process.pid, thread)
            return self._deaths.should_hold(process, status, thread)
        return None

    def dying(self, process: Process) -> None:
        with self._context.guard("examining a death"):
            self._deaths.examine(process)

    def ended(self, process: Process, status: int) -> None:
        self.saw_root_end |= process is self._tracer.root
        with self._context.guard("recording a death"):
            recorded = self._deaths.conclude(process, status)
            if self._creators:
                self._creators.conclude(process, died=recorded)
            self._context.journals.retire(process.pid, keep=recorded)
