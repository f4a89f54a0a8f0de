"""Suspends an app by switching its Service to a Deployment that serves the neutral page.

That Deployment takes the place of the live release in the record. So the slug keeps its Ingress, and a later release
or removal replaces the page as it would replace any release.

Unlike a release, a suspension switches before its pods are ready, and is never undone. An app must go offline even if
the cluster has no room for the page, or cannot start it.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from lightkube.resources.apps_v1 import Deployment

from shiponce.orchestrator import host_name, suspended_page
from shiponce.orchestrator.kubernetes import app_manifests, confirmation, health, notifier, pod_status
from shiponce.orchestrator.kubernetes.api import Object, ObjectConflict, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of, removal_outcome
from shiponce.orchestrator.kubernetes.record import SUSPENSION_PREFIX
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.v1.orchestrator_pb2 import RemoveRequest, RemoveResponse

Suspension = Attachment[RemoveRequest]

_POLL_SECONDS = 0.5  # No watch reports that the endpoints or the ingress controller have changed.


async def start(suspension: Suspension) -> None:
    """Creates the page's Deployment and switches to it, unless an earlier call has done so."""
    cluster, request = suspension.cluster, suspension.request
    work = await suspension.begin(name_prefix=SUSPENSION_PREFIX)
    record = await suspension.record()
    if not work.outcome and record.live:
        live = await cluster.apps.get(Deployment, record.live)
        annotations = live["metadata"].get("annotations", {}) if live else {}
        body = app_manifests.suspended_page_deployment(request, work.name, annotations, cluster.kubernetes_settings)
        # This is not created paused, as a release is. If it runs after a stop, it gets no traffic and is collected.
        try:
            with suppress(ObjectConflict):
                await cluster.apps.create(Deployment, body)
        except RequestRejected as error:
            await suspension.note(f"The cluster refused the pods for the neutral page: {error.cause}.")
    await suspension.change(lambda record, work: record.suspend(work, request.claim.fence))
    await cluster.collector.collect(suspension.app)


async def follow(suspension: Suspension) -> AsyncGenerator[RemoveResponse, None]:
    """Waits until the app's pods are gone and visitors get the page. Yields the log, and then the outcome."""
    work, has_waited_for_pods = await suspension.read(), False
    while True:
        if notes := suspension.new_notes(work):
            yield RemoveResponse(lines=notes, cursor=bytes(suspension.cursor))
        if not work.pending_switch:
            break
        if has_waited_for_pods:
            work = await _advance(suspension, work)
        else:
            work, has_waited_for_pods = await _wait_for_the_apps_pods(suspension, work), True
    if not work.slug and not failure_of(work):
        # The app was not live, so nothing has waited yet for the ingress controller to drop its previews.
        await asyncio.sleep(suspension.cluster.kubernetes_settings.kubernetes_ingress_delay_seconds)
    yield removal_outcome(work, suspension.cursor)


async def _wait_for_the_apps_pods(suspension: Suspension, work: WorkRecord) -> WorkRecord:
    assert work.pending_switch
    cluster = suspension.cluster
    deadline = work.pending_switch.time + app_manifests.grace_seconds(cluster.settings)
    if left := await cluster.collector.wait_until_collected(suspension.app, deadline, with_builds=False):
        return await suspension.note(
            f"The app gets no traffic, but the cluster has not confirmed that it deleted {left}. If that lasts, the "
            "platform's operator should check for a node that is unreachable."
        )
    return await suspension.read()


async def _advance(suspension: Suspension, work: WorkRecord) -> WorkRecord:
    """Ends the suspension if visitors get the page, or if they never will. Otherwise it waits for a moment."""
    assert work.pending_switch
    cluster, waited = suspension.cluster, time.time() - work.pending_switch.time
    change = cluster.notifier.next_change(suspension.app)
    pods = await confirmation.pods_of(suspension, work.name)
    lasting_problem = await _lasting_problem(suspension, work, pods)
    problem = lasting_problem or await _serving_problem(suspension, work, pods)
    # The wait has a deadline, unlike a release's. The app's pods have been deleted, so it is offline in any case.
    if problem and not lasting_problem and waited < cluster.settings.release_timeout_seconds:
        if waited > confirmation.QUIET_SECONDS and not any(note.startswith("Waiting") for note in work.notes):
            await suspension.note(f"Waiting until the cluster serves the neutral page: {problem}.")
        await notifier.wait(change, _POLL_SECONDS)
        return await suspension.read()
    await asyncio.sleep(cluster.kubernetes_settings.kubernetes_ingress_delay_seconds)
    result = "The app is suspended. Its visitors get a neutral page."
    if problem:
        result = (
            f"The app is suspended, but the neutral page is not served: {problem}. Visitors may get the ingress "
            "controller's own error page. Tell the platform's operator."
        )
    return await suspension.change(lambda record, work: record.confirm_suspension(work, result))


async def _lasting_problem(suspension: Suspension, work: WorkRecord, pods: list[Object]) -> str | None:
    """Says why it is useless to wait for the page, or returns None."""
    if not await suspension.cluster.apps.get(Deployment, work.name):
        return "it has no Deployment"
    for pod in pods:
        if pod_status.release_failure(pod, suspension.cluster.settings.health_timeout_seconds):
            return f"its pod {pod['metadata']['name']}, which runs Caddy from the runtime image, has failed to start"
    return None


async def _serving_problem(suspension: Suspension, work: WorkRecord, pods: list[Object]) -> str | None:
    """Says why visitors may not get the page yet, or returns None if they do."""
    cluster = suspension.cluster
    if not (ready_pods := list(filter(pod_status.is_ready, pods))):
        return "none of its pods is ready"
    if problem := await confirmation.endpoints_problem(suspension, suspension.app, ready_pods, pods):
        return problem
    if address := cluster.kubernetes_settings.kubernetes_ingress_address:
        async with health.new_client() as controller:
            status, text = await host_name.get(controller, address, f"{work.slug}.{cluster.settings.app_domain}")
        if (status, text) != (suspended_page.STATUS, suspended_page.TEXT):
            return f"the ingress controller at {address} " + ("gives another answer" if status else "does not answer")
    return None
