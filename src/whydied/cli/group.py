"""The commands: one thin module each, imported only when it is asked for."""

import importlib
from typing import Any

import click

from whydied.cli.config import defaults_for
from whydied.cli.help import write_sections
from whydied.cli.output import complain
from whydied.probe.protocol import REFUSED
from whydied.version import __version__

_SECTIONS = {
    "Main commands": ("run", "investigate", "show", "shrink", "log"),
    "One experiment at a time": ("repro", "bisect", "verify"),
    "Stored runs": ("list", "pack", "history", "diff", "debug"),
    "Setting up": ("doctor", "completion", "schema"),
}
COMMANDS = tuple(name for names in _SECTIONS.values() for name in names)


class _Commands(click.Group):
    """Loads a command only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"whydied.cli.{cmd_name}").command
        return command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def row(name: str) -> tuple[str, str]:
            command = self.get_command(ctx, name)
            return name, command.get_short_help_str(limit=80) if command else ""

        sections = {heading: list(map(row, names)) for heading, names in _SECTIONS.items()}
        options = [record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))]
        write_sections(formatter, {**sections, "Options": options})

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


@click.group(
    cls=_Commands,
    epilog='"whydied COMMAND --help" has its options and exit statuses.',
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="whydied")
@click.pass_context
def cli(context: click.Context) -> None:
    """Find out why a test process died.

    \b
    Examples:
      whydied run -- pytest -n auto    explain every death in a run
      whydied investigate              name the bug behind the last one
      whydied log ci.log               explain a death from its CI log
    """
    assert isinstance(context.command, click.Group) and context.invoked_subcommand
    context.default_map = defaults_for(context.command, context, context.invoked_subcommand)
