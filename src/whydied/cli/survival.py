"""The options of `run` that keep a suite alive."""

from typing import Any, Literal

import click

from whydied.cli.options import SIZE, option_group
from whydied.model.spec import Survival

_COUNT = click.IntRange(min=1)


class _Threads(click.ParamType):  # type: ignore[type-arg]
    name = "N|auto"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | Literal["auto"]:
        if value == "auto":
            return "auto"
        if not (str(value).isdecimal() and len(str(value)) < 6 and int(value)):
            self.fail(f"{value!r} is neither a number of threads nor auto.", param, ctx)
        return int(value)


survival_options = option_group(
    click.option("--keep-going", is_flag=True, help="Fail a victim, and run the other tests in a fresh process."),
    click.option(
        "--retry",
        type=click.IntRange(0, 100),
        default=0,
        metavar="N",
        help="Keep going, and rerun each victim alone, up to N times.",
    ),
    click.option("--recycle", is_flag=True, help="Replace a test process before it reaches a limit."),
    click.option("--recycle-threads", type=_COUNT, metavar="N", help="Replace one that has N threads."),
    click.option("--recycle-memory", type=SIZE, metavar="SIZE", help="Replace one that holds this much memory."),
    click.option("--recycle-files", type=_COUNT, metavar="N", help="Replace one that has N descriptors open."),
    click.option("--recycle-every", type=_COUNT, metavar="N", help="Replace one that has run N tests."),
    click.option("--serial", metavar="MARKEXPR", help="Run these tests last, alone, and without thread caps."),
    click.option("--explain", is_flag=True, hidden=True),  # for `pytest --whydied`
    click.option("--threads", type=_Threads(), metavar="N|auto", help="Cap native thread pools."),
)


def take_survival(options: dict[str, Any]) -> Survival:
    given = {name: options.pop(name) for name in Survival.__struct_fields__}
    if given["serial"] is not None and not given["serial"].strip():
        raise click.UsageError("--serial needs a mark expression, such as --serial 'serial or gpu'.")
    given["recycle_memory"] = given["recycle_memory"] and int(given["recycle_memory"])
    given["keep_going"] |= given["retry"] > 0
    return Survival(**given)
