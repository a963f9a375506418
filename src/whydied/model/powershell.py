"""Command lines for PowerShell, which is where a Windows user pastes them."""

import re
from collections.abc import Callable, Iterable, Mapping

_BARE = re.compile(r"(?:--[\w-]|[^\W\d]|\.{0,2}[\\/])[\w.:/\\=+-]*|-[\w=-]*|[1-9]\d*|0")
"""It would split `-k.x` at the dot, and may read `1e3` or `2kb` as a number."""
_QUOTES = "'\u2018\u2019\u201a\u201b"
"""It takes the curly ones for straight ones."""
_QUOTED = re.compile(f"'((?:[^{_QUOTES}]|[{_QUOTES}]{{2}})*)'")


def quote(word: str) -> str:
    return word if _BARE.fullmatch(word) else _string(word)


def join(words: Iterable[str]) -> str:
    line = " ".join(map(quote, words))
    return f"& {line}" if line.startswith("'") else line  # alone, a string would be printed and not run


def in_setting(line: str, variables: Mapping[str, str | None], directory: str | None) -> str:
    """PowerShell has no subshell, so the line itself puts back what it changed."""
    if variables:
        names = [f"$env:{name}" if name.isidentifier() else f"${{env:{name}}}" for name in variables]
        values = ["$null" if value is None else _string(value) for value in variables.values()]
        changes = "; ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        line = f"$was = {', '.join(names)}; {changes}; {line}; {', '.join(names)} = $was"
    return f"Push-Location -LiteralPath {_string(directory)}; {line}; Pop-Location" if directory else line


def with_variables(line: str, placeholder: str, name_of: Callable[[re.Match[str]], str]) -> str:
    """Each placeholder becomes a variable, which only double quotes expand."""

    def spell(quoted: re.Match[str]) -> str:
        if not re.search(placeholder, quoted[1]):
            return quoted[0]
        return re.sub(placeholder, variable, _double_quoted(quoted[1]))

    def variable(found: re.Match[str]) -> str:
        return f"${{env:{name_of(found)}}}"

    return re.sub(placeholder, variable, _QUOTED.sub(spell, line))


def with_escapes(line: str, unprintable: str) -> str:
    """Each such character becomes an escape, which only double quotes read."""

    def spell(quoted: re.Match[str]) -> str:
        is_needed = quoted[1] is not None and re.search(unprintable, quoted[1])
        return _double_quoted(quoted[1]) if is_needed else quoted[0]

    def escape(found: re.Match[str]) -> str:
        return {"\n": "`n", "\t": "`t"}.get(found[0], f"$([char]{ord(found[0])})")

    return re.sub(unprintable, escape, re.sub(f'"(?:`.|[^"`])*"|{_QUOTED.pattern}', spell, line))


def _double_quoted(inside: str) -> str:
    """The same string as `inside` makes between single quotes."""
    text = re.sub('[`"$\u201c\u201d\u201e]', r"`\g<0>", re.sub(f"([{_QUOTES}]){{2}}", r"\1", inside))
    return f'"{text}"'


def _string(text: str) -> str:
    doubled = re.sub(f"[{_QUOTES}]", r"\g<0>\g<0>", text)
    return f"'{doubled}'"
