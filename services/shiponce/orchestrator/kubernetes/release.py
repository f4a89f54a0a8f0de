"""Runs a release or a preview as a Kubernetes Deployment.

The steps are: run the app's release step, start the Deployment, wait until its pods are healthy, create the Ingress,
switch, confirm that visitors get it, and let the old release drain. A preview has a Service of its own instead of the
switch, so it changes nothing that the live app uses.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from lightkube.resources import apps_v1
from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.failures import Failed, PlatformFailed, ReleaseLost, SlugInUse, Unhealthy
from shiponce.orchestrator.kubernetes import (
    app_manifests,
    app_output,
    confirmation,
    domains,
    notifier,
    pod_status,
    preview_manifests,
    release_step,
    routes,
)
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of
from shiponce.orchestrator.kubernetes.health import HealthCheck
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord
from shiponce.orchestrator.kubernetes.work_record import PREVIEW_PREFIX, WorkRecord
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, ReleaseResponse

ReleaseAttachment = Attachment[ReleaseRequest]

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
            notes: list[str] = []
            if isinstance(failure, Unhealthy):
                notes = await app_output.last_output_notes(cluster.apps, pod, release.request.variables)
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


async def _go_live(
    release: ReleaseAttachment, work: WorkRecord, record: ClusterAppRecord, check: HealthCheck
) -> WorkRecord:
    cluster, request = release.cluster, release.request
    settings, kubernetes_settings = cluster.settings, cluster.kubernetes_settings
    if not check.is_direct and not check.health_path:
        await release.note("The app's port is open. Its answer was not checked, as this platform has turned that off.")
    service = work.name if work.is_preview else release.app
    ingress = app_manifests.ingress(request, work.name, settings, kubernetes_settings, service)
    if not await routes.ensure_ingress(cluster, ingress):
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
