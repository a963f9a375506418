"""Lines for this machine's shell, made fit to paste even where secrets in them are masked."""

import os
import re
import shlex
from collections.abc import Iterable

from whydied.model import powershell

IS_POWERSHELL = os.name == "nt"
PLACEHOLDER = r"<(secret|password)(?::(\w+)(?::(\w+))?)?>"


def join(words: Iterable[str]) -> str:
    return powershell.join(words) if IS_POWERSHELL else shlex.join(words)


def runnable(line: str) -> str:
    """A shell line with a variable for each placeholder. The shell stops at one that is not set, and names it."""
    if IS_POWERSHELL:
        return powershell.with_variables(line, PLACEHOLDER, variable_for)
    quote = ""

    def spell(match: re.Match[str]) -> str:
        nonlocal quote
        if match[1]:
            name = variable_for(match)
            reference = f"${name}" if name in os.environ and quote != '"' else f"${{{name}:?}}"
            return reference if quote == '"' else f'{quote}"{reference}"{quote}'
        if match[0] >= "\udc80":  # bytes that are not UTF-8, which no terminal would paste back
            reference = "$(printf '{}')".format("".join(f"\\{byte:o}" for byte in os.fsencode(match[0])))
            return reference if quote == '"' else f'{quote}"{reference}"{quote}'
        if match[0][-1] == quote and (quote == "'" or len(match[0]) == 1):
            quote = ""
        elif not quote and len(match[0]) == 1:
            quote = match[0]
        return match[0]

    spelt = re.sub(rf"""{PLACEHOLDER}|\\?['"]|\\\\|[\udc80-\udcff]+""", spell, line)
    return line if spelt == line else re.sub(r"""(?<!\S)''(?="\$)|(?<=[\w}]")''(?!\S)""", "", spelt)


def variable_for(placeholder: re.Match[str]) -> str:
    kind, name, spelling = placeholder.groups()
    # The shell's own escape is undone by the quotes around the variable.
    parts = [name or "SECRET", kind == "password" and kind.upper(), spelling != "shell" and (spelling or "").upper()]
    return "_".join(part for part in parts if part)
