"""Options and output that commands share."""

import sys
from pathlib import Path

import click

from whydied.model import InputError
from whydied.report.json import to_json

json_option = click.option(
    "--json",
    "json_path",
    metavar="PATH",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    help="Also write the result as JSON. With -, write only that, to stdout.",
)


def is_stdout(path: Path | None) -> bool:
    return str(path) == "-"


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
    if path is not None:
        save(path, to_json(document))
