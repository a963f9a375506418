"""Linker symbols to the names that programmers wrote."""

import re
from collections.abc import Callable

_CLONE = re.compile(r"(\.(cold|warm|org|isra|constprop|part|lto_priv|localalias|llvm|__uniq|\d+))+$|@.*")
_RUST = re.compile(r"_R[NICMXY]|_ZN.*17h[0-9a-f]{16}E$")
_TYPE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)(::)?<(?:->|[^<>])*+>|\[abi:\w+\]")
_INHERENT_IMPL = re.compile(r"^<([\w:]+)>")


def readable(symbol: str, demangle_cxx: Callable[[str], str] | None = None) -> str:
    """Without `demangle_cxx`, as for a log, whose text is not fit for a demangler in C, templates are left out."""
    symbol = _CLONE.sub("", symbol)
    if symbol.startswith("_Z") and demangle_cxx and not _RUST.match(symbol):
        return _without_parameters(demangle_cxx(symbol))
    return _path(symbol) if symbol.startswith("_Z") or _RUST.match(symbol) else symbol.removeprefix("__GI_")


def _path(symbol: str) -> str:
    import demangle  # slow to import, and most stacks do without it

    try:
        name = demangle.signature(symbol, language=("rust", "itanium")).qualified_name
    except demangle.DemanglingError:
        return symbol
    if symbol.startswith("_Z") and _RUST.match(symbol):  # it names type parameters, and no instance of them
        return name
    while (shorter := _TYPE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return _INHERENT_IMPL.sub(r"\1", name)


def _without_parameters(name: str) -> str:
    name = re.sub(r"\)( const| &+| volatile)+$|\[abi:\w+\]", lambda match: ")" if match[1] else "", name)
    if name.endswith(")") and not name.endswith("::operator()"):
        depth = 0
        for index in range(len(name) - 1, -1, -1):
            depth += {")": 1, "(": -1}.get(name[index], 0)
            if depth == 0:
                return name[:index]
    return name
