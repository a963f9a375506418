"""Whether a changed trial comes to the call that died: the same line, with the same arguments, in the same package.

Following lines changes timing and keeps objects alive, so this has trials of its own, which count for nothing else.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose.frames import is_in_site_packages, is_installed
from whydied.experiment.trials.lab import Lab
from whydied.model.facts import PYTHONS, ChangeKind, Flaw
from whydied.model.stack import Frame
from whydied.model.trial import Trial, TrialSpec
from whydied.model.watch import Observation, Watch

_TRIES, _TRIES_IF_FLAKY = 2, 6
"""A flaky death may come of arguments that vary, and two trials of the control may agree on them by chance."""
_SAME_CODE: tuple[ChangeKind, ...] = (
    "lock",
    "padding",
    "keep",
    "keep-longer",
    "isolation",
    "leave-out",
    "without",
    "one-process",
)
"""These change nothing that the tests can see, or change which tests run."""
RELEASES: tuple[ChangeKind, ...] = ("upgrade", "downgrade", "requirement", "wheel", "python")
_OTHER_VALUES: tuple[ChangeKind, ...] = ("sibling", "settings", "switch")


class Call(NamedTuple):
    """What must still happen under a change for a survival to count."""

    tests: tuple[str, ...] = ()
    line: Frame | None = None
    package: Frame | None = None


def watching(spec: TrialSpec, line: Frame | None) -> TrialSpec:
    place = (line.path, line.line or 0) if line else None
    return replace(spec, watch=replace(spec.watch or Watch(), line=place, loaded=True), watched=())


def missed_call(
    lab: Lab,
    control: TrialSpec,
    changed: TrialSpec,
    kind: ChangeKind,
    call: Call,
    raised: Flaw | None,
    *,
    is_steady: bool,
) -> Flaw | None:
    """Only what the control does in each of its trials is asked of the change.

    `raised` says that a test fails or is skipped under the change. That stands unless the call is seen to be made.
    """
    line, package = call.line, call.package
    if line and package and line.distribution == package.distribution and is_installed(line) and kind in RELEASES:
        call = call._replace(line=None)  # it lies elsewhere in another release
    if line and is_in_site_packages(line.path) and kind in PYTHONS:
        call = call._replace(line=None)  # it lies in a copy of the package
    if kind in _SAME_CODE or not (call.line or call.package):
        return raised
    specs = [watching(each, call.line) for each in (control, changed)]
    for tries in range(1, (_TRIES if is_steady else _TRIES_IF_FLAKY) + 1):
        lab.run([spec for spec in specs if len(lab.trials_of(spec)) < tries])
        before, after = (lab.trials_of(spec)[:tries] for spec in specs)
        if raised and not _seen(after, "reached"):
            return raised
        if (flaw := next(_differences(before, after, kind, call), None)) is None:
            break
    return flaw


def _differences(before: list[Trial], after: list[Trial], kind: ChangeKind, call: Call) -> Iterator[Flaw]:
    lasts = [next(reversed(_seen([trial], "reached")), None) for trial in before]
    calls = _seen(after, "reached")
    if all(lasts) and not calls:
        yield Flaw("misses-call")
    if all(lasts) and kind not in _OTHER_VALUES and not _seen([*before, *after], "overflowed"):
        steady = set.intersection(*(set(last.values.items()) for last in lasts if last))
        if not any(steady <= each.values.items() for each in calls):
            yield Flaw("other-arguments")
    # A parameter may choose another implementation, such as one in pure Python.
    if all(lasts) and kind == "sibling" and calls and not any(_native(lasts[0]) <= _native(each) for each in calls):
        yield Flaw("misses-call")
    # The probe notes only what is loaded from site-packages, where the project's own code need not be.
    if (package := call.package) and package.distribution and not package.in_project:
        ours, theirs = (_loaded(trials, package) for trials in (before, after))
        if (ours | {package.kind}) - theirs and _seen(after, "loaded"):
            yield Flaw("misses-package", package.distribution)


def _native(call: Observation | None) -> set[str]:
    return {frame.path for frame in (call.callees if call else ()) if not frame.path.endswith(".py")}


def _seen(trials: list[Trial], kind: str) -> list[Observation]:
    return [each for trial in trials for each in trial.observations if each.kind == kind]


def _loaded(trials: list[Trial], package: Frame) -> set[str]:
    """Which of `python` and `native` code the package had loaded."""
    frames = (frame for each in _seen(trials, "loaded") for frame in each.callees)
    own = (frame for frame in frames if frame.distribution == package.distribution or frame.package == package.package)
    return {"python" if frame.path.endswith(".py") else "native" for frame in own}
