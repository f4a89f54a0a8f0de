"""What test_conformance.py leaves out about custom domains: cert-manager's side, and the ingress controller's."""

import asyncio
import re

from shiponce.orchestrator.kubernetes import confirmation, health
from shiponce.orchestrator.kubernetes.record import app_name, domain_route_name
from shiponce.orchestrator.server import running
from shiponce.v1 import domains_pb2 as pb
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY
from shiponce.v1.orchestrator_pb2 import DescribeDomainsRequest
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.test_failures import fails

# cert-manager does not run here. These tests write its Certificate objects, with the statuses that it documents.
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = {
    "metadata": {"name": "certificates.cert-manager.io"},
    "spec": {
        "group": "cert-manager.io",
        "scope": "Namespaced",
        "names": {"kind": "Certificate", "plural": "certificates"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": SCHEMA}],
    },
}
READY = [{"type": "Ready", "status": "True"}]
REFUSED = [{"type": "Issuing", "status": "False", "reason": "Failed", "message": "The order is invalid."}]
LONGEST = ".".join(["w" * 61] * 4) + ".test"
STATUSES = {
    "a.custom.test": ({"conditions": READY, "notAfter": "2999-01-01T00:00:00Z"}, pb.CERTIFICATE_STATE_ISSUED),
    "b.custom.test": ({"conditions": READY, "notAfter": "2001-01-01T00:00:00Z"}, pb.CERTIFICATE_STATE_FAILED),
    "c.custom.test": ({"conditions": REFUSED, "lastFailureTime": "2001-01-01T00:00:00Z"}, pb.CERTIFICATE_STATE_FAILED),
    LONGEST: ({"conditions": [{"type": "Issuing", "status": "True"}]}, pb.CERTIFICATE_STATE_PENDING),
}


async def test_each_domain_has_a_certificate_of_its_own(cluster, settings, caller, monkeypatch):
    plane = cluster.plane

    async def described():
        return (await caller.call("DescribeDomains", DescribeDomainsRequest(project_id="app"))).domains

    async with running(settings):
        assert (await caller.capabilities()).own_domains == ["apps.test"]
        assert (await caller.set_domains(1, list(STATUSES)).until()).last.removed
        assert plane.call("GET", APPS, f"services/{app_name('app')}")["spec"]["type"] == "ClusterIP"
        first = (await described())[0]
        assert (first.url, first.certificate.state) == ("http://a.custom.test", pb.CERTIFICATE_STATE_NOT_MANAGED)

    monkeypatch.setenv("SHIPONCE_KUBERNETES_CERTIFICATE_ISSUER", "acme")
    monkeypatch.setenv("SHIPONCE_KUBERNETES_INGRESS_ANNOTATIONS", '{"a": "b", "cert-manager.io/issuer": "for-slugs"}')
    async with running(settings):
        await caller.publish(2, await caller.upload(files()))  # This gives the domains the new settings.
        assert {each.certificate.state for each in await described()} == {pb.CERTIFICATE_STATE_PENDING}

        plane.http.post("apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=DEFINITION).raise_for_status()
        certificates = f"apis/cert-manager.io/v1/namespaces/{APPS}/certificates"
        await eventually(lambda: plane.http.get(certificates).is_success)
        for host, (status, _) in STATUSES.items():
            ingress = plane.call("GET", APPS, f"ingresses/{domain_route_name(host)}")
            assert ingress["metadata"]["annotations"] == {"a": "b", "cert-manager.io/cluster-issuer": "acme"}
            (tls,) = ingress["spec"]["tls"]
            assert tls["hosts"] == [host]
            body = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": tls["secretName"]}}
            plane.http.post(certificates, json={**body, "status": status}).raise_for_status()
        issued, _, refused, _ = domains = await described()
        assert [each.certificate.state for each in domains] == [state for _, state in STATUSES.values()]
        assert (issued.url, issued.certificate.expire_time.ToDatetime().year) == ("https://a.custom.test", 2999)
        assert "The order is invalid." in refused.certificate.detail


async def test_a_domain_is_added_only_once_the_controller_serves_it(cluster, settings, caller, monkeypatch):
    served_hosts = []

    async def controller(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        # The whole name is compared, because the orchestrator also asks for a random one, which may end like another.
        host = re.search(rb"(?i)\nhost: (\S+)", request)[1]
        is_served = b"/as-the-pod" in request or host in served_hosts
        answer = b"HTTP/1.0 200 OK\r\n\r\none" if is_served else b"HTTP/1.0 404 Not Found\r\n\r\n"
        writer.write(b"HTTP/1.0 400 Bad Request\r\n\r\nDisallowedHost" if host == b"c.custom.test" else answer)
        writer.close()

    async with running(settings):
        await caller.publish(1, await caller.upload(files()))
    async with await asyncio.start_server(controller, "127.0.0.1", 0) as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("SHIPONCE_KUBERNETES_DIRECT_CHECKS", "true")
        monkeypatch.setenv("SHIPONCE_KUBERNETES_INGRESS_ADDRESS", address)
        monkeypatch.setattr(health, "origin_of", lambda pod: f"{address}/as-the-pod")
        monkeypatch.setattr(confirmation, "QUIET_SECONDS", 0)
        async with running(settings):
            adding = await caller.set_domains(2, ["a.custom.test"]).until("as for an unknown host")
            served_hosts.append(b"a.custom.test")
            assert (await adding.until()).last.removed
        async with running(settings.model_copy(update={"release_timeout_seconds": 1})):
            adding = caller.set_domains(3, ["a.custom.test", "b.custom.test"])
            await fails(adding, FAILURE_KIND_PLATFORM, "did not serve b.custom.test")
        monkeypatch.setenv("SHIPONCE_KUBERNETES_INGRESS_ADDRESS", "")
        async with running(settings):
            adding = caller.set_domains(4, ["a.custom.test", "c.custom.test"])
            await fails(adding, FAILURE_KIND_UNHEALTHY, "ALLOWED_HOSTS")
            assert await caller.hosts() == ["a.custom.test"] and cluster.visit("c.custom.test") is None
    assert (cluster.visit("a.custom.test"), cluster.visit("b.custom.test")) == ("one", None)
