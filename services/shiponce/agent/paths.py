"""Keeps an agent inside the folder that it was given."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from shiponce.client import FileNotWritten, InvalidArgument

EXPORTS_FOLDER = ".shiponce-exports"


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


def new_export_file(root: Path) -> Path:
    """Returns a new name in a folder that git and a publish both leave out, because an export has users' data."""
    try:
        (root / EXPORTS_FOLDER).mkdir(mode=0o700, exist_ok=True)
        folder = resolve_inside(root, EXPORTS_FOLDER)
        (folder / ".gitignore").unlink(missing_ok=True)  # If it were a link, writing would change the link's target.
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise FileNotWritten(f"Cannot write in {root / EXPORTS_FOLDER}: {error.strerror}. Tell the user.") from error
    return folder / f"data-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.tar.gz"
