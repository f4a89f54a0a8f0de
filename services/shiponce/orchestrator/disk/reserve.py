"""A preallocated file that holds the apps' records while the disk is too full to replace them.

The file is only ever overwritten in place, which needs no new block, inode or quota. Deleting a spare file to make room
would not do, because the program that filled the disk may take that room at once.

It has two halves. A change writes all of the records to the half that does not hold the newest copy, so a crash during
the write leaves that copy whole. A record that is in the reserve is newer than its own file.
"""

import errno
import json
import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.disk import files

RESERVE_BYTES = 8 << 20
_HALF_BYTES = RESERVE_BYTES // 2
# A backup program may turn a run of zeros into a hole, which has no blocks. So the file is filled with another byte.
_FILLER = b"\xff"


class Reserve:
    """The reserve of one `apps` folder. Each record's name is that of its app's folder.

    The constructor and the methods that change the reserve block.
    """

    def __init__(self, root: Path) -> None:
        self._path = root / "reserve"
        self._changing = threading.Lock()
        self._number = 0  # The number of the newest copy, which rises with each change.
        self.records: dict[str, str] = {}  # Replaced whole on each change, so any thread may read it.
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for _ in range(2):
                if (copy := _decode(file.read(_HALF_BYTES))) and copy[0] > self._number:
                    self._number, self.records = copy

    def is_allocated(self) -> bool:
        return self._path.exists()

    def allocate(self) -> None:
        """Creates the file if it does not exist. Raises OSError if there is no room for it."""
        if not self.is_allocated():
            files.write_durably(self._path, _FILLER * RESERVE_BYTES)

    def put(self, name: str, record: str) -> None:
        """Returns once the record is on disk. Raises OSError if the reserve is full too, or does not exist."""
        with self._changing:
            if self.records.get(name) != record:
                self._write({**self.records, name: record})

    def discard(self, name: str) -> None:
        """Call it once the record's own file is up to date."""
        if name in self.records:
            with self._changing:
                self._write({other: record for other, record in self.records.items() if other != name})

    def erase_old_copies(self) -> None:
        """Overwrites both halves in full, so that the file holds nothing but the current records."""
        with self._changing:
            if self._number and self.is_allocated():
                for _ in range(2):
                    self._write(self.records, fill_half=True)

    def _write(self, records: dict[str, str], fill_half: bool = False) -> None:
        number = self._number + 1
        data = zlib.compress(json.dumps([number, records]).encode(), level=1)
        if len(data) > _HALF_BYTES or not self.is_allocated():
            raise OSError(errno.ENOSPC, "The disk is full, and the reserve for records has no room", str(self._path))
        with self._path.open("r+b") as file:
            file.seek(number % 2 * _HALF_BYTES)
            file.write(data.ljust(_HALF_BYTES, _FILLER) if fill_half else data)
            file.flush()
            os.fsync(file.fileno())
        self._number, self.records = number, records


def _decode(half: bytes) -> tuple[int, dict[str, str]] | None:
    """Returns None for a half that was never written, or whose write was interrupted.

    A zlib stream marks its own end and has a checksum, so whatever follows it in the half is ignored.
    """
    try:
        number, records = json.loads(zlib.decompress(half))
    except zlib.error:
        return None
    return number, records
