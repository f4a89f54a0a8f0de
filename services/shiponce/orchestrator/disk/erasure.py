"""The part of a purge that follows the removal: it erases what the data folder still holds of an app."""

from pathlib import Path

import structlog

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.records import RECORD_FILE, App
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.threads import in_thread


async def erase(app: App, job: Job, hosting: Hosting) -> None:
    """Leaves only the app's record and this job's log. It is safe to repeat, and fails if anything else is left."""
    try:
        await hosting.erase_app_data(job)
        async with app.cleanup_lock:
            # The hosting is told of each artifact first, because it could not find out once the folder is gone.
            for name in await in_thread(files.names_in, app.artifacts):
                await hosting.discard(job.project_id, app.artifacts / name)
            await in_thread(_delete_files, app, job.id)
        await app.erase_old_records()
    except Exception as error:
        structlog.get_logger().error("cannot erase an app's data", project_id=job.project_id, error=repr(error))
        raise PlatformFailed(
            "The app is offline, but not all of its data could be erased. Purge it again; if that fails too, tell the "
            "platform's operator."
        ) from error


def _delete_files(app: App, job_id: str) -> None:
    for path in _files_to_erase(app, job_id):
        files.delete(path)
    if left := _files_to_erase(app, job_id):
        raise OSError(f"Cannot delete {left[0]}")
    # Without this, a power failure could bring back files that the caller was told are erased.
    for folder in filter(Path.exists, (app.logs, app.folder)):
        files.sync_folder(folder)


def _files_to_erase(app: App, job_id: str) -> list[Path]:
    """The record's temporary file is left too, because another call may be saving the record at this moment."""
    names = [name for name in files.names_in(app.folder) if name != app.logs.name and not name.startswith(RECORD_FILE)]
    logs = [name for name in files.names_in(app.logs) if name != job_id]
    return [app.folder / name for name in names] + [app.logs / name for name in logs]
