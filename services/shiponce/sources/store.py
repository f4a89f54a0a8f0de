"""The content-addressed store through which sources reach the orchestrator: a folder or S3."""

import contextlib
import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from shiponce.problems import SetupError
from shiponce.sources import s3

_PART_BYTES = 8 << 20


class StoreError(Exception):
    """The store failed, or does not have the source. This is never the fault of the app."""


class SourceStore:
    """Keeps each uploaded archive under its SHA-256 digest. Publish writes to it, and the orchestrator reads."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._store: LocalStore | S3Store
        try:
            if parts.scheme == "file" and parts.netloc in ("", "localhost"):
                folder = Path(unquote(parts.path))
                folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.mkdir(mode=0o700, exist_ok=True)
                self._store = LocalStore(folder)
            elif parts.scheme == "s3":
                self._store = s3.open_bucket(url)
            else:
                raise SetupError("SHIPONCE_SOURCE_STORE must be file:///an/absolute/folder or s3://bucket/prefix.")
        except (OSError, BaseError) as error:
            raise SetupError(f"Cannot open the source store: {error}. Correct SHIPONCE_SOURCE_STORE.") from error

    async def put(self, digest: str, archive: IO[bytes]) -> None:
        """Stores the archive. The caller has computed `digest` from its bytes."""
        with _as_store_error():
            await self._store.put_async(_object_key(digest), archive, chunk_size=_PART_BYTES, max_concurrency=2)

    async def fetch(self, digest: str, into: IO[bytes]) -> None:
        """Writes the archive to a file, and checks it against its digest."""
        with _checked_writer(digest, into) as write:
            async for chunk in (await self._store.get_async(_object_key(digest))).stream(min_chunk_size=1 << 20):
                write(chunk)

    def fetch_blocking(self, digest: str, into: IO[bytes]) -> None:
        """As `fetch`, for a process that exits soon afterwards.

        obstore's threads can abort a process that exits right after an async call.
        """
        with _checked_writer(digest, into) as write:
            for chunk in self._store.get(_object_key(digest)).stream(min_chunk_size=1 << 20):
                write(chunk)

    async def delete(self, digest: str) -> None:
        """Removes the archive. It is no error if the store does not have it."""
        with _as_store_error(), contextlib.suppress(FileNotFoundError):
            await self._store.delete_async(_object_key(digest))


def _object_key(digest: str) -> str:
    return digest.replace(":", "/")


@contextlib.contextmanager
def _checked_writer(digest: str, into: IO[bytes]) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that writes to `into`. When the block ends, what was written must match the digest."""
    checksum = hashlib.sha256()

    def write(chunk: bytes) -> None:
        checksum.update(chunk)
        into.write(chunk)

    with _as_store_error():
        yield write
    if digest != f"sha256:{checksum.hexdigest()}":
        raise StoreError(f"the stored source {digest} is damaged; upload it again")


@contextlib.contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise StoreError("the source is not in the store; do both services have the same SOURCE_STORE?") from error
    except (OSError, BaseError) as error:
        # obstore's message is one line, and then a dump of its causes. Only the dump tells of a bad certificate.
        summary, _, causes = str(error).partition("\n")
        # obstore's errors have no errno, so the one for a full disk is recovered from the text.
        if isinstance(error, BaseError) and f"(os error {errno.ENOSPC})" in summary:
            raise StoreError(summary) from OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if "InvalidCertificate" in causes:
            summary += ": the server's certificate is not accepted. If a private authority signed it, set AWS_CA_BUNDLE"
        raise StoreError(summary) from error
