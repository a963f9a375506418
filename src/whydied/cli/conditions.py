"""The options of `run` that make a rare death common."""

from typing import Any

import click

from whydied.cli.options import SECONDS, Count, option_group, under
from whydied.model.spec import Conditions

_option = under("Make a rare death common")

condition_options = option_group(
    _option("--loop", type=SECONDS, metavar="SECONDS", help="Repeat the tests in one process for this long."),
    _option("--parallel-threads", type=Count(2, 1024), help="Run each test's body in N threads at once."),
    _option("--pause-threads", is_flag=True, help="Make every thread but the main one pause now and then."),
    _option("--switch-often", is_flag=True, help="Make threads hand the GIL over as often as they can."),
    _option("--frequent-gc", is_flag=True, help="Collect garbage early, and after every test."),
    _option("--gc-elsewhere", is_flag=True, help="Collect garbage on another thread than the one that made it."),
    _option("--hold-exit", is_flag=True, help="Shut Python down while daemon threads are in native code."),
    _option("--contention", is_flag=True, help="Keep every core busy meanwhile."),
    _option(
        "--start-method",
        type=click.Choice(["fork", "forkserver", "spawn"]),
        metavar="METHOD",
        help="Make fork, forkserver or spawn the default of multiprocessing.",
    ),
)


def take_conditions(options: dict[str, Any]) -> Conditions:
    return Conditions(**{name: options.pop(name) for name in Conditions.__struct_fields__})
