"""The user's own folders. A container's user may have none."""

import os
from pathlib import Path


def home_folder() -> Path:
    """For a user without a home, a path in which nothing can be found or made."""
    try:
        return Path.home()
    except RuntimeError:
        return Path(os.devnull)


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or home_folder() / ".cache")
