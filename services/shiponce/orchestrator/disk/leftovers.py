"""Ends the workers and programs that jobs have left running. Everything here blocks."""

from pathlib import Path

from shiponce.orchestrator.disk import log, processes
from shiponce.orchestrator.disk.records import App, JobRecord, unfinished_jobs
from shiponce.orchestrator.disk.worker import workers_of


def end_workers(app: App, job: JobRecord) -> None:
    """Ends a job's workers. If one was killed, this also kills its programs and drops its incomplete last log line."""
    workers = workers_of(app.folder, job.id)
    for worker in workers:
        worker.end()
    if not all(worker.result() for worker in workers):
        kill_programs(app.folder.parent, [job])
        log.drop_incomplete_line(app.logs / job.id)


def kill_programs(root: Path, jobs: list[JobRecord]) -> None:
    """Kills these jobs' programs. If `root` is a copy, those that belong to the original are left alone."""
    processes.kill_jobs({job.id for job in jobs if not _belongs_to_another_folder(job, root)})


def kill_all(root: Path) -> None:
    """Ends every job's processes. `root` is the `apps` folder of a data folder whose orchestrator has stopped."""
    for app_folder in root.glob("*/"):
        for worker in workers_of(app_folder):
            worker.end()
    kill_programs(root, unfinished_jobs(root))


def _belongs_to_another_folder(job: JobRecord, root: Path) -> bool:
    try:
        return bool(job.started_in) and not root.samefile(job.started_in)
    except OSError:  # The folder in which the job started has been moved or deleted, so nobody else will end it.
        return False
