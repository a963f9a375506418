"""Which provoker makes the death more common? Unlike `provoke`, this proves its answer, and needs no death to start."""

from msgspec.structs import replace

from whydied.diagnose.identity import may_be_damage
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.provokers import PROVOKERS
from whydied.experiment.reproduce.first_death import run_until_death
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid, Standing
from whydied.experiment.trials.oracle import TrialOracle
from whydied.experiment.workload import whole
from whydied.model.facts import Note, Provoked
from whydied.search.comparison import Comparison

_PLAIN = ""
_ROUND, _ROUNDS = 4, 6
"""Trials of each provoker in a round. Another round follows only while none stands out."""
_LEAD = 3


def find_amplifier(inquiry: Inquiry) -> tuple[Provoked, Target]:
    """If one helps, the target is a stored death under it."""
    lab, target, death = inquiry.lab, inquiry.target, inquiry.target.death
    base = replace(inquiry.earlier.workload, provokers=(), check=None) if inquiry.earlier else whole(target)
    # A test that was never meant for several threads may die of them, so that one needs a sign of a race.
    names = [name for name in PROVOKERS if "several" not in name or (death and PROVOKERS[name].suits(death))]
    specs = {name: inquiry.spec(replace(base, provokers=(name,) if name else ())) for name in (_PLAIN, *names)}
    reference = None if death is None or may_be_damage(death) else death  # a debugging allocator changes how it kills
    screen, fresh = (TrialOracle(lab, each, reference, specs.__getitem__) for each in ("amplify", "amplified"))
    notes: list[Note] = []
    best = p_value = None
    with lab.until_stopped():
        if leader := _leader(inquiry, screen, [name for name in specs if not name or specs[name] != specs[""]], notes):
            lab.say(f"Confirming {leader} on fresh trials.")
            seen = screen.count(leader.__eq__)
            comparison = Comparison(leader, [_PLAIN], seen, leakage=screen.count(_PLAIN.__eq__).rate / seen.rate)
            lab.believe = lambda: Standing(f"confirming {leader}", comparison.remaining)
            if comparison.run(fresh, lab.random("amplified"), lab.errors) == "shown":
                best, p_value = leader, comparison.p_value
    if best:
        given = replace(specs[best], run=replace(specs[best].run, hang_timeout=target.spec.hang_timeout))
        kept = run_until_death(lab, Target(given), inquiry.store)
        target = kept if kept.death else target
        notes += [Note("kept", (kept.name,))] if kept.name else []
    counts = {name: (fresh if best and name in (best, _PLAIN) else screen).count(name.__eq__) for name in specs}
    found = Provoked(
        counts=tuple((name, seen) for name, seen in counts.items() if name and seen.trials),
        plain=counts[_PLAIN],
        best=best,
        p_value=p_value,
        command=inquiry.command(specs[best or _PLAIN]),
        notes=tuple(notes),
    )
    return found, target


def _leader(inquiry: Inquiry, oracle: TrialOracle[str], names: list[str], notes: list[Note]) -> str | None:
    """The provoker that looks best, if any looks better than none."""
    deaths: dict[str, int] = {}
    for number in range(_ROUNDS):
        for name in names.copy():
            if not number:
                inquiry.lab.say(f"Running it {f'with {name}' if name else 'as it is'}.")
            try:
                oracle([name] * _ROUND)
            except Invalid as invalid:
                if name == _PLAIN:
                    raise
                names.remove(name)
                notes.append(Note("untried", (name, invalid.flaw)))
        deaths = {name: oracle.count(name.__eq__).deaths for name in names}
        if max(deaths.values()) >= deaths[_PLAIN] + _LEAD or deaths[_PLAIN] > _ROUND * (number + 1) - _LEAD + 1:
            break
    best = max(deaths, key=deaths.__getitem__)
    return best if deaths[best] > deaths[_PLAIN] + 1 else None
