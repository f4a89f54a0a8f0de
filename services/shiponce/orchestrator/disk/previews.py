"""Removes previews from the hosting, and then from their app's record."""

from collections.abc import Collection

import structlog

from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.records import App


async def remove(app: App, job: Job, hosting: Hosting, kept: Collection[str] = ()) -> None:
    """Removes the app's previews other than those in `kept`. It is safe to repeat."""
    if names := [name for name in app.record.previews if name not in kept]:
        await hosting.remove_previews(job, names)
        for name in names:
            del app.record.previews[name]


async def try_to_remove(app: App, job: Job, hosting: Hosting, kept: Collection[str]) -> None:
    """Like `remove`, for a job whose outcome is decided. What is left stays recorded, so a later job removes it."""
    try:
        await remove(app, job, hosting, kept)
    except Exception as error:
        structlog.get_logger().error(
            "cannot remove previews", project_id=job.project_id, error=job.output.mask(repr(error))
        )
        job.say(
            "A preview that is no longer wanted could not be removed, and may still be online. The app's next preview "
            "tries again; if that fails too, tell the platform's operator."
        )
