"""One trial, in a process of its own: a TrialSpec on stdin, a Trial on stdout, and nothing left running."""

import ctypes
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whydied.diagnose.run import diagnose
from whydied.model import InputError
from whydied.model.death import Death, Report
from whydied.model.journal import Outcome
from whydied.model.run import Evidence, Interrupted
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import some
from whydied.probe.plan import without_group
from whydied.probe.secrets import Secrets
from whydied.store.store import Store
from whydied.supervise.launch import LaunchError
from whydied.supervise.recording import record
from whydied.supervise.words import file_tail

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MOST_DEATHS = 8


def conduct(spec: TrialSpec, folder: Path) -> Trial:
    """Our own stdout and stderr are already `folder/output`."""
    store, start = Store(folder), time.monotonic()
    for name, value in spec.variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.environ["WHYDIED_DIR"] = str(folder / "inner")  # a script's own `whydied run` must not fill the user's store
    try:
        os.chdir(spec.directory)
        evidence = record(spec.run, store)
    except (LaunchError, InputError, OSError) as error:
        return Trial(seconds=time.monotonic() - start, problem=str(error), lasting=True)
    report = diagnose(evidence)
    assert report.run is not None
    trial = Trial(
        seconds=time.monotonic() - start,
        status=report.run.status,
        tests=sum(report.run.tests.values()),
        failed=report.run.tests.get("failed", 0),
        victim=_outcome(spec.victim, evidence) if spec.victim else None,
        executable=report.run.executable,
    )
    if evidence.last(Interrupted):
        return replace(trial, problem="it was interrupted")
    # A death can cut short a runner of several suites before it has come to the rest of the tests.
    is_complete = not report.deaths or not _not_run((spec.run.replay.tests or ())[-1:], evidence)
    if is_complete and (absent := evidence.absent_tests()):
        return replace(trial, problem=f"these tests no longer exist: {some(absent)}", lasting=True)
    if spec.run.replay.tests is not None and _ran(evidence) and not _is_steered(evidence):
        return replace(trial, problem="its runner cannot be given an order, as pytest and unittest.TestSuite can")
    if not report.deaths:
        problem = _problem(spec, evidence, report)
        return replace(trial, problem=problem and f"{problem}{_last_lines(folder / 'output')}")
    if spec.keep_in and evidence.name:
        with suppress(OSError):
            trial = replace(trial, kept=Store(Path(spec.keep_in)).adopt(store.find(evidence.name)).name)
    return replace(trial, deaths=tuple(map(_slim, report.deaths[:_MOST_DEATHS])))


def _problem(spec: TrialSpec, evidence: Evidence, report: Report) -> str | None:
    """Surviving shows something only if the tests really ran."""
    assert report.run is not None
    wanted = spec.run.replay.tests
    if wanted is not None and not _is_steered(evidence):
        return f"the command exited {report.run.status} without reaching a test runner that we can steer"
    if wanted is not None:
        skipped = _not_run(wanted, evidence)
        return f"the run stopped before {skipped[0]}" if skipped else None
    is_unprobed = report.run.status == 1 and {"-I", "-E"} & set(spec.run.command)
    loaded = {test for test in _ran(evidence) if not test.startswith("unittest.loader._FailedTest")}
    if report.run.status and not loaded and not is_unprobed:
        return f"the command exited {report.run.status} without running a test"
    return None


def _outcome(victim: str, evidence: Evidence) -> Outcome | None:
    tests = (test for journal in evidence.journals for test in journal.tests if test.outcome)
    return next((test.outcome for test in tests if without_group(test.id) == without_group(victim)), None)


def _is_steered(evidence: Evidence) -> bool:
    return any(journal.absent is not None for journal in evidence.journals)


def _ran(evidence: Evidence) -> set[str]:
    return {test.id for journal in evidence.journals for test in journal.tests}


def _not_run(tests: tuple[str, ...], evidence: Evidence) -> list[str]:
    ran = _ran(evidence)
    return [test for test in tests if test not in ran and without_group(test) not in ran]


def _last_lines(output: Path) -> str:
    lines = [line.strip()[:200] for line in Secrets(os.environ).mask(file_tail(output)).splitlines() if line.strip()]
    return f". It ended with: {' | '.join(lines[-3:])}" if lines else ""


def _slim(death: Death) -> Death:
    return replace(death, stack=death.stack[:16], threads=(), last_words="", suspects=(), next=(), evidence=())


def end_descendants(pid: int) -> None:
    import psutil

    for _ in range(20):  # one may be forking as we look
        try:
            alive = [each for each in psutil.Process(pid).children(recursive=True) if each.status() != "zombie"]
        except psutil.Error:
            if not psutil.pid_exists(pid):
                return
            continue
        if not alive:
            return
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def main(path: str) -> None:
    folder = Path(path)
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # daemons become our children, so that we can find them
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    answer = os.dup(1)
    try:
        spec = msgspec.json.decode(sys.stdin.buffer.read(), type=TrialSpec)
        with open(folder / "output", "wb") as output, open(os.devnull) as nothing:
            for source, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(source.fileno(), descriptor)
        try:
            trial = conduct(spec, folder)
        except Exception as error:
            trial = Trial(seconds=0.0, problem=f"internal error: {error!r}")
        with open(answer, "wb") as file:
            file.write(msgspec.json.encode(trial))
    finally:
        end_descendants(os.getpid())
        shutil.rmtree(folder, ignore_errors=True)
