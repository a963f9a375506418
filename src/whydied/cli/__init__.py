"""The command line: one thin module a command, imported only when it is asked for."""

import atexit
import gc
import importlib
import os
import sys
from typing import Any

import click

import whydied
from whydied.cli.config import defaults_for
from whydied.model import InputError
from whydied.probe.variables import REFUSED
from whydied.report.text import printable

COMMANDS = (
    *("run", "investigate", "show", "list", "pack", "log", "history", "diff"),
    *("repro", "bisect", "verify", "doctor", "schema", "completion"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]  # in this package, `list` is a command's module

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"whydied.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"whydied: {printable(str(error))}", err=True)
            ctx.exit(REFUSED if ctx.invoked_subcommand == "run" else 2)
        except click.UsageError as error:
            if ctx.invoked_subcommand == "run":
                error.exit_code = REFUSED  # type: ignore[misc]
            raise
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("WHYDIED_DEBUG"):
                raise
            click.echo(f"whydied: internal error: {printable(repr(error))}. WHYDIED_DEBUG=1 shows where.", err=True)
            ctx.exit(REFUSED if ctx.invoked_subcommand == "run" else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(whydied.__version__, prog_name="whydied")
@click.pass_context
def cli(context: click.Context) -> None:
    """Find out why a test process died.

    \b
    Examples:
      whydied run -- pytest -n auto    explain every death in a run
      whydied investigate              find what the last one depends on, and a workaround
      whydied log ci.log               explain a death from its CI log
    """
    assert isinstance(context.command, click.Group) and context.invoked_subcommand
    context.default_map = defaults_for(context.command, context, context.invoked_subcommand)


def main() -> None:
    for descriptor in (0, 1, 2):  # a closed one would be taken by the first file that we open
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    # Our start and exit are added to every run. Collecting while modules load, or at exit, finds nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(cli(prog_name="whydied"))
