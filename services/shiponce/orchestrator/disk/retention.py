"""Deletes the artifacts and logs that an app's record no longer names."""

import structlog

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.threads import in_thread

log = structlog.get_logger()


async def tidy(app: App, hosting: Hosting) -> None:
    """Never fails: what it cannot delete now, it tries again after the app's next job."""
    record = app.record
    try:
        async with app.tidying:
            # Listed before the record is read, so that nothing newer than the record can look unwanted.
            artifacts, logs = await in_thread(lambda: (files.names_in(app.artifacts), files.names_in(app.logs)))
            in_use = [job.artifact for job in record.jobs() if not job.outcome]
            old_artifacts = set(artifacts) - {*record.released, record.unreleased, *in_use}
            old_logs = set(logs) - {job.id for job in record.jobs()}
            for name in old_logs:
                await in_thread(files.delete, app.logs / name)
            for name in old_artifacts:
                await hosting.discard(record.project_id, app.artifacts / name)
                await in_thread(files.delete, app.artifacts / name)
    except Exception:
        log.exception("cannot delete old artifacts", project_id=record.project_id)
