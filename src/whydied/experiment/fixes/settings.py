"""Which setting decides the death: one that differs from a good run, or a usual suspect?"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from whydied.diagnose.readings.waits import state_of
from whydied.experiment.candidates import own_files
from whydied.experiment.fixes.releases import is_worth_avoiding
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.settings import Setting, SettingGroup, changed, differences, usual_suspects
from whydied.experiment.trials.compare import screens_needed
from whydied.model.facts import Change, Compared, Fact, Reproducer, Settings
from whydied.model.run import Evidence


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best is None or inquiry.known.remedy or inquiry.known.hoard or not is_worth_avoiding(inquiry):
        return
    seconds = inquiry.seconds_to_compare(best)
    if inquiry.good and (good := inquiry.good.run):
        says = "Does a setting that differed decide it?"
        yield Step("settings", partial(among_differences, inquiry, best, good), 0.6, seconds, says, "differences")
    seconds += inquiry.seconds(inquiry.spec_of(best), 4 * screens_needed(inquiry.count(best)))
    yield Step("settings", lambda: among_suspects(inquiry, best, _relevant(inquiry, best)), 0.08, seconds)


def _relevant(inquiry: Inquiry, best: Reproducer) -> list[SettingGroup]:
    """Those that steer code which was at work, or loaded and fits the cause, or that the tests themselves read."""
    target, death = inquiry.target, inquiry.death
    stacks = [death.stack, *(thread.stack for thread in death.threads if state_of(thread.stack) == "running")]
    at_work = "\n".join(frame.path for stack in stacks for frame in stack)
    loaded = "\n".join(frame.path for frame in target.libraries)
    source = "".join(Path(path).read_text(errors="replace") for path in own_files(target, inquiry.known))
    is_open = inquiry.known.explanation is None

    def is_relevant(group: SettingGroup) -> bool:
        if any(setting.culprit.name in source for setting in group.settings if setting.culprit.name.isupper()):
            return True
        if group.steers is None:
            return group.if_flaky and is_open and not inquiry.count(best).is_steady
        if not group.steers:  # it steers the runner, or anything at all
            return is_open or death.cause in group.causes
        return bool(
            re.search(group.steers, at_work) or (death.cause in group.causes and re.search(group.steers, loaded))
        )

    return list(filter(is_relevant, usual_suspects(target, inquiry.spec_of(best))))


def among_suspects(inquiry: Inquiry, best: Reproducer, groups: list[SettingGroup]) -> Iterator[Fact]:
    results: list[Compared] = []
    with inquiry.lab.until_stopped():
        for group in groups:
            inquiry.lab.say(f"Trying {group.name}.")
            results.append(_fewest(inquiry, best, group.settings, group.name))
            if results[-1].verdict == "cured":
                break
    yield from results
    if groups:
        yield Settings(results=tuple(results), is_finished=not inquiry.lab.stopped)


def among_differences(inquiry: Inquiry, best: Reproducer, good: Evidence) -> Iterator[Fact]:
    (settings, unrecorded), results = differences(good, inquiry.target), []
    with inquiry.lab.until_stopped():
        results += [_fewest(inquiry, best, settings, f"the settings of run {good.name}")] if settings else []
    yield from results
    yield Settings(
        results=tuple(results), good_run=good.name, unrecorded=tuple(unrecorded), is_finished=not inquiry.lab.stopped
    )


def _fewest(inquiry: Inquiry, best: Reproducer, settings: list[Setting], name: str) -> Compared:
    """Cuts a group that survives down to the members that matter, and compares those. Failing that, all of them."""

    def compare(chosen: Sequence[Setting], *, screen_only: bool) -> Compared:
        culprits = tuple(each.culprit for each in chosen)
        change = Change("settings", culprits, partial(changed, settings=list(chosen)), name)
        return inquiry.compare(change, best, screen_only=screen_only)

    def survives(chosen: Sequence[Setting]) -> bool:
        return bool(chosen) and compare(chosen, screen_only=True).verdict == "undecided"

    if (result := compare(settings, screen_only=True)).verdict != "undecided":
        return result
    kept, size = settings, len(settings) // 2
    while size:
        parts = [kept[start : start + size] for start in range(0, len(kept), size)]
        rests = [[each for each in kept if each not in part] for part in parts] if len(parts) > 2 else []
        smaller = next((each for each in (*parts, *rests) if len(each) < len(kept) and survives(each)), None)
        kept, size = smaller or kept, min(size, len(smaller) // 2) if smaller else size // 2
    result = compare(kept, screen_only=False)
    return compare(settings, screen_only=False) if result.verdict == "persists" and kept != settings else result
