"""Deletes the artifacts, logs and workers' files that an app's record no longer refers to."""

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.disk.worker import workers_of
from shiponce.orchestrator.threads import in_thread


async def delete_unused(app: App, hosting: Hosting) -> None:
    """Tries every artifact even if some fail, and then raises their errors together."""
    record = app.record
    async with app.cleanup_lock:
        # The files are listed before the record is read, so that a new job's files cannot be taken for unused.
        artifacts, logs, workers = await in_thread(
            lambda: (files.names_in(app.artifacts), files.names_in(app.logs), workers_of(app.folder))
        )
        in_use = [job.artifact for job in record.jobs() if not job.outcome]
        old_artifacts = set(artifacts) - {
            *record.releasable_artifacts(),
            record.unreleased,
            record.unserved_preview,
            *in_use,
        }
        old_logs = set(logs) - {job.id for job in record.jobs()}
        unfinished = {job.id for job in record.jobs() if not job.outcome}

        for worker in workers:
            if worker.job_id not in unfinished:
                await in_thread(files.delete, worker.folder)
        for name in old_logs:
            await in_thread(files.delete, app.logs / name)
        errors = []
        for name in old_artifacts:
            try:
                await hosting.discard(record.project_id, app.artifacts / name)
                await in_thread(files.delete, app.artifacts / name)
            except Exception as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("Some old artifacts could not be deleted.", errors)
