"""Defaults for options, from [tool.whydied]."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from whydied.model import InputError


def defaults_for(group: click.Group, context: click.Context, name: str) -> dict[str, Any]:
    """A key applies to every command below its table that has such an option, and the innermost table wins."""
    path, table = find_table()
    command = group.get_command(context, name)
    if not table or command is None:
        return {}
    names = group.list_commands(context)
    try:
        # Loading a command takes time, so only as many are loaded as it takes to find each key.
        commands = chain([command], (group.get_command(context, other) for other in names))
        shared = _settings(table, "tool.whydied", names, commands)
        return {name: _defaults(command, table.get(name, {}), f"tool.whydied.{name}", [shared])}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings(
    table: dict[str, Any], title: str, subcommands: Collection[str], commands: Iterable[click.Command | None]
) -> dict[str, Any]:
    """The table's own keys. Each must be an option of one of `commands`, or it would be ignored."""
    values = {}
    for key, value in table.items():
        if key in subcommands:
            if not isinstance(value, dict):
                raise InputError(f"{title}.{key} must be a table of options.")
        elif isinstance(value, dict):
            choices = f" The tables within [{title}] are {', '.join(subcommands)}." if subcommands else ""
            raise InputError(f"[{title}.{key}] is not the table of a command.{choices}")
        else:
            values[key.replace("_", "-")] = value
    unknown = set(values)
    for command in commands:
        unknown -= dict(_options(command)).keys()
        if not unknown:
            return values
    words = title.split(".")[1:]
    raise InputError(f'[{title}] has no option {min(unknown)!r}. See "{" ".join(words)} --help".')


def _defaults(command: click.Command, table: dict[str, Any], title: str, outer: list[dict[str, Any]]) -> dict[str, Any]:
    subcommands = command.commands if isinstance(command, click.Group) else {}
    layers = [*outer, _settings(table, title, subcommands, [command])]
    if subcommands:
        return {
            name: _defaults(each, table.get(name, {}), f"{title}.{name}", layers) for name, each in subcommands.items()
        }
    return {
        str(option.name): _default(option, key, values[key])
        for values in layers
        for key, option in _options(command)
        if key in values
    }


def _default(option: click.Option, key: str, value: Any) -> Any:
    if option.is_bool_flag and not isinstance(value, bool):
        raise InputError(f"tool.whydied.{key} must be true or false.")
    if f"--{key}" in option.secondary_opts:
        value = not value
    if not isinstance(value, bool | list):
        value = str(value)  # as if it had been typed
    return [value] if option.multiple and not isinstance(value, list) else value


def _options(command: click.Command | None) -> Iterator[tuple[str, click.Option]]:
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        yield from _options(each)
    for option in command.params if command else ():
        if isinstance(option, click.Option):
            yield from ((flag.lstrip("-"), option) for flag in option.opts + option.secondary_opts)


def find_table() -> tuple[Path | None, dict[str, Any]]:
    try:
        here = Path.cwd()
        path = next(p for folder in (here, *here.parents) if (p := folder / "pyproject.toml").is_file())
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, StopIteration):
        return None, {}
    if "whydied" not in text:
        return None, {}
    import tomllib

    try:
        table = tomllib.loads(text).get("tool", {}).get("whydied", {})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not isinstance(table, dict):
        raise InputError(f"{path}: tool.whydied must be a table of options.")
    return path, table
