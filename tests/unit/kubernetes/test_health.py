"""The checks before and after a switch, against real servers that stand in for pods and the ingress controller."""

import itertools
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shiponce.orchestrator.failures import PlatformFailed, Unhealthy
from shiponce.orchestrator.kubernetes import health
from shiponce.orchestrator.kubernetes.confirmation import controller_problem
from shiponce.orchestrator.kubernetes.health import HealthCheck
from tests.support.ports import free_port

HOST = "shop.apps.test"
NOT_FOUND = (404, "404 page not found")


@pytest.fixture(autouse=True)
def no_other_ports_are_tried(monkeypatch):
    monkeypatch.setattr(health, "_USUAL_PORTS", ())


@pytest.fixture
def serve():
    """Starts a server and returns its port. `answer` gives the status and the body for a request's host."""

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = answer(self.headers["Host"])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.callback(server.shutdown)
        return server.server_port

    with ExitStack() as servers:
        yield serve


def pod(port, is_ready=True, is_late=False, **container_status):
    started = (datetime.now(UTC) - timedelta(hours=2 if is_late else 0)).isoformat()
    return {
        "metadata": {"creationTimestamp": started},
        "spec": {"containers": [{"ports": [{"containerPort": port}]}]},
        "status": {
            "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": started}}, **container_status}],
        },
    }


def check(health_path=""):
    return HealthCheck(HOST, health_path, timeout_seconds=3600, is_direct=True)


@pytest.mark.parametrize(("status", "health_path"), [(200, ""), (400, ""), (404, ""), (302, "/health")])
async def test_a_pod_passes_once_it_answers_and_is_ready(serve, status, health_path):
    port = serve(lambda _: (status, ""))
    assert await check(health_path).passes(pod(port))
    assert not await check(health_path).passes(pod(port, is_ready=False))


@pytest.mark.parametrize(("status", "health_path"), [(500, ""), (404, "/health")])
async def test_a_bad_status_fails_at_the_deadline(serve, status, health_path):
    port = serve(lambda _: (status, ""))
    assert not await check(health_path).passes(pod(port))
    with pytest.raises(Unhealthy, match=f"answers {health_path or '/'} with status {status}"):
        await check(health_path).passes(pod(port, is_late=True))


@pytest.mark.parametrize("health_path", ["", "/health"])
async def test_an_app_is_asked_by_its_host_name_and_fails_at_once_if_it_rejects_that(serve, health_path):
    def allowing(allowed):
        return serve(lambda host: (200, "") if host == allowed else (400, "<title>Bad Request (400)</title>"))

    assert await check(health_path).passes(pod(allowing(HOST)))
    with pytest.raises(Unhealthy, match="ALLOWED_HOSTS"):
        await check(health_path).passes(pod(allowing("example.com"), is_ready=False))


async def test_a_redirect_that_the_nodes_probe_follows_to_a_failure_is_named(serve):
    with pytest.raises(Unhealthy, match="redirects to a page that fails"):
        await check("/health").passes(pod(serve(lambda _: (302, "")), is_ready=False, is_late=True))


async def test_a_pod_that_answers_between_its_crashes_fails(serve):
    crashed = pod(serve(lambda _: (200, "")), lastState={"terminated": {"exitCode": 137}})
    with pytest.raises(Unhealthy, match=r"code 137.*memory"):
        await check().passes(crashed)


async def test_a_closed_port_is_the_apps_fault_unless_its_node_reaches_it(serve, monkeypatch):
    closed = free_port()
    with pytest.raises(PlatformFailed, match="orchestrator cannot connect"):
        await check().passes(pod(closed, is_late=True))
    with pytest.raises(Unhealthy, match="not only on localhost"):
        await check().passes(pod(closed, is_ready=False, is_late=True))
    monkeypatch.setattr(health, "_USUAL_PORTS", (closed, fixed := serve(lambda _: (200, ""))))
    with pytest.raises(Unhealthy, match=f"Put `port = {fixed}`"):
        await check().passes(pod(closed, is_ready=False, is_late=True))


@pytest.mark.parametrize(
    ("new", "through_controller", "problem"),
    [
        ((200, "new"), (200, "new"), None),
        ((200, "old"), (200, "old"), None),
        (NOT_FOUND, NOT_FOUND, None),  # Go's servers and Traefik have the same page.
        ((200, "new"), (200, "old"), "still serves the old release"),
        ((200, "new"), NOT_FOUND, "unknown host"),
        ((404, "no such page"), NOT_FOUND, "unknown host"),
        ((200, "new"), (503, "no available server"), "status 503"),
    ],
)
async def test_the_controllers_answer_must_be_one_that_the_new_pod_gives(serve, new, through_controller, problem):
    controller = serve(lambda host: through_controller if host == HOST else NOT_FOUND)
    pods = pod(serve(lambda _: new)), pod(serve(lambda _: (200, "old")))
    found = await controller_problem(f"http://127.0.0.1:{controller}", check(), *pods)
    assert problem in found if problem else found is None


async def test_a_page_that_changes_at_each_request_is_confirmed_by_a_controller_that_answers(serve):
    counter = itertools.count()
    port = serve(lambda host: (200, str(next(counter))) if host == HOST else NOT_FOUND)
    assert await controller_problem(f"http://127.0.0.1:{port}", check(), pod(port), None) is None
    assert "does not answer" in await controller_problem(f"http://127.0.0.1:{free_port()}", check(), pod(port), None)
