"""Two replicas of each service as real processes, set up by the chart: TLS, S3, its roles and its migration."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import grpc
import pytest

from shiponce.client import Client, Tls, connection
from shiponce.dev.service import is_listening
from shiponce.orchestrator.kubernetes.record_store import record_of
from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_CANCELLED
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2 import Claim, ReleaseRequest
from shiponce.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from tests.support.ports import free_address
from tests.support.stack import Service
from tests.support.waiting import until
from tests.system.kubernetes.conftest import APPS, BUILDS, files


@pytest.fixture
def platform(cluster, tmp_path, dns_server):
    def replicas(role, **more):
        environment = {**cluster.environment(role), "SHIPONCE_DATA_DIR": str(tmp_path / "data"), **more}
        return [Service(role, free_address(), environment, tmp_path / f"{role}-{n}.log", is_listening) for n in (1, 2)]

    def addresses(services):
        return ",".join(each.address for each in services)

    certificate, key = str(cluster.plane.certificate), str(cluster.plane.key)
    orchestrators = replicas("orchestrator", SHIPONCE_TLS_CLIENT_CA_FILE=certificate)  # Mutual TLS, for this hop.
    own = {"SHIPONCE_TLS_CLIENT_CERT_FILE": certificate, "SHIPONCE_TLS_CLIENT_KEY_FILE": key}
    publishers = replicas(
        "publish",
        SHIPONCE_ORCHESTRATOR_ADDRESS=addresses(orchestrators),
        SHIPONCE_DNS_SERVERS=dns_server.address,
        **own,
    )
    try:
        for each in orchestrators + publishers:
            each.launch()
        for each in orchestrators + publishers:
            each.wait_until_ready()
        with Client(addresses(publishers), token=cluster.token, tls=Tls(cluster.plane.certificate)) as client:
            yield SimpleNamespace(client=client, orchestrators=orchestrators, publishers=publishers)
    finally:
        for each in orchestrators + publishers:
            each.kill()
            print(each.log.read_text()[-4000:] if each.log.exists() else "")


def passes_its_probe(cluster, service):
    command = cluster.node.pod_of(f"shiponce-{service.role}-").containers[0]["readinessProbe"]["exec"]["command"]
    command = [sys.executable, *command[1:3], service.address, *command[4:]]
    return subprocess.run(command, env=service.environment, capture_output=True).returncode == 0


def a_stale_owner_cannot_move_the_service(cluster, orchestrators):
    """Asks each replica for the release before the live one, with the fence before the current one."""
    (before,) = cluster.plane.list(APPS, "services")
    record = record_of(before)
    claim = Claim(project_id=record.project_id, fence=record.fence - 1)
    request = ReleaseRequest(claim=claim, deployment_id="stale", artifact=record.released[1], slug=record.slug)
    for each in orchestrators:
        certificate = cluster.plane.certificate
        channel = connection.open_channel(each.address, Tls(certificate, certificate, cluster.plane.key))
        with channel, pytest.raises(grpc.RpcError) as refusal:
            list(OrchestratorServiceStub(channel).Release(request, metadata=[("authorization", "Bearer test")]))
        assert detail_of(refusal.value, StaleFence).current_fence == record.fence
    (after,) = cluster.plane.list(APPS, "services")
    assert after["spec"] == before["spec"]


@pytest.mark.timeout(900)
def test_the_whole_life_of_an_app(cluster, platform, tmp_path):
    client = platform.client

    def source(page, script="", **settings):
        (folder := tmp_path / page).mkdir()
        for name, text in files(page, script, **settings).items():
            (folder / name).write_text(text)
        return client.upload(folder)

    assert passes_its_probe(cluster, platform.publishers[0]) and passes_its_probe(cluster, platform.orchestrators[0])
    doctor = [sys.executable, "-m", "shiponce.cli", "doctor"]
    environment = {**platform.publishers[0].environment, "SHIPONCE_PUBLISH_ADDRESS": platform.publishers[0].address}
    checked = subprocess.run(doctor, env=environment, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    checked = subprocess.run(
        doctor, env=platform.orchestrators[0].environment | environment, capture_output=True, text=True
    )
    assert checked.returncode == 0 and "the cluster lets it read" in checked.stdout, checked.stdout

    # The build counts on until it is told to stop, so that every kill lands in the middle of its output.
    counting = source("one", f"i=0; until [ -e {tmp_path}/enough ]; do echo count $((i += 1)); sleep 0.05; done")
    pods = set(cluster.node.pods)
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda _: client.publish("project", counting, slug="site"), range(3)))
    assert sum(result.started for result in results) == 1
    (first,) = {result.deployment_id for result in results}

    events, seen = client.watch(first, timeout=240), []

    def read_past_the_present():
        log = until(lambda: set(cluster.node.pods) - pods) and cluster.node.pod_of("build-").log("build")
        target = f"count {(log.read_bytes().count(b'count') if log.exists() else 0) + 5}"
        while not seen or seen[-1].log_line.text != target:
            seen.append(next(events))

    read_past_the_present()
    for pair in (platform.orchestrators, platform.publishers):  # Each in turn, so one of them had the work.
        pair[0].kill()
        read_past_the_present()
        pair[0].start()
        pair[1].kill()
        read_past_the_present()
    assert not passes_its_probe(cluster, platform.publishers[1])
    (tmp_path / "enough").touch()
    seen += events

    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    counted = [event.log_line.text for event in seen if event.log_line.text.startswith("count")]
    printed = cluster.node.pod_of("build-").log("build").read_bytes().count(b"count")
    assert counted == [f"count {n}" for n in range(1, printed + 1)]
    assert seen[-1].state_change.url == "http://site.apps.test" and cluster.visit("site") == "one"
    (job,) = cluster.plane.names(BUILDS, "jobs")
    assert first in job and len([key for key in set(cluster.node.pods) - pods if key[0] == BUILDS]) == 1

    hanging = client.publish("project", source("hangs", "echo started; sleep 600")).deployment_id
    assert any(event.log_line.text == "started" for event in client.watch(hanging, timeout=120))
    assert client.cancel(hanging).state == DEPLOYMENT_STATE_CANCELLED
    until(lambda: not cluster.plane.names(BUILDS, "pods"))
    assert cluster.node.pod_of(f"build-{hanging}").processes[-1].poll() is not None

    assert client.follow(client.publish("project", source("two"))).succeeded and cluster.visit("site") == "two"
    platform.orchestrators[1].start()
    a_stale_owner_cannot_move_the_service(cluster, platform.orchestrators)
    assert client.follow(client.rollback("project")).succeeded and cluster.visit("site") == "one"

    client.update_variables("project", {"KEY": "hunter22"})
    preview = client.preview("project", source("three", release=f'echo "${{KEY:-none}}" >> {tmp_path}/steps'))
    name = urlsplit(client.follow(preview).deployment.url).hostname.removesuffix(".apps.test")
    assert (cluster.visit(name), cluster.visit("site")) == ("three", "one")
    assert client.follow(client.promote("project", preview.deployment_id)).succeeded
    assert (tmp_path / "steps").read_text() == "none\nhunter22\n"
    assert client.follow(client.add_domain("project", "shop.custom.test")).succeeded
    (domain,) = client.list_domains("project")
    assert (domain.url, cluster.visit(domain.host)) == ("http://shop.custom.test", "three")

    assert client.follow(client.delete("project")).succeeded
    assert [cluster.visit(each) for each in ("site", name, domain.host)] == [None] * 3
