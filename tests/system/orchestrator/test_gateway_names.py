"""What the gateway does with a request's host name, given only the files of its routes."""

import http.client
import http.server
import threading
from contextlib import closing

import pytest

from shiponce.orchestrator.failures import DomainInUse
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


async def test_a_host_may_be_spelt_in_any_way_but_is_never_a_path_or_a_pattern(routes, site, visit):
    longest = ".".join(["a" * 63] * 3 + ["b" * 61])
    most_labels = ".".join("a" * 127)
    routes.serve_site("project", "shop", site("shop"), ())
    routes.serve_site("other", "localhost", site("other"), ())
    routes.domains.replace("project", ["shop.example.com", "shop.suspended", longest, most_labels], "shop")
    for host in ("shop.example.com", "shop.localhost", "shop.suspended", longest, most_labels):
        for spelling in (host, host.upper(), f"{host}.", f"{host}:8080", f"{host.title()}.:65535"):
            assert visit(spelling).text == "shop", spelling
    for host in [
        *("example.com", "www.shop.example.com", "a.shop.localhost", "shop", "localhost", "127.0.0.1", "[::1]:80", ""),
        *("*", "*.example.com", "shop.example.co?", "[s]hop.example.com", "*.localhost", "sho[p].localhost"),
        *(".", "..", "../sites/shop", "shop.example.com/", "shop.example.com/.", "..%2fsites%2fshop", "..\\sites"),
        *(".shop.example.com", "shop.example.com..", "shop..example.com", "shop.example.com:x", f"A.{most_labels}"),
        *("{query.host}", "{env.GATEWAY_TOKEN}.localhost", "A." * 20_000),
    ]:
        answer = visit(host, "/?host=shop.example.com")
        assert answer.status == 400 or answer.text == "No app is published at this address.", host


async def test_a_domain_leads_only_to_a_slug_that_its_project_owns(routes, site, visit):
    routes.serve_site("project", "shop", site("shop"), ())
    routes.domains.replace("project", ["shop.example.com"], "shop")
    routes.serve_site("project", new_preview_name(), site("preview"), ())
    with pytest.raises(DomainInUse):
        routes.domains.replace("other", ["other.example.com", "shop.example.com"], None)
    assert not routes.domains.has_any("other")
    answer = visit("shop.example.com")
    assert answer.text == "shop" and "X-Robots-Tag" not in answer.headers

    routes.drop("project", ["shop"])
    routes.serve_site("other", "shop", site("other"), ())
    assert visit("shop.example.com").status == 404

    # A version that knows no domains gives the project's next slug to another.
    routes.serve_site("project", "store", site("store"), ())
    assert visit("shop.example.com").text == "store"
    (routes.kept.parent / "owners/store").unlink()
    Routes(routes.kept.parent).serve_site("other", "store", site("taken"), ())
    assert visit("shop.example.com").status == 404
