"""Short phrases for flaws, notes, workloads, changes and counts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from whydied.diagnose.readings.calls import place_of
from whydied.model.facts import FIXES, Change, Compared, Count, Flaw, Inputs, Note, Releases, Since, Topic, WholeRun
from whydied.model.finding import Culprit, Rate
from whydied.model.trial import Workload
from whydied.model.wording import brief, count, some

TOPICS: dict[Topic, str] = {
    "death": "the death's own evidence",
    "reproducer": "the search for a reproducer",
    "provoke": "provoking the death",
    "order": "the search among the earlier tests",
    "workers": "the check for a need of other workers",
    "memory": "the memory checker",
    "references": "following the references",
    "holders": "the search for what holds the memory or the descriptors",
    "lifetime": "keeping objects alive",
    "gil": "the check for calls without the GIL",
    "race": "the check for a race",
    "fork": "the fork check",
    "deadlock": "the check for a deadlock",
    "shutdown": "the look at the shutdown",
    "binaries": "the check for mismatched binaries",
    "builds": "the wheel in place of a build from source",
    "rebuild": "the build of your project with debug information or a sanitizer",
    "clashes": "the check for clashing libraries",
    "bounds": "the package's bounds checks",
    "compiled": "the search for the compiled function",
    "input": "the look at the input",
    "lines": "the search for the calling lines",
    "upgrade": "newer releases",
    "downgrade": "older releases",
    "python": "other Pythons",
    "good-run": "the comparison with a good run",
    "settings": "other settings",
    "isolation": "running tests apart",
    "whole-run": "the run of the whole command with the fix",
}


def describe_flaw(flaw: Flaw) -> str:
    test, error = flaw.subject or "the victim", f" with {flaw.detail}".rstrip(".") if flaw.detail else ""
    match flaw.kind:
        case "fails":
            return f"{test} fails{error}"
        case "dies-otherwise":
            return f"{flaw.subject or 'the process'} dies in another way: {flaw.detail}"
        case "intruder":
            return f"{flaw.subject or 'the process'} dies before {flaw.detail or 'the shutdown'} has its turn"
        case "misses-call":
            return "the tests no longer come to the line that died"
        case "other-arguments":
            return "the call that died gets other arguments"
        case "misses-package":
            return f"{flaw.subject} is not imported, or does not load its native code"
        case "rewrites":
            return f"it rewrites {flaw.subject}, and after that the installed release survives too"
        case "no-cgroup":
            return "no cgroup can be made here, and ulimit -d kills nothing, so it cannot show an OOM kill to be absent"
        case "unusable":
            return flaw.detail or "it could not be run"
    return f"{test} {flaw.kind}"


def describe_workload(workload: Workload, victim: str | None) -> str:
    tests = workload.tests
    if tests is None:
        what = "the whole command"
    elif not tests:
        what = f"the import of {some(workload.files)}" if workload.files else "the imports and no test"
    elif len(tests) == 1:
        what = "the victim alone" if tests[0] == victim else f"{tests[0]} alone"
    else:
        what = f"{count(len(tests), 'test')} in one process"
    what += ", with every file collected" if tests and workload.files is None else ""
    what += f", with {some(workload.provokers)}" if workload.provokers else ""
    return what + (", under the memory checker" if workload.check else "")


def describe_change(change: Change) -> str:
    """To follow "with"."""
    names = [each.name for each in change.culprits]
    match change.kind:
        case "upgrade" | "downgrade" | "requirement":
            return " ".join(filter(None, [names[0], change.culprits[0].good])) if names else "another release"
        case "wheel":
            return f"the wheel of {change.name}"
        case "python" | "other-python":
            return f"Python {change.culprits[0].good}"
        case "lock":
            return "one thread at a time in those calls"
        case "spawn":
            return "spawn for fork"
        case "import-order":
            return f"{names[0]} imported first"
        case "isolation":
            return " ".join(filter(None, [names[0], change.culprits[0].good]))
        case "leave-out" | "without":
            return f"{some(names)} left out"
        case "one-process":
            return "the worker's own tests in one process"
        case "keep":
            return f"that {names[0]} kept alive"
        case "keep-longer":
            return f"that {names[0]} kept alive until the exit, and then dropped on the main thread"
        case "padding":
            blocks = f"blocks of {some(names)} byte{'s' * (list(names) != ['1'])}" if names else "all blocks"
            return f"{blocks} padded and never reused"
        case "settings" if change.name and len(names) > 2:
            return change.name
    return some([describe_setting(each) for each in change.culprits])


def describe_setting(setting: Culprit) -> str:
    return f"{setting.name} unset" if setting.good is None else f"{setting.name}={setting.good}"


def describe_comparison(result: Compared) -> str:
    control, changed = result.control, result.changed
    subject = "The memory checker stopped it" if result.workload.check else "It died"
    return f"{subject} in {of(control)} trials as it is, and in {of(changed)} with {describe_change(result.change)}."


def describe_since(since: Since) -> str:
    moved = [f"{each.name} was {each.good} and is {each.bad}" for each in since.changes]
    parts = [some(moved, 5)] if moved else []
    parts += [f"{some(since.files, 5)} {'were' if since.files[1:] else 'was'} written later"] if since.files else []
    return f"This differs from the run that died: {'; '.join(parts)}."


def untried(result: Compared) -> str:
    what = result.change.name if result.change.kind == "settings" else describe_change(result.change)
    return f"Could not try {what}: {brief(describe_flaw(result.flaw) if result.flaw else '')}"


def oddities(fact: Inputs) -> Iterator[str]:
    if fact.odd:
        yield f"What stands out in that call: {fact.odd}."
    if fact.caught:
        error, frame = fact.caught
        yield f"Shortly before, this was raised at {place_of(frame)} and caught: {error.rstrip('.')}."


def release_remarks(fact: Releases) -> Iterator[str]:
    assert fact.cure is not None
    if partners := fact.cure.change.culprits[1:]:
        yield f"It needs {some([f'{each.name} {each.good}' for each in partners if each.good])} too."
    if fact.gap:
        yield f"The trials could not tell for {some(fact.gap)}."


def side_effects(remedy: Compared, whole: WholeRun | None) -> Iterator[str]:
    """What a change does beside ending the death, and how far that was looked into."""
    if remedy.change.kind == "other-python" and remedy.change.name:
        yield describe_note(Note(remedy.change.name))
    if remedy.flaw:
        made = "the call is made, and then " if remedy.change.kind in FIXES else ""
        yield f"With it, {made}{describe_flaw(remedy.flaw)}."
    if whole is None:
        yield from ["The whole command was not run with it."] if remedy.workload.tests is not None else []
    elif whole.flaw:
        yield f"The whole command does not run with it: {brief(describe_flaw(whole.flaw))}"
    elif whole.death:
        yield f"The whole command then dies of something else, in {whole.death.test or 'no test'}."
    elif whole.broken:
        yield f"It breaks {count(len(whole.broken), 'test')} that had passed, which now fail: {some(whole.broken)}."
    elif whole.failing:
        yield f"The whole command ran to its end with it, and {whole.failing:,} of {whole.tests:,} tests failed."
        yield "None of those had passed in the run that died."
    else:
        yield "The whole command ran to its end with it, and no test failed."


def of(seen: Count) -> str:
    return f"{seen.deaths:,} of {seen.trials:,}"


def upper_limit(rate: Rate) -> str:
    """Rounded up, so that it stays true."""
    return f"{math.ceil(1000 * rate.high) / 10:g}%"


_NOTES: dict[str, Callable[..., str]] = {
    "forms": lambda forms: f"It died in {len(forms)} ways, which were counted as one bug: {some(forms, 5)}.",
    "other-deaths": lambda times, forms: (
        f"In {times} of the trials something else died, which counted as no death: {some(forms)}."
    ),
    "void": lambda times, flaw: f"{count(times, 'trial')} did not count: {describe_flaw(flaw)}.",
    "survived": lambda trials, *what: f"It did not die in {count(trials, 'trial')} of {describe_workload(*what)}.",
    "untried": lambda name, flaw: f"Could not try {name}: {brief(describe_flaw(flaw))}",
    "kept": lambda run: (
        f'Run {run} has a death with it. Experiments on that run use it too: "whydied investigate {run}".'
    ),
    "dodge": lambda flaw: f"Otherwise {describe_flaw(flaw)}, so that may only let it get as far as the death.",
    "intruder": lambda test, why: f"{test} was left out, since it now dies itself before the victim's turn: {why}.",
    "leftovers-untried": lambda flaw: (
        f"It could not be tried without the files that tests left: {brief(describe_flaw(flaw))}"
    ),
    "by-file": lambda files: (
        f"It dies alone too, while what tests left behind is on disk: {some(files)}. "
        "These trials each began without that."
    ),
    "leftovers": lambda files: f"it dies alone here, but has not without {some(files)}, which tests left behind",
    "imports": lambda: "it dies with no test before it, but perhaps only when other test files are imported",
    "belief": str,
    "unconfirmed": lambda tests: f"it was stopped before it could confirm or clear {' and '.join(tests)}",
    "new-death": lambda summary: f"The death after the change is not one seen before it: {summary}.",
    "fewer-tests": lambda: "The changed command runs fewer tests.",
    "failures": lambda: "Some tests fail after the change, though nothing dies.",
    "reproducer": lambda line: (
        f"Both commands were cut down to the known reproducer, and the second then ran whole once: {line}"
    ),
    "since": describe_since,
    "unchanged": lambda: "No package, source or library of the project was seen to differ from the run that died.",
    "warning": str,
    "known-reproducer": "The known reproducer was run, and then the whole command once: {}".format,
    "earlier-rate": lambda: "The rate before the change was measured earlier, and rates drift with the load.",
    "no-earlier-rate": lambda: (
        'Its rate before the change was never measured, so it may only be rare. "whydied investigate" measures it.'
    ),
    "new-victim": lambda: "The good commit lacks that test, so the whole command ran. The answer may only add it.",
    "skipped-commit": "Passed over {}: {}".format,
    "uncommitted": lambda: "Changes that are not committed were not part of any trial.",
    "uninstallable": lambda releases: f"Not tried, since they cannot be installed: {some(releases, 8)}.",
    "not-indexed": lambda names: (
        f"Not tried, since they did not come from an index that we know, or have no version: {some(names, 8)}."
    ),
    "hidden-package": "{} could not be tried, since {}.".format,
    "skipped-mixture": lambda names, why: f"Skipped changing only {some(names)}: {brief(why)}",
    "skipped-release": lambda name, version, why: f"Skipped {name} {version}: {brief(why)}",
    "yanked": lambda name, versions: f"Yanked from the index, and searched all the same: {name} {some(versions, 8)}.",
    "releases-tried": lambda name, tried: "Releases of {} tried, with deaths/trials: {}.".format(
        name, ", ".join(f"{version or 'none'} ({seen.deaths}/{seen.trials})" for version, seen in tried)
    ),
    "release-open": "The release of {} is not settled: {}.".format,
    "pin-dies": lambda name: (
        f"With {name} held back and the other changes kept, it still died. "
        "So no pin is offered: search again with its good release in --bad."
    ),
    "pin-untried": lambda name, why: (
        f"With {name} held back and the other changes kept, it could not be tried: {brief(why)}"
    ),
    "gil-hides": lambda: "The GIL hides any race between Python threads, so that does not show whose bug it is.",
    "other-builds": lambda: (
        "That also changes the ABI and the build of each extension, so it does not show the bug to be Python's."
    ),
    "other-layout": lambda: (
        "The fault is not in Python's own code, and another build may only lay memory out so that it goes unnoticed."
    ),
    "other-heap": lambda: "Another heap layout may only hide damage, which the memory checker has not ruled out.",
    "clean-runs": lambda runs: f"{count(runs, 'more clean run')} would settle it, if you decide on that number now.",
}


def describe_note(note: Note) -> str:
    values: tuple[Any, ...] = note.values
    return _NOTES[note.kind](*values)
