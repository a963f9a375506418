"""Files and errors, as every command writes them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from whydied.model import InputError
from whydied.report.json import to_json
from whydied.report.text import printable
from whydied.store.masking import masked

STDOUT = Path("-")
BRIEF = "whydied.brief"
"""The key under which the context remembers `--brief`."""


def is_stdout(path: Path | None) -> bool:
    return path == STDOUT


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Meanwhile, what we and our children write to stdout goes to stderr."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def save(path: Path, content: bytes) -> None:
    if is_stdout(path):
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def save_json(path: Path | None, document: object) -> None:
    if path is None:
        return
    document = masked(document)  # before any text is cut, since half a secret would not be recognised
    if click.get_current_context().meta.get(BRIEF):
        from whydied.report.brief import brief

        document = brief(document)
    save(path, to_json(document))


def complain(error: Exception) -> None:
    text = str(error)
    if not isinstance(error, InputError):
        if os.environ.get("WHYDIED_DEBUG"):
            raise error
        text = f"internal error: {error!r}. WHYDIED_DEBUG=1 shows where."
    print(f"whydied: {printable(masked(text))}", file=sys.stderr, flush=True)
