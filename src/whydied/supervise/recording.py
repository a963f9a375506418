"""Opens a run in the store, and closes it whatever happens."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.model import FORMAT, InputError
from whydied.model.run import Evidence, Finished, Started
from whydied.model.spec import RunSpec, Survival
from whydied.model.wording import some
from whydied.probe.protocol import REFUSED
from whydied.store.masking import RunSecrets
from whydied.store.run import Recorder, encode_event
from whydied.store.store import Store, begin_run, recording
from whydied.supervise.context import Context, warn
from whydied.supervise.host.environment import record_environment
from whydied.supervise.host.machine import describe_machine
from whydied.supervise.launch.imitation.confinement import confine
from whydied.supervise.launch.launcher import LaunchError, original_environment
from whydied.supervise.launch.plan import preload_pauses, remarks, write_plan
from whydied.supervise.output.relay import NoRelay, Relay, open_relay
from whydied.supervise.scratch import Scratch
from whydied.supervise.signals import Signals
from whydied.supervise.supervisor import Supervisor
from whydied.version import __version__


def record(
    spec: RunSpec, store: Store, before_exec: Callable[[], None] | None = None, *, is_trial: bool = False
) -> Evidence:
    """Run the command to its end. Raises LaunchError if it cannot be started."""
    if spec.conditions.loop and spec.survival != Survival():
        warn("--loop stays in one process, so the suite is not kept alive.")
        spec = replace(spec, survival=Survival())
    with ExitStack() as stack:
        temporary = Scratch()
        stack.callback(temporary.remove)
        relay = _relay(temporary)  # early, so that it holds as few of our descriptors and pages as possible
        stack.callback(relay.close)
        scratch = temporary.folder
        confinement = stack.enter_context(confine(spec.imitation, scratch, may_move_shell=not is_trial))
        confinement.last_step = before_exec
        if spec.conditions.pause_threads:
            preload_pauses(confinement, scratch)
        plan, checker = write_plan(spec, scratch), _checker(spec, scratch)
        secrets = RunSecrets(spec.command, scratch)
        stack.callback(secrets.close)
        recorder = _recorder(spec, store, scratch, secrets)
        stack.callback(recorder.close)
        stack.enter_context(recording(recorder.folder))
        context = Context(spec, recorder, relay, scratch, plan, secrets)
        context.checker = checker
        context.gauges.confine(confinement.groups, confinement.unseen_threads)
        for option, caveat in confinement.caveats.items():
            context.warn(caveat, approximates=option)
        if spec.conditions.contention:
            from whydied.supervise.launch.imitation.contention import contention

            stack.enter_context(contention(recorder.evidence.started.machine.cores or 1))
        try:
            status = Supervisor(context, stack.enter_context(Signals()), confinement).wait()
        except LaunchError:
            shutil.rmtree(recorder.folder, ignore_errors=True)
            raise
        if any(journal.cut for journal in recorder.evidence.journals):
            context.warn(f"the probe could not write to {recorder.folder}, so some tests went unrecorded.")
        for remark in remarks(spec.conditions, recorder.evidence.journals):
            context.warn(remark)
        if absent := recorder.evidence.absent_tests():
            context.warn(f"these tests were not collected: {some(absent)}")
        if spec.survival != Survival() and status != REFUSED and not any(j.kept for j in recorder.evidence.journals):
            context.warn("no pytest or unittest runner loaded our probe, so nothing was kept alive.")
        with context.guard("masking the journals"), suppress(OSError):
            secrets.mask_journals(context.journals.folder)
        recorder.add(Finished(time=time.time(), status=status))
        with suppress(OSError, InputError):
            store.prune()
    recorder.evidence.journals.sort(key=lambda journal: journal.start)
    return recorder.evidence


def _checker(spec: RunSpec, scratch: Path) -> Path | None:
    if not spec.check_memory:
        return None
    from whydied.supervise.launch.preload import prepare_checker

    return prepare_checker(spec, spec.check_memory, scratch)


def _relay(scratch: Scratch) -> Relay:
    try:
        return open_relay(scratch)
    except OSError as error:
        warn(f"cannot relay stderr ({error.strerror}), so last words may be missing.")
        return NoRelay()


def _recorder(spec: RunSpec, store: Store, scratch: Path, secrets: RunSecrets) -> Recorder:
    try:
        store.prepare()
        started = _started(spec, store.key(), secrets)
        folder = store.new_run(encode_event(started))
    except (OSError, InputError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        warn(f"cannot write to {store.root} ({reason}), so this run will not be stored. Set WHYDIED_DIR.")
        started = _started(spec, os.urandom(32), secrets)
        with suppress(OSError):
            begin_run(scratch, encode_event(started))
        return Recorder(scratch, None, started, warn, secrets.mask_event)
    return Recorder(folder, folder.name, started, warn, secrets.mask_event)


def _started(spec: RunSpec, key: bytes, secrets: RunSecrets) -> Started:
    return Started(
        time=time.time(),
        format=FORMAT,
        whydied=__version__,
        spec=secrets.mask_spec(spec),
        directory=secrets.known.mask(os.getcwd()),
        machine=describe_machine(),
        environment=record_environment(original_environment(), spec.record_env, key),
        commit=current_commit(),
    )


def current_commit() -> str | None:
    if not any(os.path.exists(folder / ".git") for folder in (Path.cwd(), *Path.cwd().parents)):
        return None
    import subprocess

    try:
        ask = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        answer = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip() or None
