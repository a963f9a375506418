"""The options of `run` that make a rare death common."""

from typing import Any

import click

from whydied.cli.options import SECONDS, option_group
from whydied.model.spec import Conditions

condition_options = option_group(
    click.option("--loop", type=SECONDS, metavar="SECONDS", help="Repeat the tests in one process for this long."),
    click.option(
        "--parallel-threads",
        type=click.IntRange(2, 1024),
        metavar="N",
        help="Run each test's body in N threads at once.",
    ),
    click.option("--pause-threads", is_flag=True, help="Make every thread but the main one pause now and then."),
    click.option("--switch-often", is_flag=True, help="Make threads hand the GIL over as often as they can."),
    click.option("--frequent-gc", is_flag=True, help="Collect garbage early, and after every test."),
    click.option("--gc-elsewhere", is_flag=True, help="Collect garbage on another thread than the one that made it."),
    click.option("--hold-exit", is_flag=True, help="Shut Python down while daemon threads are in native code."),
    click.option("--contention", is_flag=True, help="Keep every core busy meanwhile."),
    click.option(
        "--start-method",
        type=click.Choice(["fork", "forkserver", "spawn"]),
        help="Make this the default of multiprocessing.",
    ),
)


def take_conditions(options: dict[str, Any]) -> Conditions:
    return Conditions(**{name: options.pop(name) for name in Conditions.__struct_fields__})


class CommandWithConditions(click.Command):
    """Lists these options under a heading of their own."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        rows = [(each.name, row) for each in options if (row := each.get_help_record(ctx))]
        for heading, provokes in (("Options", False), ("Options that make a rare death common", True)):
            with formatter.section(heading):
                formatter.write_dl([row for name, row in rows if (name in Conditions.__struct_fields__) == provokes])
