"""Optional tests for a back end that runs servers and serves sites itself, as `local` and `kubernetes` do."""

from collections.abc import Awaitable, Callable

import httpx2
import pytest

from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY, Source, Variable

# Takes a path and a slug, and returns the answer that a visitor gets. It follows no redirect.
Get = Callable[[str, str], Awaitable[httpx2.Response]]
# Takes a port, and returns a server that listens on it, whatever $PORT is, and says so with `port` in shiponce.toml.
# The server answers every request with the status in its variable STATUS, and with "status" and that number as text.
MakeServer = Callable[[int], Awaitable[Source]]

_SERVER = """
import http.server, os, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(os.environ["STATUS"]))
        self.end_headers()
        self.wfile.write(f"status {os.environ['STATUS']}".encode())

http.server.ThreadingHTTPServer((os.environ["HOST"], int(sys.argv[1])), Handler).serve_forever()
"""


def _status(status: int) -> list[Variable]:
    return [Variable(name="STATUS", value=str(status), unmasked=True)]


@pytest.mark.asyncio
class ServingConformance:
    """Add this to the bases of a BackendConformance class to test health, ports and the rules for sites.

    Override the fixture `get`, and `make_server` too if your servers have no `python3`.
    """

    @pytest.fixture
    def get(self) -> Get:
        raise NotImplementedError("Return an async function from a path and a slug to an httpx2.Response.")

    @pytest.fixture
    def make_server(self, caller: Caller) -> MakeServer:
        return lambda port: caller.upload(
            {"shiponce.toml": f'start = "python3 server.py {port}"\nport = {port}\n', "server.py": _SERVER}
        )

    async def test_a_server_on_a_fixed_port_goes_live_with_404_but_not_with_500(
        self, settings: OrchestratorSettings, caller: Caller, make_server: MakeServer, get: Get
    ) -> None:
        source = await make_server(3917)
        async with running(settings):
            artifact = await caller.publish(1, source, variables=_status(404))
        assert (await get("/", "app")).text == "status 404"

        # Only the release that must fail gets a short timeout, so that a slow machine cannot fail the test.
        async with running(settings.model_copy(update={"health_timeout_seconds": 4})):
            broken = await caller.release(2, artifact, source=source, variables=_status(500)).until()
        assert broken.last.failure.kind == FAILURE_KIND_UNHEALTHY
        assert (await get("/", "app")).text == "status 404"

    async def test_a_site_is_served_by_its_rules(self, serving: None, caller: Caller, get: Get) -> None:
        hashed = "assets/index-D4fj2Kq1.js"
        pages = {"index.html": "home", "about.html": "about", "404.html": "missing", hashed: "script", ".env": "hidden"}
        rules = {"_redirects": "/old /about 302\n", "_headers": "/*\n  X-Frame-Options: DENY\n"}
        await caller.publish(1, await caller.upload({**pages, **rules}))

        about, script, moved = [await get(path, "app") for path in ("/about", f"/{hashed}", "/old")]
        assert (about.text, about.headers["X-Frame-Options"]) == ("about", "DENY")
        assert "no-cache" in about.headers["Cache-Control"] and "immutable" in script.headers["Cache-Control"]
        assert script.headers["Content-Type"].startswith("text/javascript")
        assert (moved.status_code, moved.headers["Location"]) == (302, "/about")
        for path in ("/nowhere", "/.env"):
            answer = await get(path, "app")
            assert answer.status_code == 404 and "hidden" not in answer.text

        # A tab that was opened before a republish can still load its scripts.
        await caller.publish(2, await caller.upload({"index.html": "new home"}))
        assert [(await get(path, "app")).text for path in ("/", f"/{hashed}")] == ["new home", "script"]
