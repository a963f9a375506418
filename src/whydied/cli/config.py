"""Defaults for options, from [tool.whydied]."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from whydied.cli.pyproject import find_table
from whydied.model import InputError


def defaults_for(group: click.Group, context: click.Context, name: str) -> dict[str, Any]:
    """A key applies to every command that has such an option. [tool.whydied.run] applies to `run` alone."""
    path, table = find_table()
    if not table:
        return {}
    names, command = group.list_commands(context), group.get_command(context, name)
    shared = {key: value for key, value in table.items() if key not in names}
    own = table.get(name, {})
    if not isinstance(own, dict):
        raise InputError(f"{path}: tool.whydied.{name} must be a table of options.")
    values = {key.replace("_", "-"): value for key, value in (shared | own).items()}
    unknown = values.keys() - dict(_options(command)).keys()
    for other in names:  # loading a command takes time, so only as many as it takes
        unknown = unknown and unknown - dict(_options(group.get_command(context, other))).keys()
    for key in sorted(unknown):
        raise InputError(f'{path}: [tool.whydied] has no option {key!r}. See "whydied {name} --help".')
    return {name: _defaults(command, values, path)}


def _defaults(command: click.Command | None, values: dict[str, Any], path: Path | None) -> dict[str, Any]:
    if isinstance(command, click.Group):
        return {name: _defaults(each, values, path) for name, each in command.commands.items()}
    defaults = {}
    for key, option in _options(command):
        if key in values:
            value = values[key]
            if option.is_bool_flag and not isinstance(value, bool):
                raise InputError(f"{path}: tool.whydied.{key} must be true or false.")
            if f"--{key}" in option.secondary_opts:
                value = not value
            if not isinstance(value, bool | list):
                value = str(value)  # as if it had been typed
            defaults[str(option.name)] = [value] if option.multiple and not isinstance(value, list) else value
    return defaults


def _options(command: click.Command | None) -> Iterator[tuple[str, click.Option]]:
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        yield from _options(each)
    for option in command.params if command else ():
        if isinstance(option, click.Option):
            yield from ((flag.lstrip("-"), option) for flag in option.opts + option.secondary_opts)
