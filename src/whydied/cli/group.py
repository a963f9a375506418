"""The commands: one thin module each, imported only when it is asked for."""

import importlib
from typing import Any

import click

from whydied.cli.config import defaults_for
from whydied.cli.output import complain
from whydied.probe.protocol import REFUSED
from whydied.version import __version__

COMMANDS = (
    *("run", "investigate", "show", "list", "pack", "log", "history", "diff"),
    *("repro", "bisect", "verify", "shrink", "debug", "doctor", "schema", "completion"),
)


class _Commands(click.Group):
    """Loads a command only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"whydied.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if ctx.invoked_subcommand == "run":
                error.exit_code = REFUSED  # type: ignore[misc]
            raise
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            complain(error)
            ctx.exit(REFUSED if ctx.invoked_subcommand == "run" else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="whydied")
@click.pass_context
def cli(context: click.Context) -> None:
    """Find out why a test process died.

    \b
    Examples:
      whydied run -- pytest -n auto    explain every death in a run
      whydied investigate              name the bug behind the last one, and verify a fix
      whydied log ci.log               explain a death from its CI log
    """
    assert isinstance(context.command, click.Group) and context.invoked_subcommand
    context.default_map = defaults_for(context.command, context, context.invoked_subcommand)
