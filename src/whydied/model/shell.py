"""Lines for this machine's shell, made fit to paste even where secrets in them are masked."""

import os
import re
import shlex
from collections.abc import Iterable

from whydied.model import powershell

IS_POWERSHELL = os.name == "nt"
PLACEHOLDER = r"<(secret|password)(?::(\w+)(?::(\w+))?)?>"
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\"}


def join(words: Iterable[str]) -> str:
    return powershell.join(words) if IS_POWERSHELL else shlex.join(words)


def on_one_line(line: str) -> str:
    """For showing. A quoted line break or other control character becomes an escape that the shell reads back.

    JSON keeps the characters themselves, since the `sh` that a program would give it to may not know `$'...'`.
    """
    if IS_POWERSHELL:
        return powershell.with_escapes(line, _UNPRINTABLE)

    def escape(match: re.Match[str]) -> str:
        return _ESCAPES.get(match[0]) or "".join(f"\\{byte:03o}" for byte in match[0].encode())

    def spell(quoted: re.Match[str]) -> str:
        if quoted[0][0] != "'" or not re.search(_UNPRINTABLE, quoted[0]):
            return quoted[0]
        return "$" + re.sub(rf"\\|{_UNPRINTABLE}", escape, quoted[0])

    return re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", spell, line, flags=re.DOTALL)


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
