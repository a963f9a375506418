"""The commands to run after a death."""

import re

from msgspec.structs import replace

from whydied.diagnose.bug import exact_check, is_by_canary
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import may_be_damage
from whydied.model import shell
from whydied.model.conclusion import Conclusion
from whydied.model.death import Death
from whydied.model.limit import RECYCLABLE
from whydied.model.options import rerun
from whydied.model.run import Evidence, Launched


def step(words: list[str] | tuple[str, ...], purpose: str) -> str:
    return f"{shell.join(words)}  # {purpose}"


def next_steps(death: Death, evidence: Evidence, number: int = 1) -> tuple[str, ...]:
    """`number` is its place among the run's deaths."""
    spec = evidence.started.spec
    launched = evidence.last(Launched)
    steps = []
    is_windows = evidence.started.machine.system == "windows"
    if death.core and is_windows:
        steps.append(step(["windbg", "-z", death.core], "open the minidump"))
    elif death.core and death.executable:
        steps.append(step(["gdb", death.executable, death.core], "open the core"))
    if evidence.name and death.cause != "killed":
        target = evidence.name if number == 1 else f"{evidence.name}:{number}"
        steps.append(step(["whydied", "investigate", target], "find the bug, and a fix"))
    survival = spec.survival
    if death.suspects and death.limit and death.limit.resource in RECYCLABLE and not survival.recycle:
        steps.append(step(rerun(spec, "--recycle"), "keep the suite running meanwhile"))
    elif death.role == "main" and death.test and not survival.keep_going:
        steps.append(step(rerun(spec, "--keep-going"), "run the other tests too"))
    if (
        death.bug
        and is_by_canary(death.bug)
        and (check := exact_check(death.bug, spec.check_memory)) != spec.check_memory
    ):
        steps.append(step(rerun(replace(spec, check_memory=check)), "stop at the write itself"))
    elif (
        may_be_damage(death) and not spec.check_memory and not death.bug and evidence.started.machine.system == "linux"
    ):
        steps.append(step(rerun(replace(spec, trace=True), "--check-memory"), "stop at the damage itself"))
    if launched and not launched.traced:
        steps.append(step(["whydied", "doctor"], "how to get native frames"))
    elif not death.core and death.cause not in ("hang", *BYSTANDER_CAUSES) and not may_be_damage(death):
        steps.append(step(rerun(spec, "--keep-core"), "keep a minidump" if is_windows else "keep a core for gdb"))
    if evidence.name:
        steps.append(step(["whydied", "show", evidence.name, "--full"], "every frame of every thread"))
    return tuple(steps)


def with_conclusion(death: Death, conclusion: Conclusion | None, *, has_script: bool) -> Death:
    """What an investigation has already done is not advised again, and the test that it named ends the guessing."""
    if conclusion is None:
        return death
    kept = (line for line in death.next if not re.match(r"whydied (investigate |run .*--check-)", line))
    new = (line for line in conclusion.next if not (has_script and line.startswith("whydied shrink ")))
    suspects = () if conclusion.test and not death.blame else death.suspects
    return replace(death, next=(*new, *kept), suspects=suspects)
