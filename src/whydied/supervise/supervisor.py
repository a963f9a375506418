"""One command, from launch to the last stack read."""

import math
import os
import signal
import time
from contextlib import suppress
from importlib import import_module

from whydied.model.journal import Journal
from whydied.model.run import Ending, Interrupted, Launched, Sender
from whydied.model.signals import signal_name
from whydied.model.spec import Survival
from whydied.supervise.backends.capture import RunCapture
from whydied.supervise.context import Context
from whydied.supervise.launch.imitation.confinement import Confinement
from whydied.supervise.launch.launcher import Launcher
from whydied.supervise.monitors.interpreters import Interpreters
from whydied.supervise.monitors.memory import MemoryWatch
from whydied.supervise.signals import Arrival, Signals

TICK = 0.1
_STACKS_PATIENCE = 300.0
"""Seconds that we wait, after the command has ended, for stacks that are still being read."""
_CANCEL_PATIENCE = 2.0
_GITHUB_PATIENCE = 1.0
"""GitHub cancels a step with SIGINT, sends SIGTERM 7.5 s later, and kills it 2.5 s after that."""
_CANCELS = {"SIGTERM", "SIGHUP"}
_STOP_REQUESTS = {"SIGINT", "SIGQUIT", *_CANCELS}
_LOADED_MEANWHILE = ("whydied.diagnose.run", "whydied.read.crash.faulthandler", "whydied.stacks.source")
"""While the command runs: sooner would delay its start, and at an OOM kill there may be no memory for them."""


class Supervisor:
    """Starts the command, and runs the loop that serves its backend, our signals and the periodic work."""

    def __init__(self, context: Context, signals: Signals, confinement: Confinement) -> None:
        self._context, self._signals = context, signals
        self._launcher = Launcher(context, confinement, signals.original_mask)
        self._capture = RunCapture(context, self._launcher)
        self._backend = self._capture.backend
        context.relay.launched()
        pid = self._backend.pid
        context.recorder.add(Launched(time=time.time(), pid=pid, traced=self._backend.watches(pid)))
        self._interpreters = Interpreters(context)
        self._memory = MemoryWatch(context)
        self._cancelled_by: int | None = None
        self._cancelled_by_github = False
        self._leave_by = math.inf
        """When we stop waiting for anything, so as to report before we are killed."""
        self._watchdog = None
        if context.spec.hang_timeout is not None:
            from whydied.supervise.monitors.watchdog import Watchdog

            self._watchdog = Watchdog(context, self._capture, context.spec.hang_timeout)
        self._survival_updates = None
        if context.spec.survival != Survival():
            from whydied.supervise.monitors.survival_updates import SurvivalUpdates

            self._survival_updates = SurvivalUpdates(context)

    def wait(self) -> int:
        """The command's status, as a shell would give it. Raises LaunchError if it never started."""
        backend, context = self._backend, self._context
        next_tick = time.monotonic() + TICK
        while backend.returncode is None and time.monotonic() < self._leave_by:
            self._step(next_tick)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK
                self._tick()
            self._explain_deaths()
        returncode = backend.returncode
        if returncode is None:
            context.warn("the command has not ended on SIGTERM. We report now, before GitHub kills us both.")
            returncode = -signal.SIGTERM
        else:
            self._launcher.check()
        if self._cancelled_by is not None and backend.returncode is not None:
            self._cancel_orphans(self._cancelled_by)
        deadline = min(time.monotonic() + _STACKS_PATIENCE, self._leave_by)
        while backend.has_work() and time.monotonic() < deadline and not self._step(time.monotonic() + 0.01):
            pass
        with context.guard("closing the run"):
            self._capture.finish()
            context.sampler.close()
            self._interpreters.update()
        if context.recorder.evidence.last(Ending):
            with context.guard("looking for crash reports"):
                from whydied.supervise.monitors.crash_reports import await_crash_reports

                await_crash_reports(context, self._pause)
            with context.guard("reading the tests"):
                from whydied.supervise.monitors.uses import record_uses

                record_uses(context.recorder)
        context.relay.flush()
        return returncode if returncode >= 0 else 128 - returncode

    def _explain_deaths(self) -> None:
        """Without waiting for a tick, since the suite waits for us."""
        if self._survival_updates is not None and self._survival_updates.is_behind():
            with self._context.guard("explaining a death to the suite"):
                self._interpreters.update()
                self._survival_updates.explain_deaths(reading_stacks=self._backend.has_work())

    def _pause(self) -> bool:
        """Returns whether we should wait no more."""
        is_cancelled = self._cancelled_by is not None or self._cancelled_by_github
        return is_cancelled or self._step(time.monotonic() + TICK)

    def _step(self, until: float) -> bool:
        """Returns whether we were asked to stop."""
        backend, busy = self._backend, False
        running = backend.returncode is None
        with self._context.guard("following the command"):
            busy = backend.serve(until)
        if running and backend.returncode is not None:
            return False
        arrivals = self._signals.wait(0 if busy else max(0.0, until - time.monotonic()))
        stops = [arrival for arrival in arrivals if signal_name(arrival.number) in _STOP_REQUESTS]
        if running:
            for arrival in stops:
                self._interrupted(arrival)
            self._signals.forward(backend)
        return bool(stops)

    def _interrupted(self, arrival: Arrival) -> None:
        sender = Sender(arrival.sender) if arrival.sender else None
        self._context.recorder.add(Interrupted(time=arrival.time, signal=signal_name(arrival.number), sender=sender))

        if signal_name(arrival.number) in _CANCELS:
            self._cancelled_by = arrival.number
            if self._cancelled_by_github:
                self._leave_by = min(self._leave_by, time.monotonic() + _GITHUB_PATIENCE)
            self._say_what_runs(arrival)
        elif self._is_from_github(arrival) and not self._cancelled_by_github:
            self._cancelled_by_github = True
            self._say_what_runs(arrival)
            busy = self._busy_runners()
            for journal in [journal for journal in busy if journal.position().test] or busy:
                self._backend.look_at(journal.pid)

    def _is_from_github(self, arrival: Arrival) -> bool:
        from_outside = not arrival.from_terminal and not (arrival.sender and self._backend.watches(arrival.sender))
        return arrival.number == signal.SIGINT and from_outside and os.environ.get("GITHUB_ACTIONS") == "true"

    def _say_what_runs(self, arrival: Arrival) -> None:
        """At once, because SIGKILL may follow before any stack has been read."""
        if tests := [test.id for journal in self._busy_runners() if (test := journal.position().test)]:
            self._context.warn(f"got {signal_name(arrival.number)} while running {', '.join(tests)}")

    def _busy_runners(self) -> list[Journal]:
        return [journal for journal in self._context.journals.live() if journal.runner and journal.unfinished()]

    def _cancel_orphans(self, number: int) -> None:
        """A shell or an xdist controller dies of the signal without passing it on. Their tests are the news."""
        for journal in self._busy_runners():
            with suppress(OSError):
                os.kill(journal.pid, number)
        deadline = min(time.monotonic() + _CANCEL_PATIENCE, self._leave_by)
        while self._busy_runners() and time.monotonic() < deadline:
            self._step(time.monotonic() + 0.01)
            self._tick()

    def _tick(self) -> None:
        with self._context.guard("reading the journals"):
            for module in _LOADED_MEANWHILE:
                import_module(module)
            self._capture.tick()
            self._interpreters.update()
        with self._context.guard("measuring"):
            self._memory.tick()
            self._context.sampler.tick()
        if self._watchdog is not None:
            with self._context.guard("watching for hangs"):
                self._watchdog.tick()
        if self._survival_updates is not None:
            with self._context.guard("updating the suite"):
                self._survival_updates.tick()
