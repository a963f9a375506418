"""The sentences on what a search among tests, releases or commits came to."""

from collections.abc import Iterator

from whydied.model import facts
from whydied.model.wording import brief, count, some
from whydied.report.facts.notes import describe_flaw, describe_note


def skipped_releases(fact: facts.Releases) -> Iterator[str]:
    name = fact.package.distribution
    if fact.left_alone:
        yield f"{name} was left alone: {fact.left_alone}."
    if fact.without_wheel:
        yield f"Did not try {name} {some(fact.without_wheel)}, for lack of a wheel for this Python."
    for version, result in fact.results:
        if result.verdict in ("invalid", "different") and result.flaw:
            yield f"Skipped {name} {version}: {brief(describe_flaw(result.flaw))}"


def packages_summary(fact: facts.ChangedPackages) -> str:
    if fact.releases:
        parts = [sentence for each in fact.releases for sentence in _release_sentences(each)]
        if len(fact.releases) > 1:
            parts.append("From the good packages it died with both changes, and less or never with either alone.")
        return " ".join(parts)
    if not fact.differs:
        return f"No package that can be tried differs from {fact.good}."
    if fact.verdict == "not-reproduced":
        return "It did not die again with the bad packages."
    if fact.verdict == "found":
        return f"From the good packages, changing {' and '.join(fact.enough)} is enough to make it die."
    if fact.enough:
        return f"These changes together are enough, and no smaller set was found: {some(fact.enough, 8)}."
    return "No package can be named yet."


def _release_sentences(found: facts.FirstBadRelease) -> Iterator[str]:
    release = found.release
    if release.good is None or release.bad is None:
        yield f"It dies when {release.name} is {'installed' if release.bad else 'missing'}."
        return
    unless = f", unless it is {some(found.gap)}, which could not be tried" if found.gap else ""
    yield f"{release.name} {release.bad} is the first release with which it dies{unless}."
    if found.previews:
        yield f"Pre-releases before it were not tried: {some(found.previews)}."
    if partners := [each.name for each in found.partners]:
        yield f"It cannot be had without changing {some(partners)}, where the fault may lie."


def commits_summary(fact: facts.Commits) -> str:
    first, *rest = fact.range
    if fact.verdict == "not-reproduced":
        return "It did not die again at the bad commit."
    if fact.verdict != "found":
        return f"So far it is narrowed to the {count(len(rest), 'commit')} of {first[:12]}..{rest[-1][:12]}."
    if len(rest) == 1:
        return f"{fact.ends[1][0]} is the first commit with which it dies."
    return f"It came with one of these {len(rest)} commits. Only the last of them can be tested."


def order_summary(fact: facts.Order) -> str:
    """A search shows that some tests are enough. Others that it did not try apart may be enough too."""
    victim = fact.victim or "the process"
    match fact.verdict:
        case "alone" if fact.victim:
            return f"{victim} dies with no test before it."
        case "alone":
            return "It dies even when the test files are imported and no test is run."
        case "found" if fact.route == "import":
            files = "this file" if len(fact.culprits) == 1 else "these two files"
            return f"Importing {files} is enough to make {victim} die."
        case "found" if len(fact.culprits) == 1:
            return f"One earlier test is enough to make {victim} die."
        case "found":
            which = "Any one of these earlier tests is" if fact.each_is_enough else "Two earlier tests together are"
            return f"{which} enough to make {victim} die."
        case "cumulative":
            return f"It builds up: {fact.size} tests are enough to cause it, and no one or two were found that are."
        case "not-reproduced":
            return (
                f"It did not die again in {count(fact.count.trials, 'trial')} of its tests in one process. "
                'It may be rarer than that, or need the whole command: try "whydied repro".'
            )
    return f"No test can be named yet: {describe_note(fact.doubt) if fact.doubt else 'it was stopped'}."
