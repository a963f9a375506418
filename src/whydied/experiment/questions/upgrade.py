"""Does a newer release mend it? If none does, does an older one lack it?"""

import dataclasses
import re

from whydied.diagnose import pointers
from whydied.experiment.candidates import candidates
from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import public
from whydied.experiment.deps.ladder import Ladder, Rung
from whydied.experiment.inquiry import Answer, Explanation, Inquiry, Priority, Workaround
from whydied.experiment.questions import inputs
from whydied.experiment.questions.memory import Caught, smells_of_damage
from whydied.experiment.questions.rate import cheapest
from whydied.model import InputError
from whydied.model.finding import Culprit, Finding, Question, Verdict
from whydied.model.stack import Frame
from whydied.model.wording import some

_REFUSAL = re.compile(r"fails with [\w.]*(Value|Type|Overflow|Index|Recursion|Memory|Decode|Parse|Argument)\w*Error")
_MOST_OLDER = 15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mended(Answer):
    """A newer release survives."""

    package: Frame
    version: str


class NothingNewer(Answer):
    """The index was in reach, and no newer release helps."""


def ask(inquiry: Inquiry) -> Answer:
    try:
        return find_upgrade(inquiry)
    except InputError as error:
        return Answer(doubts=(f"Newer releases could not be tried. {error}",))


def environments_of(inquiry: Inquiry) -> Environments:
    """A build from source can take an hour, so only wheels are tried."""
    target = inquiry.target
    if target.python is None:
        raise InputError(f"Cannot tell which Python runs {target.spec.command[0]}. Activate its environment.")
    return Environments(
        target.python, target.directory, say=inquiry.lab.say, downloads=inquiry.downloads, wheels_only=True
    )


def find_upgrade(inquiry: Inquiry) -> Answer:
    lab, spent, environments = inquiry.lab, inquiry.lab.spent, environments_of(inquiry)
    ladders: list[tuple[Frame, Ladder]] = []
    newest, nearest = [], None
    with lab.until_stopped():
        trial = inquiry.reproducer or cheapest(lab, inquiry.target)
        for package in _from_an_index(inquiry, environments):
            lab.say(f"Looking for newer releases of {package.distribution}.")
            ladder = Ladder(inquiry, trial, environments, str(package.distribution))
            ladders.append((package, ladder))
            tops = ladder.newest()
            if reason := environments.index.why_left_alone(ladder.name):
                ladder.notes.append(f"{ladder.name} was left alone: {reason}.")
            elif not tops and environments.index.find(ladder.name, "") is None:
                ladder.notes.append(f"No index in reach has a wheel of {ladder.name}, so nothing newer was tried.")
            elif not tops:
                holders = ladder.held_back_by()
                newest.append(f"{ladder.name} (held back by {some(holders)})" if holders else ladder.name)
            if top := _end_of_search(ladder, tops):
                between = environments.index.releases(ladder.name, ladder.current, top)
                if nearest := ladder.nearest([*(each.version for each in between if not each.is_yanked), top]):
                    return _mended(inquiry, package, ladder, *nearest, spent)
    return _not_mended(inquiry, [ladder for _, ladder in ladders], newest, spent)


def _end_of_search(ladder: Ladder, tops: list[str]) -> str | None:
    """The first that survives. If none of them can even be tried, a release that is less far off may still do."""
    if tops and not any(map(ladder.rung, tops)):
        return tops[0]
    return next((top for top in tops if (rung := ladder.rung(top)) and not rung.dies), None)


def _gap(ladder: Ladder, dying: str, rung: Rung) -> tuple[str, list[str]]:
    """Any release between the two may be the boundary, so "the first release" needs a qualifier and a note."""
    skipped = ladder.skipped_between(dying, rung.version)
    return (" tried", [f"Releases that could not be tried: {some(skipped)}."]) if skipped else ("", [])


def _from_an_index(inquiry: Inquiry, environments: Environments) -> list[Frame]:
    known = environments.installed.keys() - environments.local
    return [package for package in candidates(inquiry) if package.distribution in known]


def _mended(inquiry: Inquiry, package: Frame, ladder: Ladder, last_bad: str, rung: Rung, spent: int) -> Mended:
    death, name = inquiry.target.death, ladder.name
    assert death is not None
    tried, gap = _gap(ladder, last_bad, rung)
    summary = f"{name} {rung.version} is the first newer release{tried} that survives."
    notes = [f"With it, {rung.instead}."] if rung.instead else []
    if inquiry.latest(Caught):
        notes.append("The memory checker sees no damage with it either.")
    elif smells_of_damage(death) and inquiry.explanation is None:
        notes.append("The memory checker could not confirm that, so the crash may merely have moved.")
    if partners := ladder.partners(rung):
        notes.append(f"It needs {some([f'{each.name} {each.good}' for each in partners])} too.")
    notes += gap
    sentence = " ".join([f"Upgrade to {name}>={public(rung.version)}, the first release{tried} that survives.", *notes])
    trial, command = ladder.whole(rung)
    return Mended(
        finding=_finding(inquiry, "upgrade", " ".join([summary, *notes]), ladder, last_bad, rung, spent),
        workarounds=(Workaround("that release", trial, command, Priority.LIKELY, sentence, rung.instead is not None),),
        explanation=_refused_input(inquiry, name, rung),
        package=package,
        version=rung.version,
    )


def _refused_input(inquiry: Inquiry, name: str, rung: Rung) -> Explanation | None:
    death = inquiry.target.death
    assert death is not None
    if not (inquiry.dies_alone and inputs.is_direct(inquiry, death)):
        return None
    if _REFUSAL.search(rung.instead or ""):
        return inputs.explain(inquiry, death, (f"{name} {rung.version} refuses the same call with an exception.",))
    # With another thread about, a loop may be a spin lock.
    if death.cause == "hang" and not any(pointers.own_line(thread.stack) for thread in death.threads):
        return inputs.explain(inquiry, death, (f"It spins in that call, which ends with {name} {rung.version}.",))
    return None


def _finding(
    inquiry: Inquiry, question: Question, summary: str, ladder: Ladder, last_bad: str, rung: Rung, spent: int
) -> Finding:
    seen = inquiry.lab.record(rung.spec)
    return Finding(
        question=question,
        verdict="found",
        summary=summary,
        culprits=(Culprit(ladder.name, rung.version, last_bad), *ladder.partners(rung)),
        trials=seen.trials,
        deaths=seen.deaths,
        rate=seen.rate,
        command=ladder.whole(rung)[1].partition(" && ")[0],
        pin=f"{ladder.name}{'>=' if question == 'upgrade' else '<='}{public(rung.version)}",
        confidence=inquiry.lab.confidence,
        spent=inquiry.lab.spent - spent,
        tallies=tuple(tally for tally in ladder.tallies() if tally.trials),
        notes=tuple(ladder.notes),
    )


def _not_mended(inquiry: Inquiry, ladders: list[Ladder], newest: list[str], spent: int) -> Answer:
    lab = inquiry.lab
    dying = [tally.name for ladder in ladders for tally in ladder.tallies()[1:] if tally.deaths]
    notes = [note for ladder in ladders for note in ladder.notes]
    parts = [f"It still dies with {some(dying, 6)}."] * bool(dying)
    parts += [f"Nothing newer can be installed for {some(newest, 6)}."] * bool(newest)
    leads = [f"{each.name} {rung.version}" for each in ladders if (rung := each.survivor())]
    parts += [f"{some(leads)} has survived so far."] * bool(leads)
    if lab.stopped and ladders and not parts:
        parts = [f"The search stopped before any newer release of {ladders[-1].name} was judged."]
    verdict: Verdict = "no-effect" if (dying or newest) and not lab.stopped else "inconclusive"
    finding = Finding(
        question="upgrade",
        verdict=verdict,
        summary=" ".join(parts or notes[:1]) or "No installed package was found that bears on it.",
        confidence=lab.confidence,
        spent=lab.spent - spent,
        notes=tuple(notes),
    )
    return (NothingNewer if dying or newest else Answer)(finding=finding)


def ask_about_older(inquiry: Inquiry) -> Answer:
    lab, spent, environments = inquiry.lab, inquiry.lab.spent, environments_of(inquiry)
    assert inquiry.reproducer is not None
    for package in _from_an_index(inquiry, environments)[:1]:
        lab.say(f"Looking for an older release of {package.distribution} that lacks it.")
        ladder = Ladder(inquiry, inquiry.reproducer, environments, str(package.distribution))
        nearest = ladder.nearest(environments.index.earlier(ladder.name, ladder.current, _MOST_OLDER))
        if nearest is None or nearest[1].instead:
            dying = [tally.name for tally in ladder.tallies()[1:] if tally.deaths]
            return Answer(ruled_out=(f"older releases, back to {dying[-1]}",) if dying else ())
        first_bad, rung = nearest
        tried, gap = _gap(ladder, first_bad, rung)
        summary = " ".join([f"{ladder.name} {first_bad} is the first release{tried} with which it dies.", *gap])
        sentence = f"Pin {ladder.name}<={public(rung.version)}, the last release{tried} that survives."
        workaround = Workaround("that release", *ladder.whole(rung), Priority.LOOK_BACK, sentence)
        return Answer(
            finding=_finding(inquiry, "deps", summary, ladder, first_bad, rung, spent), workarounds=(workaround,)
        )
    return Answer()
