"""Resolves symbolic links in an app's files, so that a link cannot expose a file from outside the app."""

import os
from pathlib import Path


def real_path(path: Path) -> Path | None:
    """Returns the path with every link resolved, or None if it does not exist or cannot be resolved."""
    try:
        # Without strict=True, realpath stops at a loop or a long path, and leaves later links unresolved.
        return Path(os.path.realpath(path, strict=True))
    except (OSError, ValueError, RecursionError):
        return None


def is_file_within(root: Path, name: str) -> bool:
    path = real_path(root / name)
    return bool(path and path.is_relative_to(root.resolve()) and path.is_file())
