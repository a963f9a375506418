"""Does a package's own switch keep the death off?"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import msgspec

from whydied.experiment.candidates import candidates
from whydied.experiment.commands import value_in, with_variables
from whydied.experiment.fixes.releases import is_in_own_code
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import OutOfBounds
from whydied.model.facts import Change, Compared, Reproducer
from whydied.model.finding import Culprit


class Switch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of switches.toml."""

    package: str
    variable: str
    value: str
    said: str = ""
    effect: str | None = None


@cache
def _table() -> list[Switch]:
    text = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Switch]])["switch"]


def _switches(inquiry: Inquiry) -> Iterator[Change]:
    rows = [row for row in _table() if row.package in inquiry.target.native_packages | _on_stack(inquiry)]
    for package in candidates(inquiry.target, inquiry.known) if rows else ():
        for row in rows:
            now = value_in(inquiry.target.given, row.variable)
            if row.package == package.distribution and row.said in "\n".join(inquiry.death.said) and now != row.value:
                apply = partial(with_variables, variables={row.variable: row.value})
                effect = row.effect or f"turns the extension of {row.package} off"
                yield Change("switch", (Culprit(row.variable, row.value, now),), apply, effect)


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best and not inquiry.known.remedy and not inquiry.known.all(OutOfBounds) and not is_in_own_code(inquiry):
        for rank, change in enumerate(_switches(inquiry)):
            setting = change.culprits[0]
            says, seconds = f"Running it with {setting.name}={setting.good}.", inquiry.seconds_to_compare(best)
            yield Step("settings", partial(_try, inquiry, change, best), 0.1 / (1 + rank), seconds, says, setting)


def _try(inquiry: Inquiry, change: Change, best: Reproducer) -> list[Compared]:
    return [inquiry.compare(change, best)]


def _on_stack(inquiry: Inquiry) -> set[str | None]:
    return {frame.distribution for frame in inquiry.death.stack}
