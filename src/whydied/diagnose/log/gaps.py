"""What a log cannot tell about a death, and the step that would."""

import re
from collections.abc import Iterator

from whydied.diagnose.causes import is_os_abort
from whydied.diagnose.log.case import Case, is_early_worker, is_loader
from whydied.diagnose.log.command import narrowed, runner_of, whole_command
from whydied.diagnose.next_steps import step
from whydied.model.death import Death
from whydied.model.signals import CRASHES

_CAPS = ("env", "OMP_NUM_THREADS=4", "MKL_NUM_THREADS=4", "OPENBLAS_NUM_THREADS=4")
_RUN = ("whydied", "run", "--")
_BUILDS_UP = {"thread-exhaustion", "out-of-memory", "file-descriptor-exhaustion", "killed", "heap-corruption"}
"""Earlier tests often have a part in these."""


def unknowns(case: Case, death: Death) -> Iterator[str]:
    if _is_swallowed(death) and _is_captured(case, death):
        yield "Why it aborted. Native code nearly always says, but pytest's capture swallows that."
    elif _is_swallowed(death):
        yield "Why it aborted."
    if death.cause == "unknown" and not (death.signal or death.exit_code or case.is_nameless_core):
        yield "How it ended. A crash, an OOM kill, a timeout and a call to exit() can all look like this."
    if death.cause == "killed" and death.signal == "SIGKILL":
        yield "Who killed it. Status 137 does not prove that memory ran out."
    if death.test_position:
        yield "The test's name. Its number comes from the dots, and the last of them may never have been written."
    elif not (death.test or death.phase or is_early_worker(case)) and (runner_of(case, death) or not death.stack):
        yield "Which test was running."
    if case.dump and case.dump.is_cut and not case.dump.native:
        yield "The innermost frames: the start of the dump is missing."
    elif death.signal in CRASHES and not any(frame.kind == "native" for frame in death.stack):
        yield "The native frames." if death.stack else "The stack of the thread that died."


def next_steps(case: Case, death: Death, *, is_exact: bool) -> tuple[str, ...]:
    """`is_exact` says that the runner itself printed the victim's name."""
    whole = whole_command(case, death)
    alone = narrowed(whole, death, is_exact=is_exact)
    needs_the_others = death.cause in _BUILDS_UP or death.met_damage or bool(case.dump and case.dump.collecting)
    if not needs_the_others or alone == whole:
        return (_step(case, death, alone),)
    return _step(case, death, whole), step([*_RUN, *alone], "see whether it dies without the tests before it")


def _step(case: Case, death: Death, command: tuple[str, ...]) -> str:
    run = [*_RUN, *command]
    if death.cause == "thread-exhaustion" or (is_loader(case) and death.signal == "SIGSEGV"):
        return step([*_CAPS, *run], "on a machine with many cores, see whether thread caps prevent it")
    if death.cause == "hang":
        return step(["whydied", "run", "--hang-timeout", "300", "--", *command], "get every thread's native stack")
    if _is_swallowed(death):
        return step(run, "recover the message (so does pytest -s)" if _is_captured(case, death) else "see who aborts")
    if death.cause in ("out-of-memory", "file-descriptor-exhaustion", "killed"):
        return step(run, "measure what it used, and which tests left it behind")
    return step(run, "record how it dies, with native frames on Linux")


def _is_swallowed(death: Death) -> bool:
    return death.signal == "SIGABRT" and death.cause == "unknown" and not is_os_abort(death.stack)


def _is_captured(case: Case, death: Death) -> bool:
    is_off = any(re.fullmatch(r"-[vqx]*s[vqx]*|--capture=(?:no|sys)", word) for word in whole_command(case, death))
    return runner_of(case, death) == "pytest" and death.phase != "shutdown" and not is_off
