"""Options that commands share."""

import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from whydied.model.spec import Imitation

F = TypeVar("F", bound=Callable[..., Any])


def option_group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which `--help` lists in this order."""
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


json_option = click.option(
    "--json",
    "json_path",
    metavar="PATH",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    help="Also write the result as JSON. With -, write only that, to stdout.",
)


class Quantity(click.ParamType):  # type: ignore[type-arg]
    """A number with a unit, within bounds."""

    def __init__(self, name: str, units: dict[str, float], least: float, example: str) -> None:
        self.name, self._units, self._least, self._example = name, units, least, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?([a-z]*)", str(value).strip().lower())
        if match is None or match[2] not in self._units:
            self.fail(f"{value!r} is not a {self.name}, such as {self._example}.", param, ctx)
        amount = float(match[1]) * self._units[match[2]]
        if not self._least <= amount < 2**62:
            self.fail(f"{value!r} is out of range. Give a {self.name} such as {self._example}.", param, ctx)
        return amount


_BYTES = {
    f"{prefix}{suffix}": float(1024**power)
    for power, prefix in enumerate(["", "k", "m", "g", "t"])
    for suffix in ("", "b", "i", "ib")
}
SIZE = Quantity("size", _BYTES, 4 << 20, "400M or 2G")
SECONDS = Quantity("time", {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}, 0.1, "90, 90s or 10m")

hang_option = click.option(
    "--hang-timeout",
    type=SECONDS,
    metavar="SECONDS",
    help="End a test, collection or shutdown that makes no progress for this long, and show its stacks.",
)


imitation_options = option_group(
    click.option("--cpus", type=click.IntRange(1, 1024), metavar="N", help="Make the command see N cores."),
    click.option("--max-threads", type=click.IntRange(1, 1 << 22), metavar="N", help="Limit its threads."),
    click.option("--max-memory", type=SIZE, metavar="SIZE", help="Limit the command's memory, as in 2G."),
)


def take_imitation(options: dict[str, Any]) -> Imitation:
    memory = options.pop("max_memory")
    return Imitation(
        cpus=options.pop("cpus"), max_threads=options.pop("max_threads"), max_memory=memory and int(memory)
    )
