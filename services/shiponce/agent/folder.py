"""Keeps an agent inside the folder that it was given."""

import os
from contextlib import suppress
from pathlib import Path

from shiponce.client import InvalidArgument


def inside(root: Path, path: str) -> Path:
    """Where `path` really leads from `root`, which must be resolved already.

    Links further down need no check: they are packed as links, and what they point to is never read.
    """
    with suppress(OSError, ValueError):
        # Unless it is strict, realpath gives up at a loop of links, and leaves the links after it unresolved.
        place = Path(os.path.realpath(root / path, strict=True))
        if place.is_relative_to(root):
            return place
    # One message for both, so that it says nothing of what exists outside.
    raise InvalidArgument(f"That path does not exist, or leads outside {root}. Name a folder or archive inside it.")
