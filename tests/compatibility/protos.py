"""Compares two versions of the protos with `buf breaking`, by the rules in buf.yaml."""

import subprocess
import sysconfig
from pathlib import Path

BUF = Path(sysconfig.get_path("scripts")) / "buf"
# buf's exit status when it made the comparison and has findings. Any other failure means that it compared nothing.
FOUND_PROBLEMS = 100


def breaking_changes(release, today):
    """One line for each breaking change. Both arguments are folders that are laid out as the repository is."""
    buf = subprocess.run([BUF, "breaking", "--against", release], cwd=today, capture_output=True, text=True)
    if buf.returncode == 0:
        return []
    if buf.returncode == FOUND_PROBLEMS:
        return (buf.stdout + buf.stderr).splitlines()
    raise RuntimeError(f"buf could not compare the protos: {buf.stderr}")
