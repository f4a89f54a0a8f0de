"""What a real API server does only under strain, mostly from a scripted one."""

import json
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.kubernetes import api
from shiponce.orchestrator.kubernetes.backend import open_backend
from shiponce.orchestrator.kubernetes.builder import StageResult
from shiponce.orchestrator.kubernetes.record import MAX_RETAINED
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from tests.support.ports import free_port
from tests.system.kubernetes.conftest import APPS


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        code, body = self.server.answers.pop(0)
        self.send_response(code)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body, ensure_ascii=False).encode() + b"\n")

    do_POST = do_GET


@pytest.fixture
async def scripted(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", free_port()), Scripted) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "u", "user": {"token": "dummy"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        async with api.connect(KubernetesSettings(kubernetes_config=tmp_path / "config")) as (apps, _):
            yield server, apps
        server.shutdown()


def service(version):
    return {
        "metadata": {
            "name": "a",
            "resourceVersion": version,
            "labels": {"label": version},
            "annotations": {"a": "\x85"},
        }
    }


async def test_a_throttled_call_is_repeated_but_not_for_ever(scripted):
    server, apps = scripted
    server.answers = [(429, {}), (429, {}), (200, service("1")), *[(429, {"message": "slow down"})] * 10]
    assert (await apps.get(Service, "a"))["metadata"]["resourceVersion"] == "1"
    with pytest.raises(api.ClusterUnavailable, match="slow down"):
        await apps.get(Service, "a")


@pytest.mark.parametrize(
    "gone", [(200, {"type": "ERROR", "object": {"code": 410}}), (410, {})], ids=["event", "status"]
)
async def test_a_watch_resumes_and_when_expired_starts_again(scripted, gone):
    server, apps = scripted
    events = [("ADDED", "1"), ("BOOKMARK", "2"), ("ADDED", "9")]
    server.answers = [(200, {"type": kind, "object": service(version)}) for kind, version in events]
    server.answers.insert(2, gone)
    async with aclosing(apps.watch(Service, "label")) as changes:
        assert [(await anext(changes)).metadata["resourceVersion"] for _ in range(2)] == ["1", "9"]
    assert [path.partition("resourceVersion=")[2] for path in server.paths] == ["", "1", "2", ""]


async def test_a_real_server_reports_changes_to_a_watch(cluster):
    def create(name):
        metadata = {"name": name, "labels": {"label": name}, "annotations": {"output": "\x85"}}
        cluster.plane.call("POST", APPS, "services", {"metadata": metadata, "spec": {"ports": [{"port": 80}]}})

    async with api.connect(KubernetesSettings()) as (apps, _), aclosing(apps.watch(Service, "label")) as changes:
        for name in ("before", "during"):
            create(name)
            assert (await anext(changes)).metadata["name"] == name


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        (409, "AlreadyExists", api.ObjectConflict),
        (409, "Conflict", api.ClusterUnavailable),
        (404, "NotFound", api.RequestRejected),
    ],
    ids=["it exists", "a quota is contended", "no namespace"],
)
async def test_an_object_is_taken_to_exist_only_if_it_does(scripted, code, reason, expected):
    server, apps = scripted
    server.answers = [(code, {"reason": reason})]
    with pytest.raises(api.ClusterUnavailable) as error:
        await apps.create(Service, service("1"))
    assert error.type is expected


async def test_a_missing_setting_or_a_wrong_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("not a kubeconfig")
    monkeypatch.setenv("SHIPONCE_KUBERNETES_CONFIG", str(tmp_path / "config"))
    with pytest.raises(SetupError, match="SHIPONCE_KUBERNETES_REGISTRY"):
        await open_backend(OrchestratorSettings()).__aenter__()
    for name in ("REGISTRY", "BUILDER_IMAGE", "RUNTIME_IMAGE"):
        monkeypatch.setenv(f"SHIPONCE_KUBERNETES_{name}", "name")
    with pytest.raises(SetupError, match="SHIPONCE_KUBERNETES_CONFIG"):
        await open_backend(OrchestratorSettings()).__aenter__()
    with pytest.raises(SetupError, match="SHIPONCE_RETAINED_RELEASES"):
        await open_backend(OrchestratorSettings(retained_releases=MAX_RETAINED + 1)).__aenter__()


@pytest.mark.parametrize("text", ["", "[]", '{"lines": "1"}', '{"other": 1}', '{"message": "\\ud800"}', "[" * 4096])
def test_a_result_that_a_build_garbled_is_ignored(text):
    assert StageResult.from_json(text) == StageResult()


@pytest.mark.parametrize("status", [400, 401, 403, 422, 501])
async def test_no_answer_of_the_api_server_tells_our_caller_that_nothing_changed(scripted, status):
    server, apps = scripted
    server.answers = [(status, {})]
    with pytest.raises(api.ClusterUnavailable) as error:
        await apps.create(Service, service("1"))
    assert error.value.code == grpc.StatusCode.UNAVAILABLE


async def test_a_watch_raises_an_error_other_than_expiry(scripted):
    server, apps = scripted
    server.answers = [(200, {"type": "ERROR", "object": {"code": 500, "message": "etcd is down"}})]
    with pytest.raises(api.ClusterUnavailable, match="etcd is down"):
        await anext(apps.watch(Service, "label"))
