"""Runs a release as a Kubernetes Deployment.

The steps are: start it, wait until its pods are healthy, create the Ingress, switch, confirm that visitors get it, and
let the old release drain.
"""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Iterable

from lightkube.resources import apps_v1

from shiponce.orchestrator.failures import Failed, ReleaseLost, SlugInUse, Unhealthy
from shiponce.orchestrator.kubernetes import (
    app_manifests,
    confirmation,
    notifier,
    pod_status,
    record_store,
    routes,
)
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, Object, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of
from shiponce.orchestrator.kubernetes.health import HealthCheck
from shiponce.orchestrator.kubernetes.record import WorkRecord
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, ReleaseResponse

ReleaseAttachment = Attachment[ReleaseRequest]

# A failed release's last output goes in the record, which must stay well below an annotation's 256 KiB.
_LAST_LINES, _LAST_LINE_CHARACTERS = 20, 200
_MAX_OUTPUT_BYTES = 4 << 20
# Just after a restart, a kubelet may look for the log of a container that it has removed. It then answers with status
# 200 and one of these errors, with no line end, until its own status of the pod has caught up.
_KUBELET_ERROR = re.compile(rb"(unable to retrieve container logs for|failed to try resolving symlinks in path) .*")
_MAX_KUBELET_ERROR_BYTES = 1024
_LOG_ATTEMPTS, _LOG_PAUSE_SECONDS = 8, 1.0
# No watch reports that a switch has taken effect, so a release polls more often in the first seconds after it.
_EAGER_SECONDS, _EAGER_POLL_SECONDS = 5, 0.2


async def start(release: ReleaseAttachment) -> None:
    """Records the release and starts its Deployment, unless an earlier call has done so."""
    cluster, request = release.cluster, release.request
    work = await release.begin()
    if work.outcome:
        return
    record = await record_store.read(cluster.apps, release.app)
    if not record or request.artifact not in record.artifacts:
        await release.fail(ReleaseLost())
        return
    artifact = record.artifacts[request.artifact]
    await release.note(f"Starting the app with PORT={app_manifests.port_of(artifact)}")
    body = app_manifests.release_deployment(request, work.name, artifact, cluster.settings, cluster.kubernetes_settings)
    await release.start(
        work, cluster.apps, apps_v1.Deployment, body, "paused", app_manifests.release_secret(request.variables)
    )


async def follow(release: ReleaseAttachment) -> AsyncGenerator[ReleaseResponse, None]:
    """Advances the release until its outcome is final. Yields its log from the caller's cursor, then that outcome."""
    while True:
        change = release.cluster.notifier.next_change(release.app)
        work = await release.read()
        if not work.outcome:
            work = await _advance(release, work)
        elif work.pending_switch:
            work = await confirmation.advance(release, work, await _health_check(release))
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
    if failure_of(work) or await collector.has_urgent_work(release.app, release.request.previous_slug):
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
    pods = await cluster.pods.find(cluster.apps, work.name, expected=deployment.get("status", {}).get("replicas", 0))
    is_overdue = pod_status.age(deployment["metadata"]["creationTimestamp"]) > cluster.settings.release_timeout_seconds
    check, healthy_pods = await _health_check(release), 0
    for pod in pods:
        try:
            healthy_pods += await check.passes(pod)
        except Failed as failure:
            notes = await _last_output_notes(release, pod) if isinstance(failure, Unhealthy) else []
            return await release.fail(failure, notes=notes)
    try:
        # The Service gets its cluster IP while the pods start, so the ingress controller sees that before the Ingress.
        await release.change(lambda record, work: record.expect_ingress(work))
        if healthy_pods >= max(1, deployment["spec"]["replicas"]):
            return await _go_live(release, work, check)
    except ClusterUnavailable as error:
        # The switch may have been written although its reply was lost. `fail` then keeps the recorded success.
        if isinstance(error, RequestRejected) or is_overdue:
            return await release.fail(pod_status.refusal_failure(error.cause))
        raise
    waiting = pod_status.waits_for_room(deployment, pods)
    if is_overdue:
        cause = "The cluster had no room for the app" if waiting else "The cluster did not start the app in time"
        return await release.fail(pod_status.platform_failure(cause))
    return await release.note("Waiting for room in the cluster.") if waiting else work


async def _health_check(release: ReleaseAttachment) -> HealthCheck:
    cluster, request = release.cluster, release.request
    record = await record_store.read(cluster.apps, release.app)
    artifact = record.artifacts.get(request.artifact) if record else None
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
    notes = [line if len(line) <= _LAST_LINE_CHARACTERS else f"{line[:_LAST_LINE_CHARACTERS]} [cut]" for line in lines]
    return ["The app's last output:", *notes] if notes else []


async def _go_live(release: ReleaseAttachment, work: WorkRecord, check: HealthCheck) -> WorkRecord:
    settings, kubernetes_settings, request = (
        release.cluster.settings,
        release.cluster.kubernetes_settings,
        release.request,
    )
    if not check.is_direct and not check.health_path:
        await release.note("The app's port is open. Its answer was not checked, as this platform has turned that off.")
    if not await routes.ensure_ingress(release, work):
        return await release.fail(SlugInUse(request.slug))
    url = app_manifests.url_of(request.slug, settings, kubernetes_settings)
    return await release.change(
        lambda record, work: record.switch(
            work, request.claim.fence, request.artifact, url, settings.retained_releases, settings.drain_seconds
        )
    )


async def output_of(apps: Namespace, pod: Object, variables: Iterable[Variable], max_lines: int) -> list[str]:
    """Returns a pod's last lines with secrets masked. If it is waiting to restart, they are from its previous run."""
    variables = list(variables)
    for attempt in range(_LOG_ATTEMPTS):
        await asyncio.sleep(_LOG_PAUSE_SECONDS if attempt else 0)
        output, lines, start = Output(variables, _MAX_OUTPUT_BYTES), [], b""
        async for data in apps.log(pod["metadata"]["name"], tailLines=max_lines):
            start += data[: _MAX_KUBELET_ERROR_BYTES - len(start)]
            lines += output.feed(data)
        if not _KUBELET_ERROR.fullmatch(start):
            return [*lines, *output.close()][-max_lines:]
    raise ClusterUnavailable("the app's node could not read its output")
