"""What the gateway does with a request's host name, given only the files of its routes."""

import http.client
import http.server
import threading
from contextlib import closing

import pytest

from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.routes import Routes
from shiponce.rpc.route_names import new_preview_name
from tests.support.ports import free_port


class _WantsToBeIndexed(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            return
        self.send_response(int(self.path[1:] or 200))
        self.send_header("X-Robots-Tag", "all")
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def app_port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), _WantsToBeIndexed) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
async def routes(local_settings):
    local_settings.data_dir.mkdir()
    gateway = Gateway(local_settings)
    await gateway.ensure_running()
    return Routes(gateway.folder)


@pytest.fixture
def site(tmp_path):
    def make(text):
        (tmp_path / text).mkdir()
        (tmp_path / text / "index.html").write_text(text)
        return tmp_path / text

    return make


@pytest.fixture
def visit(local_settings):
    def get(host, path="/"):
        with closing(http.client.HTTPConnection(local_settings.gateway_address, timeout=60)) as connection:
            connection.request("GET", path, headers={"Host": host})
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    return get


async def test_every_answer_of_a_preview_keeps_search_engines_away(routes, site, app_port, visit):
    static, server, gone = new_preview_name(), new_preview_name(), new_preview_name()
    routes.serve_site("project", static, site("page"), ())
    routes.serve_port("project", server, app_port, ())
    routes.serve_port("project", "live", app_port, ())
    for name, path, status in [
        (static, "/", 200),
        (static.upper(), "/", 200),
        (static, "/missing.js", 404),
        (static, "/index.html/", 308),
        (server, "/", 200),
        (server, "/302", 302),
        (server, "/404", 404),
        (server, "/500", 500),
        (server, "/crash", 502),
        (gone, "/", 404),
    ]:
        answer = visit(f"{name}.localhost:80", path)
        assert (answer.status, answer.headers.get_all("X-Robots-Tag")) == (status, ["noindex, nofollow"]), path
    assert visit("live.localhost").headers.get_all("X-Robots-Tag") == ["all"]
