"""Linker symbols to the names that programmers wrote."""

import re

from whydied.stacks.libdw import demangle_cxx

_CLONE = re.compile(r"(\.(cold|isra|constprop|part|lto_priv|localalias|llvm|__uniq|\d+))+$|@.*")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPES = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ","}
_RUST_V0_TOKEN = re.compile(r"[sB][0-9A-Za-z]*?_|([1-9]\d*)_?|.")


def readable(symbol: str) -> str:
    symbol = _CLONE.sub("", symbol)
    if re.match(r"_R[NICMXY]", symbol):
        return _rust_v0(symbol)
    if not symbol.startswith("_Z"):
        return symbol.removeprefix("__GI_")
    name = demangle_cxx(symbol)
    return _rust_legacy(name) if _RUST_HASH.search(name) else _without_parameters(name)


def _without_parameters(name: str) -> str:
    name = re.sub(r"\)( const| &+| volatile)+$|\[abi:\w+\]", lambda match: ")" if match[1] else "", name)
    if name.endswith(")"):
        depth = 0
        for index in range(len(name) - 1, -1, -1):
            depth += {")": 1, "(": -1}.get(name[index], 0)
            if depth == 0:
                return name[:index]
    return name


def _rust_legacy(name: str) -> str:
    name = _RUST_HASH.sub("", name).replace("..", "::").replace("_$", "$")
    name = re.sub(r"\$u([0-9a-f]{2})\$", lambda match: chr(int(match[1], 16)), name)
    return re.sub(r"\$(\w{1,2})\$", lambda match: _RUST_ESCAPES.get(match[1], match[0]), name)


def _rust_v0(symbol: str) -> str:
    """The identifiers in order: the path of the function, followed by those of its type arguments."""
    names: list[str] = []
    position = 2
    while token := _RUST_V0_TOKEN.match(symbol, position):
        length = int(token[1] or 0)
        position = token.end() + length
        name = symbol[token.end() : position]
        if name and name not in names:
            names.append(name)
    return "::".join(names) or symbol
