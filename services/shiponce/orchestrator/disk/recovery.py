"""Decides what becomes of the jobs that the last orchestrator left unfinished. Everything here blocks."""

from dataclasses import dataclass
from pathlib import Path

import psutil

from shiponce.orchestrator import messages
from shiponce.orchestrator.disk import leftovers, log, outcomes, sealing
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.records import App, JobRecord, Request, Step
from shiponce.orchestrator.disk.worker import RELEASE_STEP, worker_of, workers_of
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.v1 import orchestrator_pb2 as pb


@dataclass
class UnfinishedJob:
    """A job with no outcome. It goes on, unless `failure` holds the message with which it must fail."""

    app: App
    step: Step
    record: JobRecord
    request: Request
    failure: str = ""
    logged_lines: tuple[str, ...] = ()  # The start of its log, so that a repeated step does not repeat its messages.


def unfinished_jobs_of(app: App, hosting: Hosting, settings: OrchestratorSettings) -> list[UnfinishedJob]:
    """Returns the app's jobs that have no outcome, and decides for each whether it goes on or fails.

    Raises SetupError if a job that must finish has variables that cannot be decrypted.
    """
    found = []
    for deployment_id, deployment in app.record.deployments.items():
        for step, record in deployment.jobs.items():
            if not record.outcome:
                # This stands in for a request that is not known. The ids are enough to fail and undo the job.
                ids = pb.ReleaseRequest(claim=pb.Claim(project_id=app.record.project_id), deployment_id=deployment_id)
                found.append(job := UnfinishedJob(app, step, record, ids))
                _decide(job, hosting, settings)
                job.logged_lines = tuple(log.LogReader(app.logs / record.id, b"").read())
    return found


def _decide(job: UnfinishedJob, hosting: Hosting, settings: OrchestratorSettings) -> None:
    record = job.record
    if record.switch:
        job.request = sealing.unseal_request(job.step, record.switch, settings)
    elif record.stopped:
        job.failure = messages.STOPPED
    elif not record.request or (record.started_at and not hosting.survives_restarts):
        job.failure = outcomes.INTERRUPTED
    elif job.step == "build" and _started_before_boot(job):
        # A worker's files are not flushed to disk, so after a reboot they cannot show how far its build had come.
        job.failure = outcomes.PROCESS_GONE
    else:
        try:
            job.request = sealing.unseal_request(job.step, record.request, settings)
            record.request = sealing.seal_request(job.request, settings)  # This moves it to the newest key.
        except SetupError:
            job.failure = outcomes.KEY_MISSING


def _started_before_boot(job: UnfinishedJob) -> bool:
    # Setting the clock also moves the boot time, so a worker that is still running overrules it.
    return 0 < job.record.started_at < psutil.boot_time() and not worker_of(job.app.folder, job.record.id).is_running()


def clear_what_cannot_be_followed(root: Path, jobs: list[UnfinishedJob]) -> None:
    """Kills the programs that ran as children of the last orchestrator, and repairs the logs that it was writing."""
    orphaned = []
    for job in jobs:
        worker = worker_of(job.app.folder, job.record.id, "build" if job.step == "build" else RELEASE_STEP)
        if not (job.record.switch or worker.is_running() or worker.was_started()):
            orphaned.append(job.record)
    leftovers.kill_programs(root, orphaned)
    for job in jobs:
        # A worker may be in the middle of a write, so its log must not be cut.
        if not any(worker.is_running() for worker in workers_of(job.app.folder, job.record.id)):
            log.drop_incomplete_line(job.app.logs / job.record.id)


def in_order_of_resuming(jobs: list[UnfinishedJob]) -> list[UnfinishedJob]:
    """Puts the running jobs first, so that they are counted before any turn is granted, and the rest in queue order."""
    return sorted(jobs, key=lambda job: (not job.record.has_started(), job.record.queued_at))
