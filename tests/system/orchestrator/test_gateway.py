"""Replacing the gateway, and confirming switches through it."""

import asyncio
import socket

import pytest

from shiponce.client.connection import split_address
from shiponce.orchestrator.local import daemons, gateway
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.server import running
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from tests.support.load import constant_load
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import output, prints, serves


@pytest.fixture
def gateways(local_settings):
    return lambda: [each.process for each in daemons.find(daemons.Kind.GATEWAY, local_settings.data_dir)]


@pytest.fixture
def configure(monkeypatch):
    """Changes the gateway's configuration, as a new version would."""
    original, listeners = gateway._configuration, gateway._listeners

    def change(version, extra="", second_address=None):
        more = {"SECOND": split_address(second_address)} if second_address else {}
        if more:
            extra = f'http://:{more["SECOND"][1]} {{\n\tbind {{$SECOND}}\n\trespond "{version}"\n}}\n'

        def configuration(*arguments):
            return original(*arguments).replace("header -Server", f"header >Server {version}") + extra

        monkeypatch.setattr(gateway, "_configuration", configuration)
        monkeypatch.setattr(gateway, "_listeners", lambda *arguments: listeners(*arguments) | more)

    return change


async def test_two_new_configurations_lose_no_request(local_settings, caller, server, get, gateways, configure):
    async with running(local_settings):
        await caller.publish(1, await server())
        await caller.publish(1, await caller.upload({"index.html": "site"}), app="site")
        held = asyncio.create_task(get("/hold", connection="close"))
        await prints(caller, "holding")
    [first] = gateways()
    with constant_load(local_settings.gateway_address, "site") as load:
        configure("two")
        async with running(local_settings):
            assert (await get()).headers["server"] == "two"
            await asyncio.to_thread(load.let_run)
        # The next orchestrator finishes the replacement.
        async with running(local_settings):
            assert gateways()[0] == first and not held.done()
            next(local_settings.data_dir.glob("apps/*/builds/*/app")).joinpath("let-go").touch()
            assert (await held).text == "page"
            await eventually(lambda: first not in gateways(), interval=0.2)
        configure("three")
        async with running(local_settings):
            await get()  # The second gateway answers this on its kept-alive connection, which it then closes.
            await eventually(lambda: len(gateways()) == 1, interval=0.2)
            assert (await get()).headers["server"] == "three"
            await asyncio.to_thread(load.let_run)
    assert set(load.outcomes) == {"site"}


async def test_a_second_port_is_added_and_then_handed_over_too(local_settings, caller, gateways, configure):
    async with running(local_settings):
        await caller.publish(1, await caller.upload({"index.html": "site"}))
    second = free_address()
    with constant_load(local_settings.gateway_address, "app") as load:
        configure("two", second_address=second)
        async with running(local_settings):
            await eventually(lambda: len(gateways()) == 1, interval=0.2)
        with constant_load(second, "app", kept_alive=0) as second_load:
            configure("three", second_address=second)
            async with running(local_settings):
                await eventually(lambda: len(gateways()) == 1, interval=0.2)
            second_load.let_run()
    assert set(load.outcomes) == {"site"} and set(second_load.outcomes) == {"two", "three"}


async def test_a_websocket_outlasts_a_replacement_until_the_deadline(local_settings, caller, server, configure):
    async with running(local_settings):
        await caller.publish(1, await server())
    reader, writer = await asyncio.open_connection(*split_address(local_settings.gateway_address))
    writer.write(b"GET /socket HTTP/1.1\r\nHost: app.localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    await reader.readuntil(b"\r\n\r\n")
    configure("two")
    async with running(local_settings):
        writer.write(b"still here\n")
        assert await reader.readline() == b"still here\n"
    async with running(local_settings.model_copy(update={"gateway_drain_seconds": 0})), asyncio.timeout(60):
        await reader.read()
    writer.close()


@pytest.mark.parametrize("fault", ["refuses the gateway's configuration", "cannot listen"])
async def test_a_configuration_that_cannot_start_leaves_the_old_gateway(
    local_settings, caller, gateways, configure, fault
):
    async with running(local_settings):
        await caller.publish(1, await caller.upload({"index.html": "site"}))
    before, taken = gateways(), free_address()
    configure("two", "}", taken if fault == "cannot listen" else None)
    with socket.create_server(split_address(taken)), constant_load(local_settings.gateway_address, "app") as load:
        with pytest.raises(SetupError, match=fault):
            async with running(local_settings):
                pass
        load.let_run()
    assert set(load.outcomes) == {"site"} and gateways() == before


async def test_a_new_address_closes_the_old_one_unless_it_is_taken(local_settings, caller, gateways, get):
    async with running(local_settings):
        await caller.publish(1, await caller.upload({"index.html": "site"}))
    moved = local_settings.model_copy(update={"gateway_address": free_address()})
    with socket.create_server(split_address(moved.gateway_address)), pytest.raises(SetupError, match="cannot listen"):
        async with running(moved):
            pass
    assert (await get()).text == "site"
    async with running(moved):
        assert (await get(f"http://{moved.gateway_address}/")).text == "site" and len(gateways()) == 1
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(split_address(local_settings.gateway_address))


async def test_a_switch_waits_for_the_gateway_and_replaces_one_that_hangs(serving, caller, gateways, get, monkeypatch):
    monkeypatch.setattr(gateway, "_ANSWER_SECONDS", 1)
    await caller.publish(1, await caller.upload({"index.html": "one"}))
    [frozen] = gateways()
    frozen.suspend()
    await caller.publish(2, await caller.upload({"index.html": "two"}))
    assert (await get()).text == "two"
    await eventually(lambda: frozen not in gateways(), interval=0.2)


async def test_a_switch_that_has_no_effect_does_not_succeed(serving, caller, server, get, monkeypatch):
    await caller.publish(1, await caller.upload({"index.html": "old"}))
    for method in ("serve_site", "serve_port", "drop"):
        monkeypatch.setattr(Routes, method, lambda *_: None)
    for fence, source in [(2, await caller.upload({"index.html": "new"})), (3, await server())]:
        failure = (await caller.release(fence, await caller.built(fence, source)).until()).last.failure
        assert failure.kind == FAILURE_KIND_PLATFORM and "does not serve this release" in failure.message
    assert "still serves app" in (await caller.remove(4).until()).last.failure.message
    await serves(get, "old")


async def test_a_rename_says_if_the_old_slug_is_still_served(serving, caller, monkeypatch):
    artifact = await caller.publish(1, await caller.upload({"index.html": "site"}))
    monkeypatch.setattr(Routes, "drop", lambda *_: None)
    rename = await caller.release(2, artifact, slug="renamed").until()
    assert rename.last.url and any("old slug app could not be removed" in line for line in rename.lines)


async def test_confirming_sends_the_app_nothing_and_visitors_cannot_ask(serving, caller, get):
    start = "python3 -m http.server --bind 127.0.0.1 $PORT"
    await caller.publish(1, await caller.upload({"Procfile": f"web: {start}", "index.html": "page"}))
    assert (await get("/?visitor", **{"shiponce-gateway": "answer"})).text == "page"

    async def requests():
        found = [line.split('"')[1] for line in await output(caller) if "HTTP/1.1" in line]
        return "visitor" in "".join(found) and found

    assert await eventually(requests) == ["GET / HTTP/1.1", "GET /?visitor HTTP/1.1"]  # The first is the health check.
