"""How many trials run at once, where the user has not said."""

from collections.abc import Mapping

import psutil

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import is_same_bug, may_be_damage
from whydied.experiment.target import Target
from whydied.experiment.trials import layer, validity
from whydied.model.death import Death
from whydied.model.trial import Trial
from whydied.supervise.host.machine import describe_machine

MOST_JOBS = 8
_LEAST_MEMORY = 1 << 30


def default_jobs(target: Target) -> int:
    """One for each core, if layers keep their files apart and they do not compete for what the death is about."""
    if target.death is None or target.death.cause in BYSTANDER_CAUSES or _uses_a_gpu(target):
        return 1
    machine, journals = describe_machine(), target.evidence.journals if target.evidence else []
    cores = min(machine.cores or 1, int(machine.cpu_quota or MOST_JOBS), MOST_JOBS)
    needed = max(_LEAST_MEMORY, 2 * sum(max(each.readings.column("memory"), default=0) for each in journals))
    jobs = min(cores, min(psutil.virtual_memory().available, machine.memory or 1 << 62) // needed)
    return jobs if jobs > 1 and layer.is_available(target.directory) else 1


def _uses_a_gpu(target: Target) -> bool:
    return any("libcuda." in frame.path or "libamdhip" in frame.path for frame in target.libraries)


class Collisions:
    """Notices trials that disturb each other through what no layer keeps apart, such as a port or a database server.

    A trial that ran beside another counts only if all that went wrong in it has also gone wrong in a run by itself.
    """

    def __init__(self, target: Target) -> None:
        self._reference = target.death
        failing = validity.failing((), target.evidence) if target.evidence else {}
        deaths = target.report.deaths if target.report else ()
        self._seen_alone = set(self._mishaps(Trial(seconds=0, failing=failing, deaths=deaths)))
        self.were_found = False

    def unexplained(self, trial: Trial) -> Mapping[str, str]:
        return {key: text for key, text in self._mishaps(trial).items() if key not in self._seen_alone}

    def note_alone(self, trial: Trial, doubted: Trial | None) -> str | None:
        """`doubted` is the trial that this one repeats. Returns what went wrong only in that one, the first time."""
        self._seen_alone.update(self._mishaps(trial))
        if self.were_found or not (doubted and (left := self.unexplained(doubted))):
            return None
        self.were_found = True
        return next(iter(left.values()))

    def _mishaps(self, trial: Trial) -> dict[str, str]:
        """Each is described, under a key that leaves out the details which vary."""
        found = {f"{test} {message.partition(':')[0]}": f"{test} failed" for test, message in trial.failing.items()}
        found |= {death.fingerprint: "A process died" for death in trial.deaths if self._may_be_collision(death)}
        if trial.victim == "skipped":
            found["skipped"] = "The victim was skipped"
        if trial.problem:
            found[trial.problem[:30]] = "The tests did not run"
        return found

    def _may_be_collision(self, death: Death) -> bool:
        is_known = self._reference and is_same_bug(self._reference, death)
        return not (is_known or may_be_damage(death) or death.signal in ("SIGSEGV", "SIGILL"))  # a race has many forms
