"""whydied run"""

from pathlib import Path
from typing import Any

import click
from msgspec import UNSET

from whydied.cli.conditions import CommandWithConditions, condition_options, take_conditions
from whydied.cli.memory import memory_options, take_memory_check
from whydied.cli.options import hang_option, imitation_options, json_option, take_imitation
from whydied.cli.runner import run
from whydied.cli.survival import survival_options, take_survival
from whydied.model.spec import Replay, RunSpec
from whydied.read.text import read_text


@click.command(
    cls=CommandWithConditions, context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --"
)
@click.option("--trace/--no-trace", default=True, help="Without ptrace, the report has no native frames.")
@click.option("--keep-core", is_flag=True, help="Keep a core for gdb. It holds the process's secrets.")
@click.option("--keep-status", is_flag=True, help="Exit 0 if COMMAND did, even when a runner or worker died.")
@click.option("--record-env", metavar="NAME", multiple=True, help="Store this variable's value too.")
@click.option("--record-text", is_flag=True, help="Show the text and bytes in frames. They may hold secrets.")
@memory_options
@click.option(
    "--tests",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run only the test ids in FILE, one a line, in that order and in one process.",
)
@hang_option
@imitation_options
@condition_options
@survival_options
@click.option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="PATH",
    help="Write JUnit XML, even if the runner dies.",
)
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(json_path: Path | None, junit_path: Path | None, **options: Any) -> None:
    """Run COMMAND and explain every death in its process tree.

    \b
    Examples:
      whydied run -- pytest -n auto tests
      whydied run --keep-going --recycle --junit junit.xml -- pytest
      whydied run --check-memory -- pytest tests/test_codec.py
      whydied run --json deaths.json -- ./runtests.sh
    """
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
