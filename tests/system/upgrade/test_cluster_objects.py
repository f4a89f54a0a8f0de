"""Today's orchestrator takes up the Kubernetes objects that the release's made, on a real API server."""

import os

import grpc
import pytest

from shiponce.client import Client, Tls, connection
from shiponce.dev.service import is_listening
from shiponce.v1.orchestrator_pb2 import Claim, ListServedAppsRequest, RemoveRequest
from shiponce.v1.orchestrator_pb2_grpc import AppAdminServiceStub, DomainServiceStub, OrchestratorServiceStub
from tests.support.ports import free_address
from tests.support.programs import need, unavailable
from tests.support.stack import Service
from tests.system.kubernetes.conftest import APPS, Installation, files


@pytest.fixture
def kubernetes(tmp_path_factory, database_url):
    for program in ("etcd", "kube-apiserver", "helm", "docker-registry", "weed", "buildah", "skopeo", "crane"):
        need(program)
    if os.geteuid():
        unavailable("This test runs buildah as root, as a build's pod does.")
    with Installation(tmp_path_factory, database_url) as installation:
        installation.start()
        yield installation
        assert not installation.node.errors


@pytest.fixture
def services(kubernetes, in_place, tmp_path):
    """Both run from `in_place`, with the chart's settings, on a schema that the chart's migration has not touched."""
    addresses = {"orchestrator": free_address(), "publish": free_address()}
    overrides = {
        "SHIPONCE_DATA_DIR": str(tmp_path / "data"),
        "SHIPONCE_ORCHESTRATOR_ADDRESS": addresses["orchestrator"],
        "SHIPONCE_DATABASE_SCHEMA": "released",
        "SHIPONCE_MIGRATE_AT_START": "true",
    }
    services = {}
    for role, address in addresses.items():
        variables = kubernetes.environment(role) | overrides
        services[role] = Service(role, address, variables, tmp_path / f"{role}.log", is_listening)
        services[role].command = in_place.shiponce("serve", role)
    try:
        for service in services.values():
            service.start()
        yield services
    finally:
        for service in services.values():
            service.kill()
            print(service.log.read_text()[-4000:] if service.log.exists() else "")


def the_released_replica_leaves_an_app_with_a_domain_alone(kubernetes, released, tmp_path):
    """Today's orchestrator runs beside it, as it does in the middle of an upgrade."""
    tls, token = Tls(kubernetes.plane.certificate), [("authorization", "Bearer test")]
    variables = kubernetes.environment("orchestrator") | {"SHIPONCE_DATA_DIR": str(tmp_path / "data")}
    today = Service("orchestrator", free_address(), variables, tmp_path / "today.log", is_listening)

    def call(service, stub, method, fence, **fields):
        request = RemoveRequest(claim=Claim(project_id="blog", fence=fence), deployment_id=f"d{fence}", **fields)
        with connection.open_channel(service.address, tls) as channel:
            return list(getattr(stub(channel), method)(request, metadata=token))[-1]

    try:
        today.start()
        assert call(today, DomainServiceStub, "SetDomains", 1, domains=["blog.custom.test"]).removed
        with pytest.raises(grpc.RpcError) as refusal:
            call(released, OrchestratorServiceStub, "Remove", 2)
        assert refusal.value.code() == grpc.StatusCode.INTERNAL and kubernetes.service_behind("blog.custom.test")
        assert call(today, DomainServiceStub, "SetDomains", 2).removed
        assert call(released, OrchestratorServiceStub, "Remove", 3).removed
    finally:
        today.kill()


@pytest.mark.timeout(900)
def test_a_live_app_stays_up_and_a_running_build_goes_live(kubernetes, services, in_place, tmp_path):
    def source(page, script=""):
        (folder := tmp_path / page).mkdir()
        for name, text in files(page, script).items():
            (folder / name).write_text(text)
        return folder

    tls = Tls(kubernetes.plane.certificate)
    with Client(services["publish"].address, token=kubernetes.token, tls=tls) as client:
        client.update_variables("shop", {"API_KEY": "hunter22"})
        first = client.publish("shop", source("one"), slug="shop")
        assert client.follow(first).succeeded
        live_pods = kubernetes.pods_behind("shop")
        the_released_replica_leaves_an_app_with_a_domain_alone(kubernetes, services["orchestrator"], tmp_path)
        held = f"echo started; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo key $API_KEY"
        building = client.publish("shop", source("two", held))
        assert any(event.log_line.text == "started" for event in client.watch(building.deployment_id, timeout=120))

        for service in services.values():
            service.stop()
        in_place.upgrade()
        services["orchestrator"].environment["SHIPONCE_KUBERNETES_INGRESS_ANNOTATIONS"] = '{"example.com/new": "c"}'
        for service in services.values():
            service.start()

        assert (kubernetes.visit("shop"), kubernetes.pods_behind("shop")) == ("one", live_pods)
        with connection.open_channel(services["orchestrator"].address, tls) as channel:
            list_apps = AppAdminServiceStub(channel).ListServedApps
            _, listed = list_apps(ListServedAppsRequest(), metadata=[("authorization", "Bearer test")]).apps
        assert (listed.project_id, listed.deployment_id) == ("shop", first.deployment_id)
        assert (listed.slug, listed.url, listed.suspended) == ("shop", "http://shop.apps.test", False)
        (tmp_path / "go").touch()
        assert client.follow(building, timeout=240).succeeded
        lines = [event.log_line.text for event in client.watch(building.deployment_id)]
        assert (lines.count("started"), lines.count("key ***")) == (1, 1)
        assert kubernetes.visit("shop") == "two"
        (ingress,) = kubernetes.plane.list(APPS, "ingresses")
        assert ingress["metadata"]["annotations"] == {"example.com/new": "c"}

        assert client.follow(client.rollback("shop")).succeeded
        assert kubernetes.visit("shop") == "one"
        assert client.follow(client.delete("shop")).succeeded
        assert kubernetes.visit("shop") is None
        assert not kubernetes.plane.names(APPS, "ingresses")
