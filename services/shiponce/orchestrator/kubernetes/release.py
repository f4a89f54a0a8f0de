"""Runs a release or a preview as a Kubernetes Deployment.

The steps are: run the app's release step, start the Deployment, wait until its pods are healthy, create the Ingress,
switch, confirm that visitors get it, and let the old release drain. A preview has a Service of its own instead of the
switch, so it changes nothing that the live app uses.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from lightkube.resources import apps_v1
from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.failures import Failed, PlatformFailed, ReleaseLost, SlugInUse, Unhealthy
from shiponce.orchestrator.kubernetes import (
    app_manifests,
    confirmation,
    domains,
    notifier,
    pod_status,
    preview_manifests,
    release_step,
    routes,
)
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, Object, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of
from shiponce.orchestrator.kubernetes.health import HealthCheck
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord
from shiponce.orchestrator.kubernetes.work_record import PREVIEW_PREFIX, WorkRecord
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, Variable
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, ReleaseResponse

ReleaseAttachment = Attachment[ReleaseRequest]

# A failed release's last output goes in the record, which must stay well below an annotation's 256 KiB.
_LAST_LINES, _LAST_LINE_CHARACTERS, _LAST_LINE_JSON_BYTES = 20, 200, 400
_MAX_OUTPUT_BYTES = 4 << 20
# Just after a restart, a kubelet may look for the log of a container that it has removed. It then answers with status
# 200 and one of these errors, with no line end, until its own status of the pod has caught up.
_KUBELET_ERROR = re.compile(rb"(unable to retrieve container logs for|failed to try resolving symlinks in path) .*")
_MAX_KUBELET_ERROR_BYTES = 1024
_LOG_ATTEMPTS, _LOG_PAUSE_SECONDS = 8, 1.0
# No watch reports that a switch has taken effect, so a release polls more often in the first seconds after it.
_EAGER_SECONDS, _EAGER_POLL_SECONDS = 5, 0.2


async def start(release: ReleaseAttachment) -> None:
    """Records the release and creates its Deployment, unless an earlier call has done so."""
    is_preview = release.request.operation == OPERATION_PREVIEW
    await _start_deployment(release, await release.begin(PREVIEW_PREFIX if is_preview else ""))


async def _start_deployment(release: ReleaseAttachment, work: WorkRecord) -> None:
    """Creates the Deployment and its Secret, and lets it run unless it must wait for a release step.

    With a step, this is called before and after it. The first call leaves the Deployment paused, and is needed because
    the step gets its variables from the Secret that the Deployment owns. The call after the step resumes it.
    """
    if work.outcome:
        return
    cluster, request, record = release.cluster, release.request, await release.record()
    if not (artifact := record.artifacts.get(request.artifact)):
        await release.fail(ReleaseLost())
        return
    if work.is_preview and not record.has_room_for_preview(request.artifact, request.kept_previews):
        await release.fail(PlatformFailed("The cluster cannot record more previews of this app. Remove some of them."))
        return
    if not work.uid and release_step.is_due(request, record):
        work = await release_step.plan(release, artifact)
    if not work.awaits_release_step:
        await release.note(f"Starting the app with PORT={app_manifests.port_of(artifact)}")
    manifest = preview_manifests.deployment if work.is_preview else app_manifests.release_deployment
    body = manifest(request, work.name, artifact, cluster.settings, cluster.kubernetes_settings)
    await release.start(
        work, cluster.apps, apps_v1.Deployment, body, "paused", app_manifests.release_secret(request.variables)
    )


async def follow(release: ReleaseAttachment) -> AsyncGenerator[ReleaseResponse, None]:
    """Advances the release until its outcome is final. Yields its log from the caller's cursor, then that outcome."""
    while True:
        change = release.cluster.notifier.next_change(release.app)
        work = await release.read()
        if release_step.is_unread(release, work):
            async with aclosing(release_step.follow(release)) as batches:
                async for lines in batches:
                    yield ReleaseResponse(lines=lines, cursor=bytes(release.cursor))
            continue
        if not work.outcome:
            work = await _advance(release, work)
        elif work.pending_switch:
            work = await confirmation.advance(release, work, _health_check(release, await release.record()))
        if notes := release.new_notes(work):
            yield ReleaseResponse(lines=notes, cursor=bytes(release.cursor))
        if work.outcome and not work.pending_switch:
            break
        if work.pending_switch and time.time() < work.pending_switch.time + _EAGER_SECONDS:
            await notifier.wait(change, _EAGER_POLL_SECONDS)
        else:
            await notifier.wait(change)
    collector = release.cluster.collector
    # An old slug's Ingress is deleted before we respond, because Publish then lets other apps take that slug.
    # So are the Ingresses of the previews that a new one replaces.
    previous_slug = release.request.previous_slug
    if failure_of(work) or work.is_preview or await collector.has_urgent_work(release.app, previous_slug):
        await collector.collect(release.app)
    else:
        collector.collect_soon(release.app)
    if failure := failure_of(work):
        yield ReleaseResponse(failure=failure, cursor=bytes(release.cursor))
    else:
        outcome = work.outcome
        yield ReleaseResponse(url=outcome.url, retained_artifacts=outcome.retained, cursor=bytes(release.cursor))


async def _advance(release: ReleaseAttachment, work: WorkRecord) -> WorkRecord:
    """Switches to the release if it is ready, or fails it if it cannot become ready. Returns the updated work."""
    cluster = release.cluster
    deployment = await cluster.apps.get(apps_v1.Deployment, work.name)
    if not deployment or deployment["metadata"]["uid"] != work.uid:
        return await release.fail(pod_status.platform_failure("The release's Deployment was deleted"))
    if work.release_step and deployment["spec"].get("paused"):
        await _start_deployment(release, work)
        return await release.read()
    pods = await cluster.pods.find(cluster.apps, work.name, expected=deployment.get("status", {}).get("replicas", 0))
    began = (work.release_step and work.release_step.end_time) or deployment["metadata"]["creationTimestamp"]
    is_overdue = pod_status.age(began) > cluster.settings.release_timeout_seconds
    record = await release.record()
    check, healthy_pods = _health_check(release, record), 0
    for pod in pods:
        try:
            healthy_pods += await check.passes(pod)
        except Failed as failure:
            notes = await _last_output_notes(release, pod) if isinstance(failure, Unhealthy) else []
            return await release.fail(failure, notes=notes)
    try:
        if work.is_preview:
            if not await cluster.apps.get(Service, work.name):
                await cluster.apps.create_if_absent(Service, preview_manifests.service(deployment))
        else:
            # The Service gets its cluster IP while the pods start, so the ingress controller sees that first.
            await release.change(lambda record, work: record.expect_ingress(work))
        if healthy_pods >= max(1, deployment["spec"]["replicas"]):
            return await _go_live(release, work, record, check)
    except ClusterUnavailable as error:
        # The switch may have been written although its reply was lost. `fail` then keeps the recorded success.
        if isinstance(error, RequestRejected) or is_overdue:
            return await release.fail(pod_status.refusal_failure(error.cause))
        raise
    waiting = pod_status.waits_for_room(deployment, pods, began)
    if is_overdue:
        cause = "The cluster had no room for the app" if waiting else "The cluster did not start the app in time"
        return await release.fail(pod_status.platform_failure(cause))
    return await release.note("Waiting for room in the cluster.") if waiting else work


def _health_check(release: ReleaseAttachment, record: ClusterAppRecord) -> HealthCheck:
    cluster, request = release.cluster, release.request
    artifact = record.artifacts.get(request.artifact)
    return HealthCheck(
        host=app_manifests.host_of(request, cluster.settings),
        health_path=artifact.health_path if artifact else "",  # Only a release that has been stopped can lack it.
        timeout_seconds=cluster.settings.health_timeout_seconds,
        is_direct=cluster.kubernetes_settings.kubernetes_direct_checks,
    )


async def _last_output_notes(release: ReleaseAttachment, pod: Object) -> list[str]:
    """Returns the end of an unhealthy pod's output, shortened to fit in the record."""
    try:
        lines = await output_of(release.cluster.apps, pod, release.request.variables, _LAST_LINES)
    except ClusterUnavailable:
        return ["The app's last output could not be read from its node."]
    return ["The app's last output:", *map(_shortened, lines)] if lines else []


def _shortened(line: str) -> str:
    """The record is JSON, in which one character may take six bytes, so that size is limited too."""
    start = line[:_LAST_LINE_CHARACTERS]
    while len(json.dumps(start, ensure_ascii=False).encode()) > _LAST_LINE_JSON_BYTES:
        start = start[:-1]
    return line if start == line else f"{start} [cut]"


async def _go_live(
    release: ReleaseAttachment, work: WorkRecord, record: ClusterAppRecord, check: HealthCheck
) -> WorkRecord:
    settings, kubernetes_settings, request = (
        release.cluster.settings,
        release.cluster.kubernetes_settings,
        release.request,
    )
    if not check.is_direct and not check.health_path:
        await release.note("The app's port is open. Its answer was not checked, as this platform has turned that off.")
    service = work.name if work.is_preview else release.app
    ingress = app_manifests.ingress(request, work.name, settings, kubernetes_settings, service)
    if not await routes.ensure_ingress(release.cluster, ingress):
        return await release.fail(SlugInUse(request.slug))
    fence, url = request.claim.fence, app_manifests.url_of(request.slug, settings, kubernetes_settings)
    if work.is_preview:
        return await release.change(
            lambda record, work: record.show_preview(work, fence, request.artifact, url, request.kept_previews)
        )
    await domains.refresh(release, work, record.domains)
    return await release.change(
        lambda record, work: record.switch(
            work, fence, request.artifact, url, settings.retained_releases, settings.drain_seconds
        )
    )


async def output_of(apps: Namespace, pod: Object, variables: Iterable[Variable], max_lines: int) -> list[str]:
    """Returns a pod's last lines with secrets masked. If it is waiting to restart, they are from its previous run."""
    variables = list(variables)
    for attempt in range(_LOG_ATTEMPTS):
        await asyncio.sleep(_LOG_PAUSE_SECONDS if attempt else 0)
        output, lines, start = Output(variables, _MAX_OUTPUT_BYTES), [], b""
        async for data in apps.log(pod["metadata"]["name"], container="app", tailLines=max_lines):
            start += data[: _MAX_KUBELET_ERROR_BYTES - len(start)]
            lines += output.feed(data)
        if not _KUBELET_ERROR.fullmatch(start):
            return [*lines, *output.close()][-max_lines:]
    raise ClusterUnavailable("the app's node could not read its output")
