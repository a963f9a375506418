"""Facts as findings: the answer to each question that was asked."""

from collections.abc import Iterable
from math import floor

from msgspec.structs import replace

from whydied.diagnose.identity import variant
from whydied.model import facts
from whydied.model.death import Death
from whydied.model.explanations import Hoard, LostReferences, MemoryBug
from whydied.model.facts import Compared, Count
from whydied.model.finding import Culprit, Finding, Question, Tally, Verdict
from whydied.model.knowledge import Knowledge
from whydied.model.wording import count, some
from whydied.report.facts import growth, rebuild
from whydied.report.facts.explanations import sentences
from whydied.report.facts.notes import (
    describe_change,
    describe_comparison,
    describe_flaw,
    describe_note,
    describe_workload,
    oddities,
    of,
    release_remarks,
    side_effects,
    untried,
    upper_limit,
)
from whydied.report.facts.searches import commits_summary, order_summary, packages_summary, skipped_releases
from whydied.search.statistics import rate_of

_OWN_QUESTIONS: dict[facts.ChangeKind, Question] = {
    "lock": "threads",
    "keep": "lifetime",
    "keep-longer": "lifetime",
    "spawn": "fork",
    "switch": "env",
}
_VERDICTS: dict[facts.Outcome, Verdict] = {"cured": "found", "persists": "no-effect"}


class FindingWriter:
    """Words the facts of one experiment."""

    def __init__(self, known: Knowledge, death: Death | None, confidence: float) -> None:
        self._known, self._death, self._confidence = known, death, confidence

    def all(self) -> tuple[Finding, ...]:
        """The last word on each question, with the verified fix at the end."""
        known, found = self._known, dict[Question, Finding]()
        for finding in filter(None, map(self._of, known.facts)):
            earlier = found.get(finding.question)
            if not (earlier and earlier.verdict == "found" and finding.verdict != "found"):
                found[finding.question] = finding
        if known.reproducer and known.latest(facts.Measured) and "rate" in found:
            del found["rate"]  # it had not died yet
        if known.reproducer and known.reproducer.workload.tests is None:
            best = known.reproducer
            found["rate"] = self._rate(facts.Measured(workload=best.workload, count=best.count, command=best.command))
        return (*found.values(), *([self._fix(known.remedy)] if known.remedy else []))

    def nothing_died(self, question: Question, trials: int, *, is_stopped: bool) -> Finding:
        summary = f"Nothing died in {count(trials, 'trial')}, so there is no death to study."
        if self._known.reproducer or not trials:
            summary = "It was stopped before it had an answer."
        elif self._death:
            summary = f"It did not die again in {count(trials, 'trial')}, so there is nothing to compare."
        return self._finding(question, "inconclusive" if is_stopped else "not-reproduced", summary, Count(0, trials))

    def no_package(self) -> Finding:
        return self._finding("upgrade", "inconclusive", "No installed package was found that bears on it.")

    def no_python(self) -> Finding:
        return self._finding("python", "inconclusive", "No other Python was found. Name one with --python.")

    def _of(self, fact: facts.Fact) -> Finding | None:
        match fact:
            case facts.Reported():
                return fact.finding
            case facts.Measured():
                return self._rate(fact)
            case facts.Provoked():
                return self._provoked(fact)
            case facts.Order():
                return self._order(fact)
            case facts.Inputs():
                return self._inputs(fact)
            case facts.Releases():
                return self._releases(fact)
            case facts.ChangedPackages():
                return self._changed_packages(fact)
            case facts.Commits():
                return self._commits(fact)
            case facts.Settings():
                return self._settings(fact)
            case facts.Verified():
                return self._verified(fact)
            case Hoard():
                finding = self._finding("holders", "found" if fact.is_shown else "inconclusive", growth.summary(fact))
                return replace(finding, culprits=_culprits(fact.test), growth=fact.growth)
            case facts.Rebuilt():
                finding = self._finding("rebuild", rebuild.verdict(fact), rebuild.summary(fact), fact.count)
                return replace(finding, command=fact.command, notes=tuple(rebuild.notes(fact)))
            case facts.CleanCheck():
                return self._finding("memory", "no-effect", "It died under the memory checker too, which saw no bug.")
            case MemoryBug(is_shown=True) | LostReferences(test=str()) if self._death:
                seen = fact.seen_in if isinstance(fact, MemoryBug) else None
                summary = f"{fact.test or 'The code'} {sentences(fact, self._death).does}."
                finding = self._finding("memory", "found", summary, seen.count if seen else Count())
                return replace(finding, culprits=_culprits(fact.test), command=seen and seen.command)
            case Compared() if fact.change.kind in facts.PYTHONS:
                return self._pythons()
            case Compared() if question := _OWN_QUESTIONS.get(fact.change.kind):
                finding = self._compared(question, _VERDICTS.get(fact.verdict, "inconclusive"), fact)
                test = self._known.guilty_test
                culprits = fact.change.culprits if question == "env" else _culprits(test)
                return replace(finding, culprits=culprits if fact.verdict == "cured" else ())
        return None

    def _finding(self, question: Question, verdict: Verdict, summary: str, seen: Count = facts.NO_TRIALS) -> Finding:
        return Finding(
            question=question,
            verdict=verdict,
            summary=summary,
            trials=seen.trials,
            deaths=seen.deaths,
            rate=rate_of(*seen, self._confidence),
            confidence=self._confidence,
            spent=seen.trials,
        )

    def _tally(self, name: str, seen: Count, fingerprint: str | None = None) -> Tally:
        return Tally(name, *seen, rate_of(*seen, self._confidence), fingerprint)

    def _compared(self, question: Question, verdict: Verdict, result: Compared) -> Finding:
        is_void = result.verdict in ("invalid", "different") and result.flaw
        summary = untried(result) if is_void else describe_comparison(result)
        return replace(
            self._finding(question, verdict, summary, result.changed),
            p_value=result.p_value,
            tallies=(self._tally("before", result.control), self._tally("after", result.changed)),
            spent=result.control.trials + result.changed.trials,
        )

    def _fix(self, remedy: Compared) -> Finding:
        notes = tuple(side_effects(remedy, self._known.whole_run(remedy.change)))
        return replace(self._compared("fix", "fixed", remedy), command=remedy.command, notes=notes)

    def _rate(self, fact: facts.Measured) -> Finding:
        seen, what = fact.count, describe_workload(fact.workload, self._death.test if self._death else None)
        trials = f"{count(seen.trials, 'trial')} of {what}"
        if seen.deaths:
            summary = f"It died in {seen.deaths} of {trials}."
        elif seen.trials:
            rate = rate_of(*seen, self._confidence)
            worth = "That is too few to tell" if rate.is_vague else f"That rules out a rate above {upper_limit(rate)}"
            summary = f"It did not die in {trials}. {worth}."
        else:
            summary = f"No trial of {what} has put the victim to the test."
        verdict: Verdict = "reproduced" if seen.deaths else "inconclusive" if fact.is_open else "not-reproduced"
        forms = [
            self._tally(
                f"{variant(each)}, at {each.test or each.phase or 'an unknown point'}",
                Count(times, seen.trials),
                each.fingerprint,
            )
            for each, times in fact.forms
        ]
        notes = tuple(map(describe_note, fact.notes))
        return replace(
            self._finding("rate", verdict, summary, seen), command=fact.command, tallies=tuple(forms), notes=notes
        )

    def _provoked(self, fact: facts.Provoked) -> Finding:
        counts = dict(fact.counts)
        seen, has_died = (
            counts[fact.best] if fact.best else fact.plain,
            any(each.deaths for each in (fact.plain, *counts.values())),
        )
        if fact.best:
            summary = f"With {fact.best} it died in {of(seen)} trials, and as it is in {of(fact.plain)}."
        else:
            summary = (
                "No provoker was shown to make it more common." if has_died else "It did not die, even when provoked."
            )
        is_a_step = fact.best is not None and fact.p_value is None
        verdict: Verdict = "found" if is_a_step else "reproduced" if has_died else "not-reproduced"
        return replace(
            self._finding("provoke" if is_a_step else "rate", verdict, summary, seen),
            culprits=_culprits(fact.best),
            p_value=fact.p_value,
            command=fact.command,
            tallies=(self._tally("as it is", fact.plain), *(self._tally(*each) for each in fact.counts)),
            notes=tuple(map(describe_note, fact.notes)),
        )

    def _order(self, fact: facts.Order) -> Finding:
        best = self._known.reproducer  # later steps have run it again
        seen = best.count if best and best.command == fact.command else fact.count
        return replace(
            self._finding("tests", fact.verdict, order_summary(fact), seen),
            culprits=_culprits(*fact.culprits),
            command=fact.command,
            spent=fact.spent or fact.count.trials,
            notes=tuple(map(describe_note, fact.notes)),
        )

    def _inputs(self, fact: facts.Inputs) -> Finding:
        remarks = [f"It dies with {each.name}={each.bad}, and passes with {each.good}." for each in fact.parameters]
        summary = " ".join([*remarks, *oddities(fact)]) or "No parameter or argument stands out."
        return replace(
            self._finding("input", "found" if remarks else "inconclusive", summary), culprits=fact.parameters
        )

    def _releases(self, fact: facts.Releases) -> Finding | None:
        name, cure = fact.package.distribution, fact.cure
        if cure is None:
            return self._no_release() if fact.is_newer else None
        release, *partners = cure.change.culprits
        tried = " tried" if fact.gap else ""
        if fact.is_newer:
            summary = f"{name} {release.good} is the first newer release{tried} that survives."
        else:
            summary = f"{name} {fact.neighbour} is the first release{tried} with which it dies."
        return replace(
            self._compared("upgrade" if fact.is_newer else "deps", "found", cure),
            summary=" ".join([summary, *release_remarks(fact)]),
            culprits=(Culprit(release.name, release.good, fact.neighbour), *partners),
            command=cure.change.install,
            pin=cure.change.name,
            tallies=(self._tally(f"{name} {release.bad}", cure.control), *self._tallies(fact)),
            notes=tuple(skipped_releases(fact)),
        )

    def _tallies(self, fact: facts.Releases) -> list[Tally]:
        tried = [(version, result.changed) for version, result in fact.results if result.changed.trials]
        return [self._tally(f"{fact.package.distribution} {version}", seen) for version, seen in tried]

    def _no_release(self) -> Finding:
        """Of all the packages that were tried."""
        searches = [each for each in self._known.all(facts.Releases) if each.is_newer]
        results = [
            (f"{each.package.distribution} {version}", result) for each in searches for version, result in each.results
        ]
        dying, leads = (
            [name for name, each in results if each.verdict == verdict] for verdict in ("persists", "undecided")
        )
        newest = [
            f"{each.package.distribution}{f' (held back by {some(each.held_back_by)})' if each.held_back_by else ''}"
            for each in searches
            if each.is_finished
            and not (each.results or each.left_alone)
            and (each.held_back_by or not each.without_wheel)
        ]
        notes = [note for each in searches for note in skipped_releases(each)]
        parts = [f"It still dies with {some(dying, 6)}."] if dying else []
        parts += [f"Nothing newer can be installed for {some(newest, 6)}."] if newest else []
        parts += [f"So far it has survived with {some(leads)}."] if leads else []
        is_answer = parts and not leads and all(each.is_finished for each in searches)
        stopped = f"The search stopped before any newer release of {searches[-1].package.distribution} was judged."
        summary = " ".join(parts or notes[:1]) or stopped
        finding = self._finding("upgrade", "no-effect" if is_answer else "inconclusive", summary)
        return replace(finding, notes=tuple(notes), spent=_spent(result for _, result in results))

    def _pythons(self) -> Finding:
        """Of all the interpreters that were tried."""
        tried = (each for each in self._known.all(Compared) if each.change.kind in facts.PYTHONS)
        results = list({each.change.culprits: each for each in tried}.values())
        own = self._tally(f"Python {results[0].change.culprits[0].bad}", max(each.control for each in results))
        tallies = [self._tally(describe_change(each.change), each.changed) for each in results if each.changed.trials]
        notes = [untried(each) for each in results if each.verdict in ("invalid", "different")]
        dying, leads = (
            [describe_change(each.change) for each in results if each.verdict == verdict]
            for verdict in ("persists", "undecided")
        )
        parts = [f"It still dies with {some(dying, 6)}."] if dying else []
        if cure := next((each for each in results if each.verdict == "cured"), None):
            notes += [describe_note(facts.Note(cure.change.name))] if cure.change.name else []
            notes += [f"With it, {describe_flaw(cure.flaw)}."] if cure.flaw else []
            finding = replace(self._compared("python", "found", cure), culprits=cure.change.culprits)
            return replace(finding, command=cure.command, tallies=(own, *tallies), notes=(*parts, *notes))
        parts += [f"So far it has survived with {some(leads)}."] if leads else []
        verdict: Verdict = "no-effect" if dying and not leads else "inconclusive"
        finding = self._finding("python", verdict, " ".join(parts) or "No other Python could be tried.")
        return replace(finding, tallies=(own, *tallies) if tallies else (), notes=tuple(notes), spent=_spent(results))

    def _changed_packages(self, fact: facts.ChangedPackages) -> Finding:
        tallies = (
            self._tally(f"{each.release.name} {version or 'absent'}", seen)
            for each in fact.releases
            for version, seen in ((each.release.good, each.good), (each.release.bad, each.bad))
        )
        return replace(
            self._finding("deps", fact.verdict, packages_summary(fact), fact.count),
            culprits=fact.culprits,
            command=fact.install,
            pin=fact.pin,
            spent=fact.spent,
            tallies=tuple(tallies),
            notes=tuple(dict.fromkeys(map(describe_note, fact.notes))),
        )

    def _commits(self, fact: facts.Commits) -> Finding:
        return replace(
            self._finding("commits", fact.verdict, commits_summary(fact), fact.ends[1][1]),
            culprits=fact.culprits,
            command=f"git show {' '.join(str(each.bad)[:12] for each in fact.culprits)}" if fact.culprits else None,
            spent=fact.spent,
            tallies=tuple(self._tally(title, seen) for title, seen in fact.ends if seen.trials),
            notes=tuple(map(describe_note, fact.notes)),
        )

    def _settings(self, fact: facts.Settings) -> Finding:
        refuted = [each.change.name or "" for each in fact.results if each.verdict == "persists"]
        notes = [untried(each) for each in fact.results if each.verdict in ("invalid", "different")]
        notes += [f"It still died with each of these: {', '.join(refuted)}."] if refuted and not fact.good_run else []
        if fact.unrecorded:
            notes.append(
                f"Untestable, because a value was not recorded: {some(fact.unrecorded, 12)}. "
                "--record-env NAME stores one."
            )
        if cure := next((each for each in fact.results if each.verdict == "cured"), None):
            notes += side_effects(cure, None) if cure.flaw else []
            finding = self._compared("env", "found", cure)
            return replace(finding, culprits=cure.change.culprits, command=cure.command, notes=tuple(notes))
        is_open = not fact.is_finished or any(each.verdict == "undecided" for each in fact.results)
        if is_open or (fact.good_run and notes):
            summary = (
                "No setting can be named yet." if is_open or fact.results else "No setting that can be tried differs."
            )
            return replace(
                self._finding("env", "inconclusive", summary), notes=tuple(notes), spent=_spent(fact.results)
            )
        if fact.good_run:
            summary = (
                f"It dies with the settings of run {fact.good_run} too."
                if refuted
                else f"No setting differs from run {fact.good_run}."
            )
        else:
            summary = "None of the usual suspects that could be tried stops it."
        return replace(self._finding("env", "no-effect", summary), notes=tuple(notes), spent=_spent(fact.results))

    def _verified(self, fact: facts.Verified) -> Finding:
        finding = self._finding("fix", "inconclusive" if fact.failure else fact.verdict, "", fact.after)
        is_rarer = fact.rarer > 1 or fact.p_value <= 1 - self._confidence
        answer = {
            "fixed": "It no longer dies.",
            "not-fixed": "It still dies, though less often." if is_rarer else "It still dies.",
        }.get(fact.verdict, "Rarer, perhaps fixed." if is_rarer else "These runs could still be luck.")
        factor = floor(10 * fact.rarer + 1e-6) / 10  # down, so that it stays true
        comparison = f", and at least {factor:g} times lower than before" if factor > 1 else ""
        summary = f"{answer} The rate that remains is at most {upper_limit(finding.rate)}{comparison}."
        if fact.after.is_steady:
            summary = answer
        elif fact.verdict == "not-reproduced":
            summary = "It did not die before the change either, so there is nothing to compare."
        elif fact.failure:
            summary = f"It no longer dies, but may not get as far as the crash: {describe_flaw(fact.failure)}."
        return replace(
            finding,
            summary=summary,
            p_value=fact.p_value if fact.before.deaths or fact.after.deaths else None,
            spent=fact.before.trials + fact.after.trials,
            tallies=(
                *([self._tally("before", fact.before)] if fact.before.trials else []),
                self._tally("after", fact.after),
            ),
            notes=tuple(map(describe_note, fact.notes)),
        )


def _spent(results: Iterable[Compared]) -> int:
    """Controls are left out, since comparisons may share them."""
    return sum(each.changed.trials for each in results)


def _culprits(*names: str | None) -> tuple[Culprit, ...]:
    return tuple(Culprit(name) for name in names if name)
