"""Runs an app's release step as a Kubernetes Job, at most once.

The Job is created suspended, and is resumed only after the record has stored its uid. Once there is a uid, no Job is
created again, and Kubernetes is told never to replace the Job's pod. So a step that is lost is reported as cut off.
"""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod

from shiponce.orchestrator import operations
from shiponce.orchestrator.kubernetes import app_manifests, manifests, notifier, pod_status, release_step_status
from shiponce.orchestrator.kubernetes.api import Object, ObjectConflict, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL, RELEASE_STEP_LABEL, WORK_LABEL
from shiponce.orchestrator.kubernetes.record import Artifact, ClusterAppRecord, work_name
from shiponce.orchestrator.kubernetes.release_step_log import ReleaseStepLog
from shiponce.orchestrator.kubernetes.release_step_status import Verdict
from shiponce.orchestrator.kubernetes.work_record import ReleaseStepRecord, WorkRecord
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import LogLine
from shiponce.v1.orchestrator_pb2 import ReleaseRequest

Release = Attachment[ReleaseRequest]

_MAX_SHOWN_CHARACTERS = 200
_WAITING_FOR_EARLIER_STEP = "Waiting until the cluster confirms that an earlier release step of this app has ended."
_WAITING_FOR_ROOM = "Waiting for room in the cluster to run the release step."


def is_due(request: ReleaseRequest, record: ClusterAppRecord) -> bool:
    """Returns whether the artifact has a release step, and this operation is one that runs it."""
    deployment = record.deployments.get(request.deployment_id)
    operation = operations.operation_of_release(request, bool(deployment and "build" in deployment.steps))
    return bool(record.artifacts[request.artifact].release_command) and operations.runs_release_step(operation)


async def plan(release: Release, artifact: Artifact) -> WorkRecord:
    """Records that the release must wait for its step, unless another call has done so."""
    request = release.request
    name = work_name("step", request.claim.project_id, request.deployment_id)
    command = " ".join(Output(request.variables).mask(artifact.release_command).split())

    def update(_: ClusterAppRecord, work: WorkRecord) -> None:
        if not work.outcome and not work.release_step:
            work.release_step = ReleaseStepRecord(name=name)
            work.note(f"Running the release step: {command[:_MAX_SHOWN_CHARACTERS]}")

    return await release.change(update)


def is_unread(release: Release, work: WorkRecord) -> bool:
    """Returns whether the work has a release step that this caller has not followed to its end."""
    return work.awaits_release_step or bool(work.release_step and not release.cursor.stage)


async def follow(release: Release) -> AsyncGenerator[list[LogLine], None]:
    """Advances the step until it is over, and yields its part of the log from the caller's cursor."""
    cluster = release.cluster
    log = ReleaseStepLog(cluster.apps, release.cursor, release.request.variables, cluster.settings.max_log_bytes)
    while True:
        change = cluster.notifier.next_change(release.app)
        work = await release.read()
        if not (step := work.release_step):
            return  # The work has been dropped from the record.
        if notes := release.new_notes(work, end=step.notes_before_output):
            yield notes
        # The Job is read before its pod, so a Job that has ended is never taken to have lost a pod that is there.
        job = await cluster.apps.get(Job, step.name) if step.uid else None
        pods = await cluster.pods.find(cluster.apps, step.name, expected=1) if step.uid else []
        pod = pod_status.pod_of_job(pods, step.uid)
        is_over = not work.awaits_release_step
        verdict = None if is_over else release_step_status.judge(step, job, pod, cluster.settings)
        # The output is read before the verdict is recorded, because a step that is cut off then loses its pod.
        deadline = release_step_status.deadline_of(pod, cluster.settings)
        if step.uid:
            async with aclosing(log.read(pod, is_last=is_over or bool(verdict), until=deadline)) as batches:
                async for lines in batches:
                    yield [LogLine(text=line) for line in lines]
        if is_over:
            release.cursor.stage = 1
            return
        if verdict:
            await _record(release, verdict)
            continue
        if not step.uid or (job and job["spec"].get("suspend")):
            await _start_job(release, work)
        elif job and pod_status.waits_for_room(job, pods, job.get("status", {}).get("startTime", "")):
            await release.note(_WAITING_FOR_ROOM)
        if time.time() < deadline:
            await notifier.wait(change)


async def _record(release: Release, verdict: Verdict) -> None:
    def update(_: ClusterAppRecord, work: WorkRecord) -> None:
        if verdict.has_exited:
            work.end_release_step(verdict.failure)
        elif verdict.failure and work.awaits_release_step:  # Another replica may have seen the step succeed.
            work.fail(verdict.failure)

    await release.change(update)


async def _start_job(release: Release, work: WorkRecord) -> None:
    """Creates the Job, and lets it run once no other release step of the app can. It is safe to repeat."""
    assert work.release_step
    cluster, name = release.cluster, work.release_step.name
    try:
        if not work.release_step.uid:
            if not (artifact := (await release.record()).artifacts.get(release.request.artifact)):
                return  # Only a release that has been stopped can lack it.
            if not await cluster.apps.get(Job, name):
                await cluster.apps.create_if_absent(Job, _job(release, name, work.name, artifact))
            if not (job := await cluster.apps.get(Job, name)) or not await _has_turn(release, job):
                return
            work = await release.change(lambda _, work: work.allow_release_step(job["metadata"]["uid"]))
        if work.release_step and work.awaits_release_step:
            with suppress(ObjectConflict):
                patch = {"metadata": {"uid": work.release_step.uid}, "spec": {"suspend": False}}
                await cluster.apps.patch(Job, name, patch)
    except RequestRejected as error:
        await _record(release, Verdict(pod_status.refusal_failure(error.cause)))


async def _has_turn(release: Release, job: Object) -> bool:
    """Returns whether the app's other release steps have ended. It fails the release if that takes too long.

    A release does not wait for an old server on an unreachable node. It must wait for an old release step there.
    """
    cluster, labels = release.cluster, {APP_LABEL: release.app, RELEASE_STEP_LABEL: "true"}
    # The Jobs are listed first, because a pod may outlast its Job but cannot be made without one.
    others = [each for each in await cluster.apps.list(Job, labels) if not pod_status.job_has_ended(each)]
    others += [each for each in await cluster.apps.list(Pod, labels) if not pod_status.pod_has_ended(each)]
    if not (names := {each["metadata"]["labels"][WORK_LABEL] for each in others} - {job["metadata"]["name"]}):
        return True
    await cluster.collector.collect(release.app)
    if pod_status.age(job["metadata"]["creationTimestamp"]) > cluster.settings.release_timeout_seconds:
        cause = f"The release step was not run, because the cluster has not confirmed that {min(names)} has ended"
        await _record(release, Verdict(pod_status.platform_failure(cause)))
    else:
        await release.note(_WAITING_FOR_EARLIER_STEP)
    return False


def _job(release: Release, name: str, secret: str, artifact: Artifact) -> Object:
    """Returns the Job. Its pod has the app's image, variables and limits, and its namespace's network policy."""
    request, settings = release.request, release.cluster.settings
    kubernetes_settings = release.cluster.kubernetes_settings
    container = app_manifests.app_container(request, secret, artifact, kubernetes_settings)
    # This replaces the image's entry point, which may be the server. Kubernetes reads $$ as $, and expands $(NAME).
    container["command"] = ["/bin/sh", "-c", artifact.release_command.replace("$", "$$")]
    pod = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    metadata = manifests.work_metadata(request, name)
    template = manifests.pod_template(request, name, kubernetes_settings, pod)
    for each in (metadata, template["metadata"]):
        each["labels"][RELEASE_STEP_LABEL] = "true"
    return {
        "metadata": metadata,
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            # The orchestrator enforces the step's own deadline. This one ends the step even if no orchestrator runs.
            "activeDeadlineSeconds": math.ceil(
                settings.release_timeout_seconds + settings.release_step_timeout_seconds
            ),
            "ttlSecondsAfterFinished": 86400,
            "template": template,
        },
    }
