"""Keeps an agent inside the folder that it was given."""

import os
from pathlib import Path

from shiponce.client import InvalidArgument


def inside(root: Path, path: str) -> Path:
    """Where `path` really leads from `root`, which must be resolved already.

    Links further down need no check: they are packed as links, and what they point to is never read.
    """
    try:
        place = Path(os.path.realpath(root / path))
    except ValueError:
        raise InvalidArgument("The path has a character that no file name can hold. Type it again.") from None
    if not place.is_relative_to(root):
        raise InvalidArgument(f"That path leads outside {root}. Name a folder or archive inside it.")
    return place
