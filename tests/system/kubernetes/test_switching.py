"""What a release writes for the ingress controller, in which order, and when it reports success."""

import json

import pytest
from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.kubernetes.api import Namespace
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.test_failures import fails

SERVICE = f"services/{app_name('app')}"
SLICES = f"apis/discovery.k8s.io/v1/namespaces/{APPS}/endpointslices"


@pytest.fixture
def lagging_endpoints(cluster):
    """Gives the app's Service an endpoint that stays, as an old pod's does while Kubernetes is behind."""

    def begin():
        metadata = {"name": "lagging", "labels": {"kubernetes.io/service-name": app_name("app")}}
        endpoint = {"addresses": ["198.19.0.1"], "conditions": {"ready": True}}
        body = {"metadata": metadata, "addressType": "IPv4", "endpoints": [endpoint]}
        cluster.plane.http.post(SLICES, json=body).raise_for_status()

    yield begin
    cluster.plane.http.delete(f"{SLICES}/lagging")


async def test_a_switch_succeeds_once_it_is_served_and_is_undone_only_if_its_release_is_deleted(
    cluster, settings, caller, lagging_endpoints, monkeypatch
):
    settings.drain_seconds, plane = 0, cluster.plane
    monkeypatch.setattr("shiponce.orchestrator.kubernetes.confirmation.QUIET_SECONDS", 0)
    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()))
        first = cluster.pods_behind("app")
        lagging_endpoints()

        never_served = await caller.release(2, artifact, slug="new").until("endpoints are not yet")
        assert cluster.pods_behind("app") != first
        (name,) = (name for name in plane.names(APPS, "deployments") if name.startswith("release-app-2"))
        plane.call("DELETE", APPS, f"deployments/{name}")
        await fails(never_served, FAILURE_KIND_PLATFORM, "Deployment was deleted")
        assert cluster.pods_behind("app") == first and plane.names(APPS, "ingresses") == {"route-app"}

        (await caller.release(4, artifact, slug="new").until("endpoints are not yet")).call.cancel()
    async with running(settings):  # Another replica, whose first sweep must spare the old release and the old slug.
        renaming = await caller.release(5, artifact, slug="new", deployment="app-4").until("endpoints are not yet")
        assert plane.names(APPS, "ingresses") == {"route-app", "route-new"} and not first[0].deleted.is_set()
        plane.http.delete(f"{SLICES}/lagging").raise_for_status()
        assert (await renaming.until()).lines[-1] == "Serving at http://new.apps.test"
        assert plane.names(APPS, "ingresses") == {"route-new"}
        await eventually(first[0].deleted.is_set)

        lagging_endpoints()
        crashing = await caller.release(6, artifact, slug="new").until("endpoints are not yet")
        cluster.node.pod_of("release-app-6").crash({"exitCode": 3})
        assert (await crashing.until("crashed just after it went live")).lines
        assert (await crashing.until()).last.url  # Visitors may have seen it, so it cannot end as failed.


async def test_an_ingress_never_points_at_an_external_name(cluster, serving, caller, monkeypatch):
    seen = []

    def note_service_type(method):
        real = getattr(Namespace, method)

        async def noting(namespace, kind, body, **options):
            if kind is Ingress:
                seen.append((method, cluster.plane.call("GET", APPS, SERVICE)["spec"]["type"]))
            await real(namespace, kind, body, **options)

        monkeypatch.setattr(Namespace, method, noting)

    note_service_type("create")
    note_service_type("delete")
    await caller.publish(1, await caller.upload(files()))
    await caller.remove(2).until()
    assert set(seen) == {("create", "ClusterIP"), ("delete", "ClusterIP")}
    assert cluster.plane.call("GET", APPS, SERVICE)["spec"]["type"] == "ExternalName"


async def test_an_annotation_goes_when_the_operator_removes_it_and_a_controllers_stays(
    cluster, settings, caller, monkeypatch
):
    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()))
    theirs = {"metadata": {"annotations": {"controller/state": "kept"}}}
    cluster.plane.call("PATCH", APPS, "ingresses/route-app", theirs, fieldManager="controller")
    for fence, configured in ((2, {"example.com/new": "c"}), (3, {})):
        monkeypatch.setenv("SHIPONCE_KUBERNETES_INGRESS_ANNOTATIONS", json.dumps(configured))
        async with running(settings):
            assert (await caller.release(fence, artifact).until()).last.url
        annotations = cluster.plane.call("GET", APPS, "ingresses/route-app")["metadata"]["annotations"]
        assert annotations == {"controller/state": "kept", **configured}


async def test_a_pod_gets_its_port_its_probes_and_its_variables(cluster, serving, caller):
    def endpoint_ports():
        slices = cluster.plane.http.get(SLICES, params={"labelSelector": "shiponce/app"}).json()["items"]
        return [port["port"] for each in slices if each["endpoints"] for port in each["ports"]]

    def live():
        (pod,) = cluster.pods_behind("app")
        (container,) = pod.containers
        assert "readinessProbe" not in container
        return container, pod.prepare(container)[0]

    source = files()
    source["Dockerfile"] += 'EXPOSE 443 80 53/udp\nCMD ["/server"]\n'
    await caller.publish(1, await caller.upload(source))
    container, variables = live()
    assert (variables["PORT"], variables["PYTHONUNBUFFERED"], endpoint_ports()) == ("80", "1", [80])
    assert "livenessProbe" not in container and "sleep" in container["lifecycle"]["preStop"]

    source["Dockerfile"] += "CMD server\n"
    source["shiponce.toml"] += 'port = 3000\nhealth_path = "/health"\n'
    own = [Variable(name="PYTHONUNBUFFERED", value="")]
    artifact = await caller.publish(2, await caller.upload(source), variables=own)
    container, variables = live()
    assert (variables["PORT"], variables["PYTHONUNBUFFERED"], endpoint_ports()) == ("3000", "", [3000])
    assert "exec" in container["lifecycle"]["preStop"]
    for probe in ("startupProbe", "livenessProbe"):
        request = container[probe]["httpGet"]
        assert (request["port"], request["path"]) == (3000, "/health")
        assert {"name": "Host", "value": "app.apps.test"} in request["httpHeaders"]

    # A released orchestrator writes this number. The next call to a new one corrects it.
    cluster.plane.call("PATCH", APPS, SERVICE, {"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}})
    await caller.release(2, artifact).until()
    assert cluster.plane.call("GET", APPS, SERVICE)["spec"]["ports"][0]["targetPort"] == "http"
