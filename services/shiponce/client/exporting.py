"""Saves an export of an app's data. It is written under another name, checked, and only then given its own."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import grpc

from shiponce.client.errors import FileNotWritten, Unavailable, translate
from shiponce.client.retrying import Backoff
from shiponce.client.transport import Transport
from shiponce.v1.data_pb2 import ExportDataRequest

_READ_BYTES = 1 << 20


async def export_to_file(
    transport: Transport,
    request: ExportDataRequest,
    path: Path,
    overwrite: bool,
    on_progress: Callable[[int], object] | None,
) -> int:
    backoff = Backoff(transport.target.address, transport.target.retry_seconds)
    with _file_that_appears_when_complete(path, overwrite) as file:
        while True:
            try:
                size = await _download(transport, request, file, on_progress)
                # A proxy that closes the stream early can make it look as if it had ended well.
                if await transport.run_blocking(partial(_sync_and_check, file)):
                    return size
                error: Exception = Unavailable("The export ended before its archive did.")
            except grpc.RpcError as failed:
                error = translate(failed)
            await transport.sleep(backoff.pause_or_raise(error))


async def _download(
    transport: Transport, request: ExportDataRequest, file: IO[bytes], on_progress: Callable[[int], object] | None
) -> int:
    """Starts from the first byte, because each export is of another moment, and two cannot be joined."""
    file.seek(0)
    file.truncate()
    stream = transport.open_stream("ExportData", request, timeout=None)
    try:
        while (response := await transport.read(stream)) is not None:
            await transport.run_blocking(partial(file.write, response.chunk))
            if on_progress:
                on_progress(file.tell())
    finally:
        stream.cancel()
    return file.tell()


def _sync_and_check(file: IO[bytes]) -> bool:
    """Writes the file to the disk, and returns whether it is a whole gzip file with the right checksum."""
    file.flush()
    os.fsync(file.fileno())
    file.seek(0)
    unpacked_bytes = 0
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as archive:
            while block := archive.read(_READ_BYTES):
                unpacked_bytes += len(block)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False
    return unpacked_bytes > 0


@contextmanager
def _file_that_appears_when_complete(path: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    try:
        _require_free(path, overwrite)
        real_path = Path(os.path.realpath(path))
        descriptor, temporary = tempfile.mkstemp(prefix=".shiponce-export-", suffix=".part", dir=real_path.parent)
        try:
            with os.fdopen(descriptor, "w+b") as file:
                yield file
            _require_free(path, overwrite)  # Another program may have made the file during the export.
            Path(temporary).replace(real_path)
        finally:
            with suppress(FileNotFoundError):
                Path(temporary).unlink()
    except OSError as error:
        advice = "Check that its folder exists, can be written, and has room."
        raise FileNotWritten(f"Cannot write {path}: {error.strerror or error}. {advice}") from error


def _require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise FileNotWritten(f"{path} is a folder, a device or a pipe. Name a file, such as backup.tar.gz.")
    if path.exists() and not overwrite:
        raise FileNotWritten(f"{path} exists already, and was left as it is. Name another file, or ask to overwrite.")
