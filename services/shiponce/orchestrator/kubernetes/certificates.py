"""Reads the state of custom domains' certificates from cert-manager's Certificate objects."""

import asyncio
from datetime import UTC, datetime

from lightkube.generic_resource import create_namespaced_resource

from shiponce.orchestrator.kubernetes import domains, pod_status, record_store
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Object
from shiponce.orchestrator.kubernetes.attachment import Cluster
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.v1 import domains_pb2 as pb

_CERTIFICATE = create_namespaced_resource("cert-manager.io", "v1", "Certificate", "certificates")
_READ_SECONDS = 0.8  # DescribeDomains must answer within a second.
_MAX_DETAIL_CHARACTERS = 500


async def describe_domains(cluster: Cluster, project_id: str) -> list[pb.Domain]:
    deadline = asyncio.get_running_loop().time() + _READ_SECONDS
    try:
        async with asyncio.timeout_at(deadline):
            record = await record_store.read(cluster.apps, app_name(project_id))
    except TimeoutError as error:
        raise ClusterUnavailable("the API server did not answer in time") from error
    hosts = record.domains if record else []
    found = await asyncio.gather(*(_certificate_of(cluster, host, deadline) for host in hosts))
    return [
        pb.Domain(host=host, url=domains.url_of(host, cluster.kubernetes_settings), certificate=certificate)
        for host, certificate in zip(hosts, found, strict=True)
    ]


async def _certificate_of(cluster: Cluster, host: str, deadline: float) -> pb.Certificate:
    if not cluster.kubernetes_settings.kubernetes_certificate_issuer:
        detail = "The platform's operator has named no issuer of certificates."
        return pb.Certificate(state=pb.CERTIFICATE_STATE_NOT_MANAGED, detail=detail)
    try:
        async with asyncio.timeout_at(deadline):
            found = await cluster.apps.get(_CERTIFICATE, domains.certificate_name(host))
    except (ClusterUnavailable, TimeoutError):
        return pb.Certificate(detail="The cluster did not say. If this lasts, tell the platform's operator.")
    if not found:
        detail = (
            "cert-manager has not begun to get one. If this lasts, remove the domain and add it again, and then ask "
            "the platform's operator to check that cert-manager runs."
        )
        return pb.Certificate(state=pb.CERTIFICATE_STATE_PENDING, detail=detail)
    return _state_of(found)


def _state_of(found: Object) -> pb.Certificate:
    status = found.get("status", {})
    expiry = datetime.fromisoformat(status["notAfter"]) if "notAfter" in status else None
    if "lastFailureTime" in status:  # cert-manager removes this when an attempt succeeds.
        cause = (pod_status.condition(found, "Issuing", "False") or {}).get("message", "")[:_MAX_DETAIL_CHARACTERS]
        detail = f"The last attempt failed, and will be repeated. Check that DNS leads to this platform. {cause}"
        return pb.Certificate(state=pb.CERTIFICATE_STATE_FAILED, detail=detail.strip())
    if expiry and expiry < datetime.now(UTC):
        detail = "It has expired. Check that DNS leads to this platform, and tell the platform's operator."
        return pb.Certificate(state=pb.CERTIFICATE_STATE_FAILED, detail=detail)
    if expiry and pod_status.condition(found, "Ready"):
        certificate = pb.Certificate(state=pb.CERTIFICATE_STATE_ISSUED)
        certificate.expire_time.FromDatetime(expiry)
        return certificate
    return pb.Certificate(state=pb.CERTIFICATE_STATE_PENDING, detail="It is issued once DNS leads to this platform.")
