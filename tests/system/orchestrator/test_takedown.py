"""Suspending and purging on the local back end. The conformance suite covers what all back ends share."""

import asyncio
from contextlib import nullcontext

import grpc
import pytest

from shiponce.client.connection import split_address
from shiponce.orchestrator import suspended_page
from shiponce.orchestrator.disk import files
from shiponce.orchestrator.local import daemons, shut_down
from shiponce.orchestrator.server import running
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY, Variable
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import prints, stored

HASHED = "assets/index-D4fj2Kq1.js"


async def is_suspended(get, path="/", slug="app", **more):
    answer = await get(path, slug, **more)
    return (answer.status_code, answer.text, answer.headers["Cache-Control"]) == (503, suspended_page.TEXT, "no-store")


async def test_a_server_stops_and_stays_down_through_a_reboot_and_a_failed_release(
    local_settings, caller, server, get, processes
):
    async with running(local_settings):
        artifact = await caller.publish(1, await server("one"))
        [gateway] = daemons.find(daemons.Kind.GATEWAY, local_settings.data_dir)
        reader, writer = await asyncio.open_connection(*split_address(local_settings.gateway_address))
        writer.write(
            b"GET /socket HTTP/1.1\r\nHost: app.localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        await reader.readuntil(b"\r\n\r\n")

        assert (await caller.suspend(2).until()).last.removed
        assert not processes() and await reader.read() == b""
        writer.close()
        assert await is_suspended(get) and await is_suspended(get, method="POST", slug="APP")
        assert daemons.find(daemons.Kind.GATEWAY, local_settings.data_dir) == [gateway]

    shut_down(local_settings.data_dir)
    async with running(local_settings):
        broken = await caller.built(3, await server(start="exit 1"))
        assert (await caller.release(3, broken).until()).last.failure.kind == FAILURE_KIND_UNHEALTHY
        assert await is_suspended(get) and not processes()
        assert (await caller.release(4, artifact).until()).last.url
        assert (await get()).text == "one"


async def test_no_file_of_a_site_is_served_during_its_suspension_or_with_another_release(
    serving, caller, get, processes
):
    async def publish(fence, more_files, **fields):
        return await caller.publish(fence, await caller.upload({"index.html": str(fence), **more_files}), **fields)

    newer_hashed = HASHED.replace("D4", "E5")
    await publish(1, {HASHED: "script"})
    await publish(2, {newer_hashed: "script", "_redirects": "/old /new 302\n"})
    assert (await get(f"/{HASHED}")).text == "script" and processes("run")

    assert (await caller.suspend(3).until()).last.removed
    for path in ("/", "/old", f"/{HASHED}", f"/{newer_hashed}"):
        assert await is_suspended(get, path)
    assert not processes("run")

    await publish(4, {})
    assert [(await get(path)).status_code for path in ("/", f"/{HASHED}", f"/{newer_hashed}")] == [200, 404, 404]

    # After a restore of its database, Publish may know the app by another slug.
    assert (await caller.suspend(5, slug="earlier").until()).last.removed
    assert await is_suspended(get, slug="earlier") and (await get()).status_code == 404
    await publish(6, {}, slug="renamed")
    assert (await get(slug="earlier")).status_code == 404 and (await get(slug="renamed")).text == "6"


async def test_a_purge_erases_a_servers_output_variables_cache_and_kept_files(
    local_settings, serving, caller, server, get, processes
):
    variables = [Variable(name="WORD", value="marker-variable", unmasked=True)]
    await caller.publish(1, await caller.upload({"index.html": "page", HASHED: "marker-script"}))
    cached = {
        "package.json": "{}",
        "shiponce.toml": 'install = "mkdir -p node_modules/.cache"\nbuild = "sh build.sh"\nstart = "sh start.sh"\n',
        "build.sh": "echo marker-cache > node_modules/.cache/word",
        "start.sh": "echo $WORD; exec python3 -m http.server $PORT",
    }
    await caller.publish(2, await caller.upload(cached), variables=variables, labels={"note": "marker-label"})
    await prints(caller, "marker-variable")
    await eventually(lambda: list(local_settings.data_dir.glob("apps/*/cache/*/saved")))
    broken = await caller.built(3, await server(start="echo marker-failure; exit 1"))
    assert "marker-failure" in (await caller.release(3, broken).until()).last.failure.message

    assert (await caller.purge(4, labels={"note": "marker-label"}).until()).last.removed
    assert not processes("http.server") and (await get()).status_code == 404
    assert [path for path in stored(local_settings, "marker-") if "sources" not in path.parts] == []
    [folder] = local_settings.data_dir.glob("apps/*/")
    assert sorted(files.names_in(folder)) == ["app.json", "logs"]
    assert not list(local_settings.data_dir.glob("servers/instances/*"))


async def test_a_purge_that_leaves_a_file_fails_and_the_next_one_erases_it(
    local_settings, serving, caller, scripted, get, monkeypatch
):
    await caller.publish(1, await scripted(""))
    [folder] = local_settings.data_dir.glob("apps/*/")
    (stuck := folder / "stuck").touch()
    with monkeypatch.context() as patch:
        patch.setattr(files, "delete", lambda path, delete=files.delete: path == stuck or delete(path))
        failure = (await caller.purge(2).until()).last.failure
    assert failure.kind == FAILURE_KIND_PLATFORM and "Purge it again" in failure.message
    assert (await get()).status_code == 404
    assert (await caller.purge(3).until()).last.removed and not stuck.exists()


async def test_a_back_end_without_capabilities_declares_and_does_nothing(local_settings, caller):
    async with running(local_settings, lambda _: nullcontext(object())):
        assert await caller.capabilities() == pb.GetCapabilitiesResponse()
        for call in (caller.suspend(1).until(), caller.purge(1).until(), caller.served_apps()):
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await call
            assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
