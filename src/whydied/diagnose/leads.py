"""Which earlier tests one death points to, where nothing measured does. These are leads, and never blame.

Each thing that ties tests to the death has a weight, which they share equally. So it counts most where few have it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from whydied.diagnose.frames import layer
from whydied.diagnose.identity import may_be_damage
from whydied.diagnose.kinship import Kin, Traits, kin_of
from whydied.model.death import Death, Suspect
from whydied.model.history import Ranked
from whydied.model.wording import count

MOST_LEADS = 5
_FAINT = 0.1
"""A test with less than this share of the first one's score is not worth naming."""
_MOST_REASONS = 2
_OF_EARLIER_STATE = {"memory-fault", "heap-corruption", "failed-check", "uncaught-exception", "bus-error", "hang"}
"""The causes that an earlier test can prepare without using anything up."""
_CALLS_A_FIXTURE = ("call_fixture_func", "_teardown_yield_fixture")


class Sign(NamedTuple):
    """Something that points to a few tests, and how to say it of each."""

    kind: str
    weight: float
    reasons: dict[str, str]
    """By test."""
    is_direct: bool = False
    """It is worth saying even where the stack shows the victim's own mistake."""


class _Share(NamedTuple):
    weight: float
    kind: str
    reason: str


def can_have_leads(death: Death) -> bool:
    is_explained = death.blame or death.bug or death.full_file_system
    return death.cause in _OF_EARLIER_STATE and death.role != "child" and not is_explained


def rank(
    death: Death, history: Sequence[str], traits: Callable[[str], Traits], signs: Iterable[Sign] = ()
) -> list[Ranked]:
    """The likeliest first. A parametrised test's cases stand together, since they would crowd out all others."""
    cases: dict[str, list[str]] = defaultdict(list)
    for test in dict.fromkeys(history):
        cases[function_of(test)].append(test)
    position = {test: index for index, test in enumerate(history)}
    every = [*signs, *(_sign_of(kin, death, position) for kin in kin_of(death, history, traits))]
    is_open = _may_be_anothers(death)
    shares: dict[str, list[_Share]] = defaultdict(list)
    for sign in every:
        reasons = {function_of(test): reason for test, reason in sign.reasons.items()}
        if is_open or (sign.is_direct and len(reasons) <= MOST_LEADS):
            for function, reason in reasons.items():
                shares[function].append(_Share(sign.weight / len(reasons), sign.kind, reason))
    if not death.test:  # what a test leaves for the exit, it may have left at any time
        shares = {name: each for name, each in shares.items() if any(share.kind != "recent" for share in each)}
    scores = {function: sum(share.weight for share in each) for function, each in shares.items()}
    total = sum(scores.values())
    return [
        Ranked(name if cases[name][1:] else cases[name][0], scores[name] / total, _best_reasons(shares[name]))
        for name in sorted(scores, key=lambda name: (-scores[name], -position[cases[name][-1]]))
    ]


def best_leads(ranking: Sequence[Ranked]) -> tuple[Suspect, ...]:
    strong = (each for each in ranking[:MOST_LEADS] if each.share >= _FAINT * ranking[0].share)
    return tuple(Suspect(each.test, each.reason) for each in strong)


def function_of(test: str) -> str:
    """A test's id without its parameters."""
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def fixture_in_flight(death: Death) -> str | None:
    """The function of the fixture that pytest was setting up or tearing down."""
    python = [frame for frame in death.stack if frame.kind == "python"]
    for inner, outer in pairwise(python):
        if outer.function in _CALLS_A_FIXTURE and layer(outer) == "runner" and inner.function:
            return inner.function.rpartition(".")[2]
    return None


def _may_be_anothers(death: Death) -> bool:
    """The collector finalizes an object in whichever test comes next."""
    is_finalizing = any(reading.kind == "finalizer" for reading in death.readings)
    return death.cause != "hang" and (may_be_damage(death) or is_finalizing or not death.test)


def _sign_of(kin: Kin, death: Death, position: dict[str, int]) -> Sign:
    if kin.tie == "recent":
        last = position[kin.tests[-1]]
        return Sign(kin.tie, kin.weight, {test: _how_recent(last - position[test], death) for test in kin.tests})
    is_on_stack = any(frame.distribution == kin.name for frame in death.stack)
    reason = {
        "file": "is in the victim's file",
        "folder": "is in the victim's folder",
        "fixture": f"shares the fixture {kin.name}",
        "package": f"uses {kin.name}, " + ("which is on the stack" if is_on_stack else "as the victim does"),
        "other-package": f"uses the native code of {kin.name}",
    }[kin.tie]
    reasons = dict.fromkeys(kin.tests, reason)
    if kin.tie == "file" and death.test:
        siblings = (test for test in kin.tests if test != death.test and function_of(test) == function_of(death.test))
        reasons |= dict.fromkeys(siblings, "is the victim with other parameters")
    return Sign(kin.tie, kin.weight, reasons, is_direct=kin.tie == "fixture")


def _how_recent(between: int, death: Death) -> str:
    if between:
        return f"ran {count(between + 1, 'test')} before"
    return "ran just before" if death.test else "ran last"


def _best_reasons(shares: list[_Share]) -> str:
    by_kind: dict[str, str] = {}
    for share in sorted(shares, key=lambda share: -share.weight):
        by_kind.setdefault(share.kind, share.reason)
    if "file" in by_kind:
        by_kind.pop("folder", None)
    return "; ".join([*by_kind.values()][:_MOST_REASONS])
