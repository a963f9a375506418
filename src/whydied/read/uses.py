"""Which modules each function of a test file uses. It goes by patterns, since parsing a large suite takes seconds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whydied.model.run import Use

_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(?:\(([^)]{0,5000})\)|([\w., ]+))", re.MULTILINE)
_IMPORT_OR_SKIP = re.compile(r"^[ \t]*(\w+) *= *(?:pytest\.)?importorskip\(\s*[\"']([\w.]+)", re.MULTILINE)
_HEADER = re.compile(r"^(?:([ \t]*+)(?:(?:(?:async +)?def|class) +(\w+)|@)|(\w+) *[:=])", re.MULTILINE)
_ARGUMENTS = re.compile(r"\s*(?:async +)?def +\w+\(([^)]{0,5000})\)")
_ARGUMENT = re.compile(r"(?:^|,)\s*(?!self\b|cls\b)(\w+)")
_COMMENT = re.compile(r"(?:^|[ \t])#.*", re.MULTILINE)
_WORD = re.compile(r"\w+")
_SET_UP = frozenset({"setUp", "setUpClass", "setup_method", "setup_class"})


class Definition(NamedTuple):
    """A function, a class or a variable. Those of one name in one file are taken for one."""

    modules: set[str]
    """Those that its own text names."""
    words: set[str]
    arguments: set[str]


def read_definitions(source: str) -> dict[str, Definition]:
    source = _COMMENT.sub("", source)
    imported = dict(imports_in(source))
    found: dict[str, Definition] = defaultdict(lambda: Definition(set(), set(), set()))
    for name, text in _blocks(source):
        words, signature = set(_WORD.findall(text)), _ARGUMENTS.match(text)
        found[name].words.update(words)
        found[name].modules.update(imported[word] for word in words if word in imported)
        found[name].arguments.update(_ARGUMENT.findall(signature[1]) if signature else ())
    return dict(found)


def use_of(function: str, files: Sequence[dict[str, Definition]]) -> Use:
    """`files` are the test's own, and then each conftest.py above it. Those lend their fixtures and nothing else."""
    modules: set[str] = set()
    arguments: set[str] = set()
    pending = [(name, 0) for name in (function, *_SET_UP) if name in files[0]]
    seen = set(pending)
    while pending:
        name, number = pending.pop()
        definition = files[number][name]
        modules |= definition.modules
        arguments |= definition.arguments
        named = {(word, number) for word in definition.words if word in files[number]}
        named |= {(word, at) for word in definition.arguments for at, file in enumerate(files) if word in file}
        pending += named - seen
        seen |= named
    return Use(function, tuple(sorted(modules)), tuple(sorted(arguments)))


def imports_in(source: str) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the first two parts of its module, which tell the package."""
    for package, enclosed, plain in _IMPORT.findall(source):
        for words in filter(None, map(str.split, (enclosed or plain).split(","))):
            module = f"{package}.{words[0]}" if package else words[0]
            yield words[-1].partition(".")[0], ".".join(module.split(".")[:2])
    yield from _IMPORT_OR_SKIP.findall(source)


def _blocks(source: str) -> Iterator[tuple[str, str]]:
    """Each name with its text, which lasts until the next definition or decorator that is no deeper."""
    unclosed: list[tuple[int, str | None, int]] = []
    for header in _HEADER.finditer(f"{source}\n@"):
        depth = len(header[1] or "")
        while unclosed and unclosed[-1][0] >= depth:
            _, name, start = unclosed.pop()
            if name:
                yield name, source[start : header.start()]
        unclosed.append((depth, header[2] or header[3], header.start()))
