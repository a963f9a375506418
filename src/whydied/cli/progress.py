"""Shows an experiment's progress on stderr: live on a terminal, and as plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from whydied.experiment.trials.lab import Display
from whydied.model.wording import count, duration
from whydied.report.text import printable
from whydied.store.masking import masked

_PLAIN_INTERVAL = 10.0


def _status(trials: int, deaths: int, belief: str, seconds_left: float | None) -> str:
    left = f"about {duration(seconds_left)} to go" if seconds_left else ""
    return printable("; ".join(filter(None, [f"{count(trials, 'trial')}, {count(deaths, 'death')}", belief, left])))


class _Plain:
    """Progress as a line now and then, for a log."""

    def __init__(self) -> None:
        self._last, self._trials = time.monotonic() - _PLAIN_INTERVAL * 0.8, 0

    def say(self, text: str) -> None:
        print(f"whydied: {printable(masked(text))}", file=sys.stderr, flush=True)

    def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None:
        if time.monotonic() - self._last >= _PLAIN_INTERVAL * (1 if trials != self._trials else 3):
            self._last, self._trials = time.monotonic(), trials
            self.say(_status(trials, deaths, belief, seconds_left))


@contextmanager
def progress() -> Iterator[Display]:
    if not sys.stderr.isatty():
        yield _Plain()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    with console.status("Starting") as status:

        class Live:
            """Progress as one line that is redrawn."""

            def say(self, text: str) -> None:
                console.print(Text(printable(masked(text)), "dim"))

            def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None:
                status.update(Text(_status(trials, deaths, belief, seconds_left)))

        yield Live()
