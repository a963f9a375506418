"""The one way in which a search learns anything."""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

D = TypeVar("D")
D_contra = TypeVar("D_contra", contravariant=True)

# A death that strikes one trial in twenty is seen within this many trials 95% of the time.
PATIENCE = 60


class Oracle(Protocol[D_contra]):
    """Runs a fresh, independent trial of each design, and says of each whether the same death happened.

    It may raise anything. The search lets that pass, and its answer is then the best so far.
    """

    @property
    def width(self) -> int:
        """How many trials can run at once. No call asks for more."""

    def __call__(self, designs: Sequence[D_contra], /) -> list[bool]: ...


def outcomes(oracle: Oracle[D], designs: Sequence[D]) -> Iterator[tuple[D, bool]]:
    """Each design with its outcome. Trials start, as many at a time as the oracle takes, only when they are read."""
    width = oracle.width
    for start in range(0, len(designs), width):
        batch = designs[start : start + width]
        yield from zip(batch, oracle(batch), strict=True)


def dies(oracle: Oracle[D], design: D, tries: int = PATIENCE) -> bool:
    """Repeat a design until it dies, or has survived that many tries."""
    return any(died for _, died in outcomes(oracle, [design] * tries))
