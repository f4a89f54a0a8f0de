"""Deletes whatever a build leaves. It does blocking I/O."""

import shutil
import subprocess
from pathlib import Path


def delete(path: Path) -> None:
    """Deletes a file, a link or a whole folder, if it exists."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A build may leave read-only folders, or nest folders more deeply than Python can recurse.
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True)
        subprocess.run(["rm", "-rf", path], capture_output=True)
