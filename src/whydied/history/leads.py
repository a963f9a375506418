"""The leads of several deaths, taken together."""

from collections import defaultdict
from collections.abc import Sequence
from math import exp, log

from whydied.diagnose.leads import best_leads, function_of
from whydied.model.death import Suspect
from whydied.model.history import Ranked

_UNRELATED = 0.1
"""What is left of the suspicion of a test, after a death that it did not precede."""


def common_leads(deaths: Sequence[tuple[Sequence[str], Sequence[Ranked]]]) -> tuple[Suspect, ...]:
    """Each death is the tests before it, and its own ranking of them."""
    if len(deaths) == 1:
        return best_leads(deaths[0][1])
    best: dict[str, Ranked] = {}
    for each in sorted((each for _, ranking in deaths for each in ranking), key=lambda each: each.share):
        best[function_of(each.test)] = each
    scores: dict[str, float] = defaultdict(float)
    preceded: dict[str, int] = defaultdict(int)
    for history, ranking in deaths:
        ran, shares = set(map(function_of, history)), {function_of(each.test): each.share for each in ranking}
        for function in best:
            preceded[function] += function in ran
            scores[function] += log(1 + len(ran) * shares.get(function, 0) if function in ran else _UNRELATED)
    most = max(scores.values())
    return best_leads(
        [
            Ranked(
                best[name].test,
                exp((scores[name] - most) / len(deaths)),  # the deaths share their reasons, so these count once
                f"ran before {preceded[name]} of {len(deaths)} deaths; {best[name].reason}",
            )
            for name in sorted(scores, key=lambda name: (-scores[name], name))
        ]
    )
