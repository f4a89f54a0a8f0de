import secrets

import grpc
import psutil
import pytest

from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable
from tests.support.waiting import eventually


@pytest.fixture
def stubborn():
    """A script whose processes ignore SIGTERM and leave their session, and a function that counts them."""
    seconds = f"600.{secrets.randbelow(10**9)}"
    sleep = f"sleep {seconds}"
    script = f"trap '' TERM HUP; (setsid {sleep} &); (env -i {sleep} &); echo started; {sleep}"
    return script, lambda: sum(p.info["cmdline"] == ["sleep", seconds] for p in psutil.process_iter(["cmdline"]))


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_stop_ends_the_whole_tree(local_settings, caller, scripted, stubborn, sandbox):
    script, count = stubborn
    async with running(local_settings.model_copy(update={"sandbox": sandbox})):
        await caller.build(1, await scripted(script)).until("started")
        await eventually(lambda: count() == 3)
        await caller.stop(1)
        assert count() == 0


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_stop_ends_the_whole_tree_after_a_crash(local_settings, start, caller, scripted, stubborn, sandbox):
    script, count = stubborn
    local_settings.sandbox = sandbox
    process, source = start(), await scripted(script)
    before = await caller.build(1, source).until("started")
    await eventually(lambda: count() == 3)
    process.kill()
    process.wait()
    async with running(local_settings):
        assert count() == 3
        await caller.stop(1)
        assert count() == 0
        rest = await caller.build(1, source, cursor=before.cursor).until()
        assert rest.last.failure.kind == FAILURE_KIND_PLATFORM
        assert (await caller.build(1, source).until()).lines == before.lines + rest.lines
        await eventually(lambda: not list((local_settings.data_dir / "apps").glob("*/artifacts/*")))


@pytest.mark.parametrize("point", ["after prepare", "before release", "after release"])
async def test_killed_during_a_release(local_settings, start, caller, scripted, get, point):
    async with running(local_settings):
        await caller.publish(1, await scripted("", "old"))
        artifact = await caller.built(2, await scripted("", "new"))
    process = start(point)
    fields = {"slug": "renamed", "variables": [Variable(name="KEY", value="hunter22")]}
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.release(2, artifact, **fields).until()
    assert process.wait() == -9
    assert (await get(slug="renamed" if point == "after release" else "app")).status_code == 200
    assert not [p for p in local_settings.data_dir.rglob("*") if p.is_file() and b"hunter22" in p.read_bytes()]
    async with running(local_settings):
        if point != "after prepare":
            await caller.stop(2)  # A switch that has begun cannot be stopped.
        assert (await caller.release(2, artifact, **fields).until()).last.url
        assert [(await get(slug=slug)).status_code for slug in ("app", "renamed")] == [404, 200]


@pytest.mark.parametrize("point", ["after prepare", "before release", "after release"])
async def test_killed_while_releasing_a_server(local_settings, start, caller, server, get, processes, point):
    async with running(local_settings):
        await caller.publish(1, await server("old"))
        artifact = await caller.built(2, await server("new"))
    process = start(point)
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.release(2, artifact).until()
    assert process.wait() == -9 and (await get()).status_code == 200
    async with running(local_settings):
        assert (await caller.release(2, artifact).until()).last.url
        await eventually(lambda: len(processes()) == 1, interval=0.2)
        assert (await get()).text == "new"


async def test_a_switch_that_a_reboot_interrupted_waits_for_its_server(local_settings, start, caller, server, get):
    process = start("before release")
    artifact = await caller.built(1, await server(start="while [ -e wait ]; do sleep 0.05; done; python3 server.py"))
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.release(1, artifact).until()
    process.wait()
    shut_down(local_settings.data_dir)
    (wait := next(local_settings.data_dir.glob("apps/*/builds/*/app")) / "wait").touch()
    async with running(local_settings):
        await eventually(lambda: list(local_settings.data_dir.glob("servers/instances/*/pid")))
        assert (await get()).status_code == 404
        wait.unlink()
        assert (await caller.release(1, artifact).until()).last.url
        assert (await get()).text == "page"


async def test_an_error_after_the_switch_leaves_the_new_server_live(serving, caller, server, get, monkeypatch):
    def fail(*_):
        raise OSError("The disk failed.")

    await caller.publish(1, await server("old"))
    monkeypatch.setattr(Routes, "drop", fail)
    monkeypatch.setattr(Routes, "forget_port", fail)
    await caller.publish(2, await server("new"))
    assert (await get()).text == "new"


async def test_killed_during_a_removal(local_settings, start, caller, scripted, get):
    process = start("before remove")
    await caller.publish(1, await scripted(""))
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.remove(2).until()
    process.wait()
    async with running(local_settings):
        assert (await caller.remove(2).until()).last.removed
        assert (await get()).status_code == 404


async def test_killed_during_a_suspension_and_a_purge(local_settings, start, caller, server, get, processes):
    process = start("before suspend")
    await caller.publish(1, await server())
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.suspend(2).until()
    process.wait()

    process = start("after erase_app_data")
    assert (await caller.suspend(2).until()).last.removed
    assert (await get()).status_code == 503 and not processes()
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.purge(3).until()
    process.wait()

    async with running(local_settings):
        assert (await caller.purge(3).until()).last.removed
    assert (await get()).status_code == 404 and not list(local_settings.data_dir.glob("apps/*/artifacts"))
