"""whydied completion"""

import click
from click.shell_completion import get_completion_class

from whydied.cli.help import Command, statuses


@click.command(cls=Command, statuses=statuses("The script was printed."))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a completion script for SHELL.

    \b
    Examples:
      eval "$(whydied completion bash)"
      whydied completion fish > ~/.config/fish/completions/whydied.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "whydied", "_WHYDIED_COMPLETE").source())
