"""Works out the tree digest of an upload, in a process of its own.

Anyone who may publish chooses the archive. In a separate process, its memory and time can be limited, and reading it
does not compete with the event loop for Python's interpreter lock.
"""

import asyncio
import subprocess
import sys
from typing import IO

import structlog

from shiponce.publish import metrics
from shiponce.publish.settings import PublishSettings
from shiponce.sources import tree_digest

log = structlog.get_logger()

# Each process may use `tree_digest.MAX_MEMORY_BYTES`.
MAX_PROCESSES = 3


class TreeDigests:
    """Runs a limited number of those processes at once."""

    def __init__(self, settings: PublishSettings) -> None:
        limits = (str(settings.max_unpacked_bytes), str(settings.max_unpacked_entries))
        self._command = [sys.executable, "-P", "-X", "utf8", "-m", tree_digest.__name__, *limits]
        self._slots = asyncio.Semaphore(MAX_PROCESSES)

    async def of(self, archive: IO[bytes], archive_digest: str) -> str | None:
        """Returns None, and logs why, if the archive has none. It can still be published, and is compared by bytes.

        The process moves the file's position without Python's knowledge, so do not read the file afterwards.
        """
        try:
            async with asyncio.timeout(tree_digest.MAX_SECONDS), self._slots:
                status, output, errors = await self._run(archive)
            if status == 0:
                return output.strip()
            cause = errors.strip()[-500:] or f"The process ended with status {status}."
        except TimeoutError:
            cause = f"It was not read within {tree_digest.MAX_SECONDS} seconds."
        except OSError as error:
            cause = f"The process that reads it could not be started: {error}"
        log.warning("source has no tree digest", source=archive_digest, cause=cause)
        metrics.SOURCES_WITHOUT_TREE_DIGEST.inc()
        return None

    async def _run(self, archive: IO[bytes]) -> tuple[int, str, str]:
        archive.flush()
        pipe = subprocess.PIPE
        # Popen starts the process without copying this one's memory, which the event loop's own way would do.
        process = subprocess.Popen(self._command, stdin=archive, stdout=pipe, stderr=pipe, errors="replace")
        try:
            output, errors = await asyncio.to_thread(process.communicate)
        finally:
            process.kill()
        return process.returncode, output, errors
