"""What a real API server does only under strain, from a scripted one."""

import json
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.kubernetes import api
from shiponce.orchestrator.kubernetes.backend import open_backend
from shiponce.orchestrator.kubernetes.builder import Result
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from tests.support.ports import free_port


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        code, body = self.server.answers.pop(0)
        self.send_response(code)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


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
    return {"metadata": {"name": "a", "resourceVersion": version, "labels": {"label": version}}}


async def test_a_throttled_call_is_repeated_but_not_for_ever(scripted):
    server, apps = scripted
    server.answers = [(429, {}), (429, {}), (200, service("1")), *[(429, {"message": "slow down"})] * 10]
    assert (await apps.get(Service, "a"))["metadata"]["resourceVersion"] == "1"
    with pytest.raises(api.Unavailable, match="slow down"):
        await apps.get(Service, "a")


async def test_a_watch_resumes_and_when_expired_starts_again(scripted):
    server, apps = scripted
    events = [("ADDED", service("1")), ("ERROR", {"code": 410, "message": "too old"}), ("ADDED", service("9"))]
    server.answers = [(200, {"type": kind, "object": body}) for kind, body in events]
    async with aclosing(apps.watch(Service, "label")) as changes:
        assert [await anext(changes), await anext(changes)] == ["1", "9"]
    assert ["resourceVersion=1" in path for path in server.paths] == [False, True, False]


async def test_a_missing_setting_or_a_wrong_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("not a kubeconfig")
    monkeypatch.setenv("SHIPONCE_KUBERNETES_CONFIG", str(tmp_path / "config"))
    with pytest.raises(SetupError, match="SHIPONCE_KUBERNETES_REGISTRY"):
        await open_backend(OrchestratorSettings()).__aenter__()
    for name in ("REGISTRY", "BUILDER_IMAGE", "RUNTIME_IMAGE"):
        monkeypatch.setenv(f"SHIPONCE_KUBERNETES_{name}", "name")
    with pytest.raises(SetupError, match="SHIPONCE_KUBERNETES_CONFIG"):
        await open_backend(OrchestratorSettings()).__aenter__()


@pytest.mark.parametrize("text", ["", "[]", '{"lines": "1"}', '{"other": 1}', '{"message": "\\ud800"}', "[" * 4096])
def test_a_result_that_a_build_garbled_is_ignored(text):
    assert Result.from_json(text) == Result()
