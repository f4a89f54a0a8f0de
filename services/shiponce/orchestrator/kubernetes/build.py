"""Runs a build as a Kubernetes Job.

The Job waits for a slot as build_slots.py describes. It then keeps running if every orchestrator replica dies.
Any open Build call streams its log and records its outcome.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from lightkube.resources import batch_v1

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.kubernetes import build_manifests, build_slots, notifier, pod_status
from shiponce.orchestrator.kubernetes.api import Object
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of
from shiponce.orchestrator.kubernetes.build_log import BuildLog
from shiponce.orchestrator.kubernetes.builder import STAGES
from shiponce.orchestrator.kubernetes.record import Artifact
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, LogLine
from shiponce.v1.orchestrator_pb2 import BuildRequest, BuildResponse

BuildAttachment = Attachment[BuildRequest]

_POD_COUNTS = {"active", "succeeded", "failed"}  # A Job's status has none of these until it has had a pod.
_WAITING_FOR_SLOT = "Waiting for another build to end."
_GOT_SLOT = "A build slot is free, so this build starts."
_WAITING_FOR_ROOM = "Waiting for room in the cluster, or for another build to end."
_GRANT_INTERVAL_SECONDS = 0.5  # However many builds wait, their calls list the queue no more often than this.


async def start(build: BuildAttachment) -> None:
    """Records the build and starts its Job, unless an earlier call has done so."""
    cluster, request = build.cluster, build.request
    work = await build.begin()
    if request.source.reference:
        await build.fail(
            BuildFailed("This platform builds uploaded sources, not references. Publish a folder or an archive.")
        )
    elif not work.outcome:
        last_build = (await build.record()).last_build()
        job = build_manifests.build_job(request, work.name, cluster.settings, cluster.kubernetes_settings, last_build)
        await build.start(
            work, cluster.builds, batch_v1.Job, job, "suspend", build_manifests.build_secret(request.variables)
        )


async def follow(build: BuildAttachment) -> AsyncGenerator[BuildResponse, None]:
    """Yields the build's log from the caller's cursor, and then its outcome."""
    cluster = build.cluster
    log = BuildLog(cluster.builds, build.cursor, cluster.settings.max_log_bytes)
    while True:
        change = cluster.notifier.next_change(build.app)
        # The record is read first and the pod last, so the pod's status is at least as new as a recorded outcome.
        work = await build.read()
        job = None if work.outcome else await cluster.builds.get(batch_v1.Job, work.name)
        pod = await _pod_of(build, work, job)
        if not work.outcome:
            work = await _record_progress(build, work, job, pod)
            if work.outcome:
                continue  # Another replica may have recorded it after our read of the pod, so the pod is read again.
        if notes := build.new_notes(work):
            # Only the orchestrator writes a build's notes, so the app's output cannot set this. A replica that was
            # behind may add such a note late, when this caller already has some of the build's output.
            has_begun = bool(build.cursor.stage or build.cursor.line)
            is_waiting = notes[-1].text in (_WAITING_FOR_SLOT, _WAITING_FOR_ROOM) and not has_begun
            yield BuildResponse(lines=notes, cursor=bytes(build.cursor), waiting_for_slot=is_waiting)
        if work.outcome and not work.outcome.has_log:
            break
        async with aclosing(log.read(pod, has_ended=bool(work.outcome))) as batches:
            async for lines in batches:
                yield BuildResponse(lines=[LogLine(text=line) for line in lines], cursor=bytes(build.cursor))
        if work.outcome and log.is_read(pod):
            break
        await notifier.wait(change)
    if failure := failure_of(work):
        await cluster.collector.collect(build.app)
        yield BuildResponse(failure=failure, cursor=bytes(build.cursor))
    else:
        yield BuildResponse(artifact=work.name, cursor=bytes(build.cursor))


async def _pod_of(build: BuildAttachment, work: WorkRecord, job: Object | None) -> Object | None:
    if not work.uid:
        return None
    # A Job that has had no pod yet expects none, which saves `find` a slow list by label.
    is_new = job and not (_POD_COUNTS & job.get("status", {}).keys() or pod_status.job_has_ended(job))
    pods = await build.cluster.pods.find(build.cluster.builds, work.name, expected=0 if is_new else 1)
    return pod_status.pod_of_job(pods, work.uid)


async def _record_progress(
    build: BuildAttachment, work: WorkRecord, job: Object | None, pod: Object | None
) -> WorkRecord:
    """Records the build's outcome if it has ended, or a note if it is waiting. Returns the updated work."""
    phase = pod.get("status", {}).get("phase") if pod else None
    if pod and phase == "Succeeded":
        fetched, pushed = pod_status.result_of(pod, "fetch"), pod_status.result_of(pod, "push")
        artifact = Artifact(
            image=pushed.image,
            health_path=fetched.health_path,
            port=fetched.port or pushed.port,
            runs_in_shell=pushed.runs_in_shell,
            release_command=fetched.release_command,
            from_preview=build.request.operation == OPERATION_PREVIEW,
        )
        return await build.change(lambda record, work: record.finish_build(work, artifact))
    if pod and (failure := pod_status.build_failure(pod)):
        has_ended = phase == "Failed" or any(pod_status.exit_code(pod, stage) for stage in STAGES)
        return await build.fail(failure, has_log=has_ended and "deletionTimestamp" not in pod["metadata"])
    if not job or job["metadata"]["uid"] != work.uid:
        return await build.fail(pod_status.platform_failure("The build's Job was deleted"))
    if not pod and pod_status.job_has_ended(job):
        return await build.fail(
            pod_status.platform_failure("The build's pod was lost, or the cluster never had room for it")
        )
    if job["spec"].get("suspend") and (state := build_slots.state_of(job)):
        await build.cluster.slots.grant(unless_within_seconds=_GRANT_INTERVAL_SECONDS)
        must_tell = state == build_slots.WAITING and _WAITING_FOR_SLOT not in work.notes
        return await build.note(_WAITING_FOR_SLOT) if must_tell else work
    if _WAITING_FOR_SLOT in work.notes and _GOT_SLOT not in work.notes:
        return await build.note(_GOT_SLOT)
    if pod_status.waits_for_room(job, [pod] if pod else [], build_slots.started_at(job)):
        return await build.note(_WAITING_FOR_ROOM)
    return work
