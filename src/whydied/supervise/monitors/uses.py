"""After a crash, records what the tests before it use. A bundle is read where their files are not."""

import time
from collections import defaultdict
from functools import cache
from pathlib import Path

from whydied.diagnose.leaks.growth import module_of
from whydied.model.run import Ending, Uses
from whydied.model.signals import CRASHES
from whydied.read.node_ids import bare_name
from whydied.read.uses import Definition, read_definitions, use_of
from whydied.store.run import Recorder

_PATIENCE = 2.0
"""Seconds. The files that ran last are read first."""
_LARGEST = 4 << 20


def record_uses(recorder: Recorder) -> None:
    evidence, deadline = recorder.evidence, time.monotonic() + _PATIENCE
    crashed = {ending.pid for ending in evidence.all(Ending) if ending.signal in CRASHES}
    functions: dict[tuple[Path, str], set[str]] = defaultdict(set)
    for journal in evidence.journals:
        if journal.pid in crashed and len(journal.tests) > 1:
            root = Path(journal.invocation.root or ".")
            for test in reversed(journal.tests):
                functions[root, module_of(test.id)].add(bare_name(test.id))
    definitions = cache(_definitions)
    for (root, file), names in functions.items():
        if time.monotonic() > deadline:
            break
        path = Path(file if file.endswith(".py") else f"{file.replace('.', '/')}.py")  # unittest names a module
        files = [definitions(root / each) for each in (path, *(folder / "conftest.py" for folder in path.parents))]
        if uses := tuple(use_of(name, files) for name in sorted(names) if name in files[0]):
            recorder.add(Uses(time=time.time(), file=file, tests=uses))


def _definitions(path: Path) -> dict[str, Definition]:
    try:
        is_source = path.is_file() and path.stat().st_size < _LARGEST
        return read_definitions(path.read_text(encoding="utf-8-sig", errors="replace")) if is_source else {}
    except (OSError, ValueError):
        return {}
