"""Stores a job's log in an append-only file. A cursor consists of the job's id and an offset in that file."""

import asyncio
import errno
import os
import re
from pathlib import Path

import structlog

from shiponce.orchestrator import messages
from shiponce.rpc.errors import invalid

_READ_BYTES = 64 * 1024  # This is more than the longest line, and well below gRPC's limit for a response.
_TAIL_BYTES = 4096


class LogWriter:
    """Appends to a job's log without fsync. That is quick enough for the event loop, and survives a process crash.

    The orchestrator and a worker may both append. Each batch of lines is one write, so they never mix within a line.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.has_lost_lines = False
        # Each append sets this event and replaces it with a new one, so a reader must take it before reading.
        self.grown = asyncio.Event()

    def append(self, lines: list[str]) -> None:
        if not lines:
            return
        data = "\n".join([*lines, ""]).encode()
        try:
            with self._path.open("ab", buffering=0) as file:
                if (written := file.write(data)) < len(data):
                    file.truncate(file.tell() - written + data.rfind(b"\n", 0, written) + 1)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:  # A full disk must not turn a release that is live into a failure.
            if not self.has_lost_lines:
                structlog.get_logger().error("cannot write a log", error=str(error))
            self.has_lost_lines = True
        self.wake_readers()

    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except OSError:
            return 0

    def tail(self) -> str:
        """Returns the last few kilobytes of the log."""
        return tail_of(self._path, _TAIL_BYTES)

    def wake_readers(self) -> None:
        self.grown.set()
        self.grown = asyncio.Event()


def drop_incomplete_line(path: Path) -> None:
    """Removes the incomplete last line that a crash may have left. Readers return only whole lines, so none saw it."""
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def tail_of(path: Path, max_bytes: int) -> str:
    """Returns the end of a log, or an empty string if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - max_bytes, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def size_of(path: Path) -> tuple[int, int]:
    """Returns how many bytes and how many lines a log has."""
    data = path.read_bytes() if path.exists() else b""
    return len(data), data.count(b"\n")


def check_cursor(cursor: bytes) -> None:
    if cursor and not re.fullmatch(rb"[0-9a-f]{16}:[0-9]{1,12}", cursor):
        raise invalid("cursor", messages.BAD_CURSOR)


class LogReader:
    """Reads a job's log in batches of whole lines, starting at a cursor."""

    def __init__(self, path: Path, cursor: bytes) -> None:
        # A release may be called with its build's cursor. A cursor from another job means "start at the beginning".
        job_id, _, offset = cursor.decode().partition(":")
        self._path = path
        self._offset = int(offset) if job_id == path.name else 0

    @property
    def cursor(self) -> bytes:
        return f"{self._path.name}:{self._offset}".encode()

    def is_within_first(self, byte_count: int) -> bool:
        """Whether all that has been read so far lies in the log's first `byte_count` bytes."""
        return self._offset <= byte_count

    def read(self) -> list[str]:
        """Returns the next whole lines, or an empty list if there are none yet."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(_READ_BYTES)
        except FileNotFoundError:
            return []
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole.decode(errors="replace").split("\n")[:-1]
