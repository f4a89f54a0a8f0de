"""Serves an app at its custom domains.

Each domain has an Ingress of its own, so one that cannot get a certificate holds up no other. It leads to the app's
Service, and so follows releases, renames and suspensions with no further write. It exists even while the app is not
live, because its name is what gives the host one owner in the cluster.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable

from shiponce.orchestrator.failures import DomainInUse, Unhealthy
from shiponce.orchestrator.kubernetes import app_manifests, confirmation, pod_status, routes
from shiponce.orchestrator.kubernetes.api import Object, RequestRejected
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of, removal_outcome
from shiponce.orchestrator.kubernetes.health import HealthCheck
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL, WORK_LABEL
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord, domain_route_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, RemoveRequest, RemoveResponse

DomainChange = Attachment[RemoveRequest]

_ISSUER_ANNOTATIONS = {"ClusterIssuer": "cert-manager.io/cluster-issuer", "Issuer": "cert-manager.io/issuer"}
_POLL_SECONDS = 0.5  # No watch reports that the ingress controller has changed.


def certificate_name(host: str) -> str:
    """Returns the name of a domain's TLS Secret. cert-manager gives its Certificate the same name."""
    return f"{domain_route_name(host)}-tls"


def url_of(host: str, kubernetes_settings: KubernetesSettings) -> str:
    return f"{'https' if kubernetes_settings.kubernetes_certificate_issuer else 'http'}://{host}"


async def start(change: DomainChange) -> None:
    """Makes the Ingresses of the new domains, unless an earlier call has done so."""
    cluster, hosts = change.cluster, change.request.domains
    await change.begin(name_prefix="domains")
    try:
        work = await change.change(lambda record, work: record.expect_domains(work, hosts))
        for host in [] if work.outcome else hosts:
            if not await routes.ensure_ingress(cluster, _ingress(host, change.app, work, cluster.kubernetes_settings)):
                await change.fail(DomainInUse(host))
                break
    except RequestRejected as error:
        await change.fail(pod_status.refusal_failure(error.cause))


async def follow(change: DomainChange) -> AsyncGenerator[RemoveResponse, None]:
    """Waits until the new domains are served, and then drops the old ones. Yields the log, and then the outcome."""
    cluster, began = change.cluster, time.monotonic()
    while True:
        work = await change.read()
        if not work.outcome:
            work = await _advance(change, work, waited=time.monotonic() - began)
        if notes := change.new_notes(work):
            yield RemoveResponse(lines=notes, cursor=bytes(change.cursor))
        if work.outcome:
            break
        await asyncio.sleep(_POLL_SECONDS)
    await cluster.collector.collect(change.app)
    if not failure_of(work):
        await asyncio.sleep(cluster.kubernetes_settings.kubernetes_ingress_delay_seconds)
    yield removal_outcome(work, change.cursor)


async def refresh(release: Attachment[ReleaseRequest], work: WorkRecord, hosts: Iterable[str]) -> None:
    """Gives the domains' Ingresses the operator's current settings. A release goes on even if that fails."""
    cluster = release.cluster
    for host in hosts:
        try:
            if not await routes.ensure_ingress(cluster, _ingress(host, release.app, work, cluster.kubernetes_settings)):
                await release.note("Another app is being served at one of this app's custom domains.")
        except RequestRejected:
            await release.note("The cluster refused to update a custom domain's Ingress. Tell the platform's operator.")


async def _advance(change: DomainChange, work: WorkRecord, waited: float) -> WorkRecord:
    cluster, request, record = change.cluster, change.request, await change.record()
    hosts = set(request.domains)
    added = sorted(hosts - set(record.domains))
    try:
        problem = await _serving_problem(change, record, added)
    except Unhealthy as error:
        return await change.fail(Unhealthy(f"{error} Keep the names that the list has now. Then add the domain again."))
    if problem:
        if waited > cluster.settings.release_timeout_seconds:
            return await change.fail(pod_status.platform_failure(f"The cluster did not serve {problem}"))
        if waited > confirmation.QUIET_SECONDS and not work.notes:
            return await change.note(f"Waiting until the cluster serves {problem}.")
        return work
    counts = f"{len(hosts)} custom {'domain' if len(hosts) == 1 else 'domains'}"
    notes = [f"The app has {counts}." + ("" if record.live or not hosts else " It is served there once it is live.")]
    return await change.change(lambda record, work: record.set_domains(work, request.claim.fence, hosts, notes))


async def _serving_problem(change: DomainChange, record: ClusterAppRecord, hosts: list[str]) -> str | None:
    """Names a host that the ingress controller does not send to the app, and says why. An offline app has none.

    It raises Unhealthy if the live app rejects one of the hosts.
    """
    settings, address = change.cluster.settings, change.cluster.kubernetes_settings.kubernetes_ingress_address
    if not change.cluster.kubernetes_settings.kubernetes_direct_checks or not hosts:
        return None
    if pod := next(filter(pod_status.is_ready, await confirmation.pods_of(change, record.live)), None):
        health_path = record.artifacts[record.released[0]].health_path
        for host in hosts:
            check = HealthCheck(host, health_path, settings.health_timeout_seconds, is_direct=True)
            await check.status_of(pod)
            if address and (problem := await confirmation.controller_problem(address, check, pod, None)):
                return f"{host}: {problem}"
    return None


def _ingress(host: str, app: str, work: WorkRecord, settings: KubernetesSettings) -> Object:
    annotations, tls_secret = settings.kubernetes_ingress_annotations, ""
    if issuer := settings.kubernetes_certificate_issuer:
        # cert-manager ignores an Ingress that names both kinds of issuer.
        annotations = {key: value for key, value in annotations.items() if key not in _ISSUER_ANNOTATIONS.values()}
        annotations[_ISSUER_ANNOTATIONS[settings.kubernetes_certificate_issuer_kind]] = issuer
        tls_secret = certificate_name(host)
    labels = {APP_LABEL: app, WORK_LABEL: work.name}
    return {
        "metadata": {"name": domain_route_name(host), "labels": labels, "annotations": annotations},
        "spec": app_manifests.ingress_spec(host, app, tls_secret, settings),
    }
