"""Keeps the hashed files of an app's earlier releases, for the tabs that were opened before a republish.

Such a tab still runs the old release, and may ask for a script such as assets/page-D4fj2Kq1.js that the new one lacks.

kept/<slug> in the gateway's folder is laid out like a site. For a static site, the gateway looks there first. For a
server, it looks there only after the server has answered 404. Each file is a copy, so its modification time says when
its release was replaced.
"""

import asyncio
import filecmp
import os
import shutil
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import structlog

from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.local.web_files import public_folder
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.sites import hashed, markers
from shiponce.orchestrator.threads import in_thread

log = structlog.get_logger()

_LONGEST_PAUSE_SECONDS = 600


class KeptFiles:
    """The kept files of all apps. A release never fails because of them. The plain methods do blocking I/O."""

    def __init__(self, routes: Routes, settings: OrchestratorSettings) -> None:
        self._routes, self._folder = routes, routes.kept
        self._seconds, self._max_bytes = settings.keep_hashed_files_seconds, settings.max_kept_hashed_bytes
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def before_switch(self, job: Job) -> str:
        """Copies the hashed files that the live release has and the job's lacks. Returns a note for the log, if any."""
        is_live_here = job.live_artifact and self._routes.owner(job.slug) == job.project_id
        # The files of a suspended release may be the reason for its suspension, so they do not come back with another.
        if job.no_cache or not (self._seconds and is_live_here) or self._routes.is_suspended(job.slug):
            return ""
        outgoing, incoming = public_folder(job.folder.with_name(job.live_artifact)), public_folder(job.folder)
        try:
            with self._locks[job.slug]:
                all_fit = self._copy(outgoing, incoming, self._folder / job.slug)
            if all_fit:
                return ""
            reason = f"they are larger than {self._max_bytes:,} bytes"
        except OSError as error:
            reason = error.strerror or "they could not be copied"
        return f"Not all of the old release's hashed files are kept ({reason}). Open tabs may have to be reloaded."

    def after_switch(self, job: Job) -> None:
        """Deletes each kept file that would hide a different file of the same name in the job's release.

        After a publish without the cache, it deletes all of them.
        """
        if job.no_cache:
            self._drop(job)
        kept, live = self._folder / job.slug, public_folder(job.folder)
        try:
            with self._locks[job.slug]:
                for path in list(markers.regular_files(kept)):
                    if os.path.lexists(live / path) and not filecmp.cmp(kept / path, live / path, shallow=False):
                        _delete(kept, path)
        except OSError:
            log.exception("cannot compare an app's kept files with its release", slug=job.slug)
            self._drop(job)

    def _drop(self, job: Job) -> None:
        """Deletes all the kept files of an app that still has its slug. Once it has not, `Routes.drop` deletes them."""
        with self._locks[job.slug], suppress(OSError):
            if self._routes.owner(job.slug) == job.project_id:
                files.delete(self._folder / job.slug)

    async def keep_deleting_expired(self) -> None:
        """Deletes expired files at intervals, until it is cancelled. Run it as a background task."""
        while True:
            for slug in await in_thread(files.names_in, self._folder):
                await in_thread(self._delete_expired, slug)
            await asyncio.sleep(min(max(self._seconds / 4, 1), _LONGEST_PAUSE_SECONDS))

    def _copy(self, outgoing: Path, incoming: Path, kept: Path) -> bool:
        """Copies the hashed files that only `outgoing` has, smallest first. Returns whether all fit the size limit."""
        paths = [path for path in markers.regular_files(outgoing) if not os.path.lexists(incoming / path)]
        sizes = {path: (outgoing / path).stat().st_size for path in filter(hashed.may_be_hashed, paths)}
        room = self._max_bytes
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[path]
            if room < 0:
                break
            (kept / path).parent.mkdir(parents=True, exist_ok=True)
            # The copy is renamed into place, so that the gateway never serves half of a file.
            shutil.copyfile(outgoing / path, kept / ".new")
            (kept / ".new").replace(kept / path)
            markers.mark_if_hashed(kept, path)
        if sizes:
            self._delete_old(kept)
        return room >= 0

    def _delete_expired(self, slug: str) -> None:
        with self._locks[slug], suppress(FileNotFoundError):  # The app may be deleted meanwhile.
            files_left = self._delete_old(self._folder / slug)
            if not files_left:
                files.delete(self._folder / slug)

    def _delete_old(self, kept: Path) -> int:
        """Deletes what has expired, and the oldest files beyond the size limit. Returns how many files are left."""
        found = {path: (kept / path).stat() for path in markers.regular_files(kept)}
        room, left = self._max_bytes, len(found)
        for path in sorted(found, key=lambda path: found[path].st_mtime_ns, reverse=True):
            room -= found[path].st_size
            if room < 0 or found[path].st_mtime < time.time() - self._seconds:
                _delete(kept, path)
                left -= 1
        return left


def _delete(kept: Path, path: str) -> None:
    (kept / path).unlink()
    markers.immutable_marker(kept, path).unlink(missing_ok=True)
