"""The folder, outside the repository, that keeps what is slow to make and the files of the running cluster."""

import hashlib
import os
import shutil
from pathlib import Path

CACHE = Path(os.environ.get("TEST_CLUSTER_CACHE", "/var/cache/shiponce-test-cluster"))
RUNNING = CACHE / "running"


def cached(name, inputs, make):
    """Returns a folder that `make(folder)` has filled. It is made again if any of the `inputs`, as bytes, changed."""
    folder, key = CACHE / name, hashlib.sha256(b"\0".join(inputs)).hexdigest()
    if not (folder / key).exists():
        print(f"Making {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / key).touch()
    return folder
