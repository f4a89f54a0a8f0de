"""A job's lines, in a file that only grows. A cursor is the job's id and an offset in that file."""

import asyncio
import os
import re
from pathlib import Path

import structlog

from shiponce.rpc.errors import invalid

_READ_BYTES = 64 * 1024  # More than any line, and far less than a response may hold.


class LogWriter:
    """Writes go to the page cache, which is quick, and outlives this process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.grown = asyncio.Event()  # Set once and replaced, so take it before you read.

    def append(self, lines: list[str]) -> None:
        if not lines:
            return
        try:
            with self._path.open("ab") as file:
                file.write("\n".join([*lines, ""]).encode())
        except OSError as error:  # A full disk must not turn a release that is live into a failure.
            structlog.get_logger().error("cannot write a log", error=str(error))
        self.wake_readers()

    def wake_readers(self) -> None:
        self.grown.set()
        self.grown = asyncio.Event()


def drop_torn_line(path: Path) -> None:
    """A crash may leave half a line. No reader has seen it."""
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def check_cursor(cursor: bytes) -> None:
    if cursor and not re.fullmatch(rb"[0-9a-f]{16}:[0-9]{1,12}", cursor):
        raise invalid("cursor", "must be empty, or one that an earlier response had.")


class LogReader:
    def __init__(self, path: Path, cursor: bytes) -> None:
        """Another job's cursor, such as the build's in a release, means that none of this log has been seen."""
        job_id, _, offset = cursor.decode().partition(":")
        self._path = path
        self._offset = int(offset) if job_id == path.name else 0

    @property
    def cursor(self) -> bytes:
        return f"{self._path.name}:{self._offset}".encode()

    def read(self) -> list[str]:
        """The next whole lines, if there are any."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(_READ_BYTES)
        except FileNotFoundError:
            return []
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole.decode(errors="replace").split("\n")[:-1]
