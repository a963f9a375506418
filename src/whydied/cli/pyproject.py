"""Finds [tool.whydied] in the nearest pyproject.toml."""

from pathlib import Path
from typing import Any

from whydied.model import InputError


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
