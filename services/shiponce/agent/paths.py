"""Keeps an agent inside the folder that it was given."""

import os
from contextlib import suppress
from pathlib import Path

from shiponce.client import InvalidArgument


def resolve_inside(root: Path, path: str) -> Path:
    """Resolves `path` against `root`, and refuses it if it leads outside. `root` must already be resolved.

    Links within the returned folder need no check: they are packed as links, and their targets are never read.
    """
    with suppress(OSError, ValueError):
        # Without `strict`, realpath stops at a loop of links and leaves the links after it unresolved.
        real_path = Path(os.path.realpath(root / path, strict=True))
        if real_path.is_relative_to(root):
            return real_path
    # Both cases get the same message, so that the agent cannot learn which paths exist outside the root.
    raise InvalidArgument(f"That path does not exist, or leads outside {root}. Name a folder or archive inside it.")
