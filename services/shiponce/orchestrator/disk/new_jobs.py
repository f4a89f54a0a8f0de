"""Makes the record of a new job from its request."""

import time

from shiponce.orchestrator.disk.records import AppRecord, JobRecord, Request, Step
from shiponce.orchestrator.operations import operation_of_release
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_DELETE, OPERATION_PUBLISH, OPERATION_SUSPEND


def record_of(step: Step, request: Request, app: AppRecord) -> JobRecord:
    job = JobRecord(queued_at=time.time(), operation=operation_of(step, request, app))
    if isinstance(request, pb.BuildRequest):
        job.artifact = job.id
    elif isinstance(request, pb.ReleaseRequest):
        is_preview = step == "preview"
        job.preview_name = request.slug if is_preview else ""
        # The artifact's name becomes part of a path, so it is used only if our own record lists it.
        known = [app.unserved_preview] if is_preview else [*app.releasable_artifacts(), app.unreleased]
        job.artifact = request.artifact if request.artifact in known else ""
    elif step == "set_domains":
        job.domains = sorted(request.domains)
    elif step in ("remove", "purge"):
        job.domains = []
    return job


def operation_of(step: Step, request: Request, app: AppRecord) -> int:
    """A request names no operation if the released version of shiponce sent or stored it."""
    if step == "release" and isinstance(request, pb.ReleaseRequest):
        return operation_of_release(request, has_had_build="build" in app.deployments[request.deployment_id].jobs)
    return request.operation or {"build": OPERATION_PUBLISH, "suspend": OPERATION_SUSPEND}.get(step, OPERATION_DELETE)
