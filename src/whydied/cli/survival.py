"""The options of `run` that keep a suite alive."""

from typing import Any, Literal

import click

from whydied.cli.options import SIZE, Count, option_group, under
from whydied.model.spec import Survival

_option = under("Keep the suite running")


class _Threads(click.ParamType):  # type: ignore[type-arg]
    name = "N|auto"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | Literal["auto"]:
        if value == "auto":
            return "auto"
        if not (str(value).isdecimal() and len(str(value)) < 6 and int(value)):
            self.fail(f"{value!r} is neither a number of threads nor auto.", param, ctx)
        return int(value)


survival_options = option_group(
    _option("--keep-going", is_flag=True, help="Fail a test that dies, and run the rest in a new process."),
    _option("--retry", type=Count(0, 100), default=0, help="Keep going, and rerun each test that dies, up to N times."),
    _option("--recycle", is_flag=True, help="Replace a test process before it reaches a limit."),
    _option("--recycle-threads", type=Count(), help="Recycle a process that has N threads."),
    _option("--recycle-memory", type=SIZE, metavar="SIZE", help="Recycle a process that holds this much memory."),
    _option("--recycle-files", type=Count(), help="Recycle a process that has N descriptors open."),
    _option("--recycle-every", type=Count(), help="Recycle a process that has run N tests."),
    _option("--serial", metavar="MARKEXPR", help="Run these tests last, alone, and without thread caps."),
    _option("--explain", is_flag=True, hidden=True),  # for `pytest --whydied`
    _option("--threads", type=_Threads(), metavar="N|auto", help="Cap native thread pools."),
)


def take_survival(options: dict[str, Any]) -> Survival:
    given = {name: options.pop(name) for name in Survival.__struct_fields__}
    if given["serial"] is not None and not given["serial"].strip():
        raise click.UsageError("--serial needs a mark expression, such as --serial 'serial or gpu'.")
    given["recycle_memory"] = given["recycle_memory"] and int(given["recycle_memory"])
    given["keep_going"] |= given["retry"] > 0
    return Survival(**given)
