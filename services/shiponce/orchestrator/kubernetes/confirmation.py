"""Waits, after a switch, until the ingress controller sends visitors to the new release.

A switch is only a write to the Service. Kubernetes then rewrites the Service's EndpointSlices, and the ingress
controller acts on those some seconds later. No controller reports when it has done so.

The wait has no deadline, as on `local`: some visitors may already get the release, so it must not end as failed.
A preview does have one, because nobody has been given its address yet, and the live app's deployments wait behind it.
"""

import asyncio
import secrets
import time

from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.discovery_v1 import EndpointSlice

from shiponce.orchestrator import host_name
from shiponce.orchestrator.failures import Failed, Unhealthy
from shiponce.orchestrator.kubernetes import health, pod_status
from shiponce.orchestrator.kubernetes.api import Object, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, Request
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.v1.orchestrator_pb2 import ReleaseRequest

QUIET_SECONDS = 10  # A wait that is shorter than this is not mentioned in the log.
_PROXY_ERRORS = (502, 503, 504)


async def advance(release: Attachment[ReleaseRequest], work: WorkRecord, check: health.HealthCheck) -> WorkRecord:
    """Confirms the pending switch if it has taken effect. Returns the updated work."""
    assert work.pending_switch
    cluster, waited = release.cluster, time.time() - work.pending_switch.time
    new_pods = await pods_of(release, work.name)
    if not await cluster.apps.get(Deployment, work.name):
        # Someone has deleted the release by hand, so it can never be served, and waiting would never end.
        return await _undo(release, pod_status.platform_failure("The release's Deployment was deleted"))
    if _crash_of(new_pods, check):
        # Visitors may have seen this release, so it must not end as failed. It is a live app that has crashed.
        return await _confirm(release, work, check)
    ready_pods = list(filter(pod_status.is_ready, new_pods))
    problem: str | None = "none of its pods is ready"
    if ready_pods:
        problem = await endpoints_problem(release, work.name if work.is_preview else release.app, ready_pods, new_pods)
    if not problem and (address := cluster.kubernetes_settings.kubernetes_ingress_address):
        old_pods = list(filter(pod_status.is_ready, await pods_of(release, work.pending_switch.old_release)))
        problem = await controller_problem(address, check, ready_pods[0], old_pods[0] if old_pods else None)
    if not problem:
        return await _confirm(release, work, check)
    if work.is_preview and waited > cluster.settings.release_timeout_seconds:
        cause = f"The cluster did not serve the preview in time: {problem}"
        return await _undo(release, pod_status.platform_failure(cause))
    if waited > QUIET_SECONDS and not any(note.startswith("Waiting until") for note in work.notes):
        advice = "If this lasts, tell the platform's operator."
        return await release.note(f"Waiting until the cluster serves this release: {problem}. {advice}")
    return work


async def controller_problem(address: str, check: health.HealthCheck, new: Object, old: Object | None) -> str | None:
    """Says why the ingress controller's answer cannot have come from the pod `new`, or returns None if it can.

    A page may differ at each request, so the answer need not equal the pod's. It is rejected only if it is a proxy
    error, the controller's answer for an unknown host, or the answer of the pod `old`.
    """
    url = address.rstrip("/") + check.path
    # With these headers, a pod answers as it would through the controller.
    forwarded = {"x-forwarded-proto": address.partition(":")[0], "x-forwarded-host": check.host}
    async with health.new_client() as controller, health.new_client(forwarded) as pods:
        answer = status, _ = await host_name.get(controller, url, check.host)
        if status is None:
            return f"the ingress controller does not answer at {address}"
        if answer == await host_name.get(pods, health.origin_of(new) + check.path, check.host):
            return None
        if status in _PROXY_ERRORS:
            return f"the ingress controller answers with status {status}"
        unknown_host = f"unused-{secrets.token_hex(8)}.{check.host.partition('.')[2]}"
        if answer == await host_name.get(controller, url, unknown_host):
            return f"the ingress controller at {address} answers as for an unknown host, with status {status}"
        if old and answer == await host_name.get(pods, health.origin_of(old) + check.path, check.host):
            return "the ingress controller still serves the old release"
    return None


async def endpoints_problem(
    release: Attachment[Request], service: str, ready: list[Object], new: list[Object]
) -> str | None:
    """Says why the Service's endpoints are not the pods `new`, of which `ready` are ready, or returns None."""
    try:
        slices = await release.cluster.apps.list(EndpointSlice, {"kubernetes.io/service-name": service})
    except RequestRejected:
        # Roles that were written for an earlier version lack this right.
        await release.note("The Service's endpoints were not checked: the orchestrator may not list EndpointSlices.")
        return None
    endpoints = [endpoint for each in slices for endpoint in each.get("endpoints") or []]
    serving = {each.get("targetRef", {}).get("name") for each in endpoints if each.get("conditions", {}).get("ready")}
    # Every ready pod of the new release must be a ready endpoint, and no pod of another release may be one.
    return None if _names(ready) <= serving <= _names(new) else "the Service's endpoints are not yet its pods"


async def _confirm(release: Attachment[ReleaseRequest], work: WorkRecord, check: health.HealthCheck) -> WorkRecord:
    cluster = release.cluster
    # The check reached only one of the controller's replicas, and cannot tell apart two releases that give the same
    # answer. This delay gives the controller time to apply the switch in both cases.
    await asyncio.sleep(cluster.kubernetes_settings.kubernetes_ingress_delay_seconds)
    if crash := _crash_of(await pods_of(release, work.name), check):
        if work.is_preview:
            await release.note(f"The preview crashed just after it started. {crash}")
        else:
            await release.note(f"The app crashed just after it went live. Roll back if it does not recover. {crash}")
    return await release.change(lambda record, work: record.confirm_switch(work, cluster.settings.drain_seconds))


def _crash_of(pods: list[Object], check: health.HealthCheck) -> Unhealthy | None:
    failures = (pod_status.release_failure(pod, check.timeout_seconds) for pod in pods)
    return next((failure for failure in failures if isinstance(failure, Unhealthy)), None)


async def _undo(release: Attachment[ReleaseRequest], failure: Failed) -> WorkRecord:
    fence = release.request.claim.fence
    return await release.change(lambda record, work: record.undo_switch(work, fence, failure))


async def pods_of(release: Attachment[Request], work_name: str) -> list[Object]:
    cluster = release.cluster
    replicas = cluster.kubernetes_settings.kubernetes_app_replicas
    return await cluster.pods.find(cluster.apps, work_name, expected=replicas) if work_name else []


def _names(pods: list[Object]) -> set[str]:
    return {pod["metadata"]["name"] for pod in pods}
