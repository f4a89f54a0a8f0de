"""What test_conformance.py leaves out about a suspension: its real page, its confirmation, and a cluster in trouble."""

import asyncio

import httpx2
import pytest
from lightkube.resources.apps_v1 import Deployment

from shiponce.orchestrator import suspended_page
from shiponce.orchestrator.kubernetes import confirmation
from shiponce.orchestrator.kubernetes.api import Namespace, RequestRejected
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY, Variable
from shiponce.v1.orchestrator_pb2 import GetOutputRequest
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.running_pods import RunningPods
from tests.system.kubernetes.test_failures import fails


@pytest.fixture
async def controller():
    """An ingress controller that gives one answer, which starts as a proxy's own 503."""
    answer = {"text": "no available server", "requests": []}

    async def respond(reader, writer):
        answer["requests"].append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(f"HTTP/1.0 503 Unavailable\r\n\r\n{answer['text']}".encode())
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", answer


async def test_a_suspension_ends_once_the_app_has_stopped_and_the_controller_serves_the_page(
    cluster, settings, caller, podman, runtime, controller, monkeypatch
):
    address, answer = controller
    settings.drain_seconds = 3600
    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()), variables=[Variable(name="KEY", value="k")])
        assert (await caller.release(2, artifact, labels={"plan": "free"}).until()).last.url
        crashing = await caller.built(3, await caller.upload(files(behaviour="crash")))

    with monkeypatch.context() as patch:
        patch.setenv("SHIPONCE_KUBERNETES_DIRECT_CHECKS", "true")
        patch.setenv("SHIPONCE_KUBERNETES_INGRESS_ADDRESS", address)
        patch.setattr(confirmation, "QUIET_SECONDS", 0)
        async with running(settings):
            first = await caller.suspend(4).until("Waiting until")
            await eventually(lambda: len(answer["requests"]) > 1)
            first.call.cancel()
            assert b"app.apps.test" in answer["requests"][0] and cluster.visit("app") == "suspended"
            answer["text"] = suspended_page.TEXT
            rest = await caller.suspend(5, deployment="app-4", cursor=first.cursor).until()
            assert rest.last.removed and rest.lines == ["The app is suspended. Its visitors get a neutral page."]

    (pod,) = cluster.pods_behind("app")
    assert cluster.plane.names(APPS, "pods") == {pod.metadata["name"]} and not cluster.plane.names(APPS, "secrets")
    with RunningPods(podman, runtime) as pods:
        for method, path in (("GET", "/"), ("POST", "/any/path?x=1")):
            page = httpx2.request(method, pods.origin_of(pod) + path, trust_env=False, timeout=60)
            assert (page.status_code, page.text) == (suspended_page.STATUS, suspended_page.TEXT)
            assert all(page.headers[name] == value for name, value in suspended_page.HEADERS.items())

    async with running(settings):
        assert not (await caller.call("GetOutput", GetOutputRequest(project_id="app", max_lines=10))).lines
        await fails(caller.release(6, crashing), FAILURE_KIND_UNHEALTHY, "exited")
        for fence in range(7, 12):  # The record then no longer has the last release.
            await caller.stop(fence)
        (listed,) = await caller.served_apps()
        assert (listed.deployment_id, listed.url, listed.labels) == ("app-2", "http://app.apps.test", {"plan": "free"})
        assert listed.suspended and cluster.visit("app") == "suspended"
        assert (await caller.release(12, artifact).until()).last.url and cluster.visit("app") == "one"
        assert not (await caller.served_apps())[0].suspended


async def test_an_app_goes_offline_even_if_the_page_cannot_be_served(cluster, settings, caller, monkeypatch):
    create = Namespace.create

    async def refuse_the_page(namespace, kind, body):
        if kind is Deployment and body["metadata"]["name"].startswith("suspend-app-4"):
            raise RequestRejected("exceeded quota")
        await create(namespace, kind, body)

    async def suspended_log(fence):
        suspension = await caller.suspend(fence).until()
        assert suspension.last.removed and "the neutral page is not served" in suspension.lines[-1]
        assert cluster.visit("app") is None and cluster.plane.names(APPS, "ingresses") == {"route-app"}
        assert not any(name.startswith("release-") for name in cluster.plane.names(APPS, "pods"))
        return " ".join(suspension.lines)

    monkeypatch.setattr(Namespace, "create", refuse_the_page)
    monkeypatch.setenv("SHIPONCE_KUBERNETES_RUNTIME_IMAGE", f"{cluster.registry.address}/missing")
    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()))
        assert "has failed to start" in await suspended_log(2)
        assert (await caller.release(3, artifact).until()).last.url
        assert "exceeded quota" in await suspended_log(4)
        (listed,) = await caller.served_apps()
        assert listed.suspended and listed.deployment_id == "app-3"
        assert (await caller.release(5, artifact).until()).last.url
    cluster.node.set_full(True)
    async with running(settings.model_copy(update={"release_timeout_seconds": 1})):
        assert "none of its pods is ready" in await suspended_log(6)
