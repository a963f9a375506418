"""Options that commands share."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from whydied.cli.help import Option
from whydied.cli.output import BRIEF, STDOUT
from whydied.model.spec import Imitation

F = TypeVar("F", bound=Callable[..., Any])


def option_group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which `--help` lists in this order."""
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


def under(heading: str) -> Callable[..., Callable[[F], F]]:
    """Like `click.option`, for the options that `--help` lists under this heading."""
    return partial(click.option, cls=Option, heading=heading)


output_option = under("Output")
capture_option = under("What is recorded")


def _note_brief(context: click.Context, parameter: click.Parameter, is_brief: bool) -> None:
    context.meta[BRIEF] = is_brief


def spare_other_files(path: Path, suffix: str, start: bytes) -> None:
    """Whoever takes the option for a flag gives it their bundle or their tests, and those must not be written over."""
    with suppress(OSError):
        if path.suffix.lower() == suffix or path.parts[1:2] in (("dev",), ("proc",)) or not path.is_file():
            return
        with path.open("rb") as file:
            if not start.startswith(file.read(len(start))):
                raise click.BadParameter(f"{path} exists and is no {suffix} file. Name the file to write.")


def _json_path(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and path != STDOUT:
        spare_other_files(path, ".json", b"{")
    return path or (STDOUT if context.get_parameter_source("brief") is ParameterSource.COMMANDLINE else None)


json_option = option_group(
    output_option(
        "--json",
        "json_path",
        metavar="PATH",
        type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
        callback=_json_path,
        help="Also write the result as JSON. With -, stdout gets that and nothing else.",
    ),
    output_option(
        "--brief",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_note_brief,
        help="Like --json -, but cut down to a few kB. It shortens --json PATH too.",
    ),
)


class Count(click.ParamType):  # type: ignore[type-arg]
    """A whole number within bounds, which only an error mentions."""

    name = "N"

    def __init__(self, least: int = 1, most: int = 2**62) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = int(value)
        except (TypeError, ValueError):
            self.fail(f"{value!r} is not a whole number.", param, ctx)
        if number < self._least:
            self.fail(f"{number} is too small. The least is {self._least}.", param, ctx)
        if number > self._most:
            self.fail(f"{number} is too large. The most is {self._most:,}.", param, ctx)
        return number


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

_limit = under("Limits")

hang_option = _limit(
    "--hang-timeout",
    type=SECONDS,
    metavar="SECONDS",
    help="End a test that makes no progress for this long, and show its stacks.",
)


imitation_options = option_group(
    _limit("--cpus", type=Count(1, 1024), help="Make the command see N cores."),
    _limit("--max-threads", type=Count(1, 1 << 22), help="Limit the command's threads."),
    _limit("--max-memory", type=SIZE, metavar="SIZE", help="Limit the command's memory, as in 2G."),
)


def take_imitation(options: dict[str, Any]) -> Imitation:
    memory = options.pop("max_memory")
    return Imitation(
        cpus=options.pop("cpus"), max_threads=options.pop("max_threads"), max_memory=memory and int(memory)
    )
