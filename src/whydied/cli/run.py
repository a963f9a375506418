"""whydied run"""

from pathlib import Path
from typing import Any

import click
from msgspec import UNSET

from whydied.cli.conditions import condition_options, take_conditions
from whydied.cli.help import Command
from whydied.cli.memory import memory_options, take_memory_check
from whydied.cli.options import (
    capture_option,
    hang_option,
    imitation_options,
    json_option,
    output_option,
    take_imitation,
)
from whydied.cli.output import is_stdout
from whydied.cli.runner import run
from whydied.cli.survival import survival_options, take_survival
from whydied.model.spec import Replay, RunSpec
from whydied.read.text import read_text


@click.command(
    cls=Command,
    common=["--keep-going", "--hang-timeout", "--check-memory", "--junit", "--json"],
    statuses={
        "COMMAND's": "Normally. For signal N, that is 128+N.",
        "1": "COMMAND exited 0, though a test runner or worker died.",
        "124": "--hang-timeout ended a hang.",
        "125": "Bad options, or a limit that could not be imposed.",
        "126, 127": "COMMAND cannot be run, or was not found.",
    },
    context_settings={"allow_interspersed_args": False},
    options_metavar="[OPTIONS] [--]",
)
@survival_options
@hang_option
@imitation_options
@condition_options
@memory_options
@capture_option("--trace/--no-trace", default=True, help="Do without ptrace, and so without native frames.")
@capture_option("--keep-core", is_flag=True, help="Keep a core for gdb. It holds the process's secrets.")
@capture_option("--record-env", metavar="NAME", multiple=True, help="Store this variable's value too.")
@capture_option("--record-text", is_flag=True, help="Show the text and bytes in frames. They may hold secrets.")
@output_option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="PATH",
    help="Write JUnit XML, even if the runner dies.",
)
@json_option
@output_option("--keep-status", is_flag=True, help="Exit 0 if COMMAND did, even when a runner or worker died.")
@click.option(
    "--tests",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run only the test ids in FILE, one a line, in that order and in one process.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(json_path: Path | None, junit_path: Path | None, **options: Any) -> None:
    """Run your tests, and explain every process that dies.

    \b
    Examples:
      whydied run -- pytest -n auto tests
      whydied run --keep-going --junit junit.xml -- pytest
      whydied run --check-memory -- pytest tests/test_codec.py
      whydied run --json deaths.json -- ./runtests.sh
    """
    if is_stdout(json_path) and is_stdout(junit_path):
        raise click.UsageError("--json and --junit cannot both write to stdout.")
    run(spec_from(options), json_path, junit_path)


def spec_from(options: dict[str, Any]) -> RunSpec:
    for output in ("json_path", "junit_path"):
        options.pop(output, None)
    replay = Replay()
    if file := options.pop("tests"):
        replay = Replay(tests=tuple(filter(None, map(str.strip, read_text(file, "surrogateescape").split("\n")))))
    imitation, survival, conditions = take_imitation(options), take_survival(options), take_conditions(options)
    options["check_memory"] = take_memory_check(options)
    options["record_text"] = options["record_text"] or UNSET
    return RunSpec(imitation=imitation, survival=survival, conditions=conditions, replay=replay, **options)
