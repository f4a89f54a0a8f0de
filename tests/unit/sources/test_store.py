import hashlib
import io
import subprocess
import sys

import pytest

from shiponce.sources.store import SourceStore, StoreError

DIGEST = f"sha256:{hashlib.sha256(b'archive').hexdigest()}"
# On one processor, about one such process in four aborts if the fetch is the async one.
FETCH_AND_EXIT = """
import os, sys
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
from shiponce.sources.store import SourceStore
SourceStore(sys.argv[1]).fetch_blocking(sys.argv[2], sys.stdout.buffer)
"""


async def test_a_process_can_exit_right_after_a_blocking_fetch(tmp_path):
    await SourceStore(tmp_path.as_uri()).put(DIGEST, io.BytesIO(b"archive"))
    for _ in range(15):
        assert subprocess.check_output([sys.executable, "-c", FETCH_AND_EXIT, tmp_path.as_uri(), DIGEST]) == b"archive"


async def test_a_missing_or_damaged_source_is_refused(tmp_path):
    store = SourceStore(tmp_path.as_uri())
    for cause in ("not in the store", "damaged"):
        with pytest.raises(StoreError, match=cause):
            await store.fetch(DIGEST, io.BytesIO())
        with pytest.raises(StoreError, match=cause):
            store.fetch_blocking(DIGEST, io.BytesIO())
        await store.put(DIGEST, io.BytesIO(b"something else"))
