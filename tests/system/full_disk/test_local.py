"""The `local` back end on a small disk, which another program fills and keeps full."""

import json
from functools import partial

import grpc
import httpx2
import pytest

from shiponce.orchestrator.disk.reserve import Reserve
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.local.routes import Routes
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD
from tests.support.programs import need
from tests.support.small_disk import filled
from tests.support.waiting import eventually
from tests.system.full_disk.expectations import fails_for_the_disk, on_every_kind_of_full_disk
from tests.system.orchestrator.test_containers import image  # noqa: F401

# It answers with an id of its process, and exits when it is asked for /crash.
SERVER = """
import http.server, os, uuid
ID = uuid.uuid4().hex.encode()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: 32\\r\\n\\r\\n" + ID)
        if self.path == "/crash":
            print("crashing " * 2000, flush=True)
            os._exit(1)
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SERVER_FILES = {"shiponce.toml": "start = 'python3 server.py'", "server.py": SERVER}


@pytest.fixture
def get(settings):
    need("caddy")
    with httpx2.Client(base_url=f"http://{settings.gateway_address}", trust_env=False, timeout=60) as web:
        yield lambda slug, path="/": web.get(path, headers={"host": f"{slug}.localhost"})


def built_by(script):
    return {"shiponce.toml": f"build = {json.dumps(script)}\noutput = '.'", "index.html": "built"}


async def is_restarted(get, old_id):
    await eventually(lambda: (page := get("server")).status_code == 200 and page.text != old_id, interval=0.1)


@on_every_kind_of_full_disk
async def test_apps_serve_new_work_fails_and_a_delete_frees_space(disk, resource, settings, start, caller, get):
    orchestrator, site = start(), await caller.upload({"index.html": "site"})
    artifact = await caller.publish(1, site, app="site")
    await caller.publish(1, await caller.upload(SERVER_FILES), app="server")
    await caller.publish(1, await caller.upload({**SERVER_FILES, "ballast": bytes(1 << 20)}), app="doomed")
    with (settings.data_dir / "servers/supervisord.log").open("ab") as log:  # Its next line needs a new block.
        log.write(b"\n" * (-log.tell() % 4096))

    with filled(disk, resource):
        await fails_for_the_disk(caller.build(2, site, app="site"))
        await fails_for_the_disk(caller.release(3, artifact, app="site"))
        await fails_for_the_disk(caller.build(7, site, app="new"))
        await is_restarted(get, get("server", "/crash").text)

        server_id = get("server").text
        orchestrator.kill()
        orchestrator.start()
        assert (get("site").text, get("server").text) == ("site", server_id)
        with pytest.raises(grpc.aio.AioRpcError) as refusal:  # The fence was recorded, though the app has no folder.
            await caller.build(6, site, app="new").until()
        assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION

        assert (await caller.remove(2, app="doomed").until()).last.removed
        assert get("doomed").status_code == 404
        assert not list(settings.data_dir.rglob("ballast"))
        assert get("server").text == server_id

    await eventually(lambda: not Reserve(settings.data_dir / "apps").records, interval=0.2)
    await caller.publish(8, site, app="new")
    await caller.publish(2, await caller.upload(SERVER_FILES), app="server")
    assert get("new").text == "site" and get("server").text != server_id
    assert "the disk has room again" in orchestrator.log.read_text()


async def test_apps_come_back_after_a_reboot_with_a_full_disk(disk, settings, start, caller, get):
    orchestrator = start()
    await caller.publish(1, await caller.upload({"index.html": "site"}), app="site")
    await caller.publish(1, await caller.upload(SERVER_FILES), app="server")
    with filled(disk):
        orchestrator.kill()
        shut_down(settings.data_dir)
        orchestrator.start()
        assert get("site").text == "site"
        await is_restarted(get, old_id="")
        assert (await caller.remove(2, app="server").until()).last.removed


@pytest.mark.parametrize("disk", ["ext4"], indirect=True)
async def test_a_container_serves_and_a_delete_frees_its_image(disk, settings, start, caller, get, image):  # noqa: F811
    start()
    await caller.publish(1, await image())
    with filled(disk):
        assert get("app").text == "page"
        assert (await caller.remove(2).until()).last.removed
        assert get("app").status_code == 404
        assert not list(settings.data_dir.glob("apps/*/images"))


async def test_a_build_that_met_the_full_disk_is_neither_blamed_nor_trusted(start, caller):
    start()
    scripts = [
        "cat /dev/zero > big 2> /dev/null; rm big; exit 1",
        "cat /dev/zero > big 2> /dev/null; echo truncated > index.html; rm big",
        "mkdir many; seq 9999 | (cd many; xargs touch) 2> /dev/null; rm -r many; exit 1",
        "fallocate --length 900M big",  # It is refused at once, so the disk is never full.
    ]
    for fence, script in enumerate(scripts, 1):
        await fails_for_the_disk(caller.build(fence, await caller.upload(built_by(script))))
    await fails_for_the_disk(caller.build(8, await caller.upload({"index.html": bytes(70 << 20)})))

    broken = await caller.build(9, await caller.upload(built_by("exit 1"))).until()
    assert broken.last.failure.kind == FAILURE_KIND_BUILD
    await caller.publish(10, await caller.upload(built_by("true")))


@pytest.mark.parametrize("kind", ["site", "port"])
def test_a_switch_that_is_live_can_be_repeated_on_a_full_disk(disk, kind):
    routes = Routes(disk)
    switch = partial(getattr(routes, f"serve_{kind}"), "shop", "shop", disk if kind == "site" else 20000, ())
    switch()
    with filled(disk, "inodes"):
        switch()
        assert routes.target("shop").startswith(kind)
