"""An app's data folder on this back end. test_data_folder.py is about the orchestrator's own."""

import asyncio
import io
import tarfile

import grpc
import psutil
import pytest

from shiponce.orchestrator.local.data.folder import DataFolder
from shiponce.orchestrator.server import running
from shiponce.v1.data_pb2 import ExportDataRequest
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_BUILD,
    FAILURE_KIND_UNHEALTHY,
    HEALTH_STATE_NOT_ANSWERING,
    HEALTH_STATE_RUNNING,
    OPERATION_RENAME,
    OPERATION_ROLLBACK,
    Variable,
)
from tests.support.load import constant_load
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import app_health, serves


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        return {each.name: tar.extractfile(each).read() if each.isreg() else each.linkname for each in tar}


def data_of(settings):
    (root,) = settings.data_dir.glob("apps/*/data")
    return DataFolder(root)


async def is_not_found(call):
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await call
    return refusal.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.fixture
def read(get):
    async def read(path, **where):
        return (await get(f"/read/{path}", **where)).text

    return read


async def test_the_data_outlasts_changes_of_its_key_and_goes_with_the_app(
    local_settings, caller, data_server, get, read
):
    local_settings.retained_releases, hashed = 5, "assets/index-D4fj2Kq1.js"
    async with running(local_settings):
        before_the_key = await caller.publish(1, await data_server(files={"store/a": "source"}))
        assert await is_not_found(caller.export_data())

        # A server's dist/client is a folder whose hashed files the gateway would go on serving.
        seed = {"dist/client/a": "seed", f"dist/client/{hashed}": "private"}
        await caller.publish(2, await data_server("written", seed, data="dist/client"))
        await get("/write/dist/client/b")
        assert not list(local_settings.data_dir.glob("apps/*/artifacts/*/hashed"))

        rollback = await caller.release(3, before_the_key, operation=OPERATION_ROLLBACK).until()
        assert await read("store/a") == "source" and any("That is kept" in line for line in rollback.lines)

        replace = "rm store; mkdir store"
        artifact = await caller.built(4, await data_server("new", {"store/a": "x"}, data="store", release=replace))
        log = "\n".join((await caller.release(4, artifact).until()).lines)
        assert "The source's files there are not used" in log and "replaced store" in log
        assert (await caller.release(5, artifact, slug="shop", operation=OPERATION_RENAME).until()).last.url
        assert [await read(f"store/{name}", slug="shop") for name in "ab"] == ["seed", "written"]
        assert (await caller.data()).current.size_bytes == len("seedprivatewritten")

        removal = await caller.remove(6, slug="shop").until()
        assert any("shiponce data export" in line for line in removal.lines)
        await caller.publish(7, await data_server(files={"store/b": "remade"}))
        assert await is_not_found(caller.export_data())
        await caller.publish(8, await data_server(data="store"))
        assert await read("store/b") == "missing"
        assert files_in(await caller.export_data(deleted=True))["data/b"] == b"written"
        assert (await caller.purge(9).until()).last.removed
        assert not list(local_settings.data_dir.glob("apps/*/data"))
        assert await is_not_found(caller.export_data(deleted=True))


async def test_the_data_counts_towards_the_disk_limit_and_is_erased_some_time_after_a_delete(
    local_settings, caller, data_server, get
):
    async def is_stopped():
        return "4 MiB of disk space" in (await app_health(caller)).detail

    local_settings.app_disk_bytes, local_settings.deleted_data_retention_seconds = 4 << 20, 1
    async with running(local_settings):
        await caller.publish(1, await data_server("fits", data="store"))
        await get("/fill/5")
        await eventually(is_stopped)
        assert (await caller.import_data(2, await caller.upload({"data/a": ""})).until()).last.removed
        assert (await get()).text == "fits"
        assert (await caller.remove(3).until()).last.removed
        await eventually(lambda: not list(data_of(local_settings).root.glob("deleted-*")))
        assert await is_not_found(caller.export_data())


async def test_an_export_is_of_one_moment_and_no_request_fails(local_settings, serving, caller, data_server, get):
    seed = {"store/deep/er/count": "", "store/deep/large": "x" * (20 << 20)}
    step = "ln -s /etc store/folder; ln -s /etc/passwd store/file; mkfifo store/pipe"
    source = await data_server(files=seed, data="store", release=step)
    await caller.publish(1, source, variables=[Variable(name="COUNT", value="yes")])
    loading = constant_load(local_settings.gateway_address, "app", kept_alive=1, reconnecting=1)
    with loading as load:
        for _ in range(3):
            found = files_in(await caller.export_data())
            assert len(found["data/count"]) - len(found["data/deep/er/count"]) in (0, 1)
            await asyncio.to_thread(load.let_run, 5)
    assert set(load.outcomes) == {"page"}
    assert (found["data/folder"], found["data/file"]) == ("/etc", "/etc/passwd") and len(found) == 8

    # An export waits for a release step, and keeps its stream alive meanwhile.
    step = "echo hold''ing; until test -e store/go; do sleep 0.05; done; echo done > store/step"
    artifact = await caller.built(2, await data_server(data="store", release=step))
    await caller.release(2, artifact).until("holding")
    export = caller.call("ExportData", ExportDataRequest(project_id="app"))
    assert (await export.read()).chunk == b""
    await get("/write/store/go")
    chunks = []
    while (response := await export.read()) is not grpc.aio.EOF:
        chunks.append(response.chunk)
    assert files_in(b"".join(chunks))["data/step"] == b"done\n"


async def test_an_app_is_resumed_when_the_orchestrator_dies_in_an_export(
    local_settings, start, caller, data_server, get, processes
):
    orchestrator = start("before copy")
    await caller.publish(1, await data_server(data="store"))
    export = asyncio.ensure_future(caller.export_data())
    await eventually(lambda: psutil.Process(orchestrator.pid).status() == psutil.STATUS_STOPPED)
    assert {each.status() for each in processes()} == {psutil.STATUS_STOPPED}
    waiting = asyncio.ensure_future(get())
    orchestrator.kill()
    assert (await waiting).text == "page"
    with pytest.raises(grpc.aio.AioRpcError):
        await export


async def test_a_paused_app_is_not_restarted_for_missing_its_probes(
    local_settings, caller, data_server, get, processes
):
    async def is_running(app):
        return (await app_health(caller, app)).state == HEALTH_STATE_RUNNING

    async def was_restarted(app):
        return (await app_health(caller, app)).hang_restarts

    local_settings.probe_interval_seconds, local_settings.probe_timeout_seconds = 0.1, 2
    local_settings.stop_seconds = 0.1
    async with running(local_settings):
        await caller.publish(1, await data_server(data="store", health_path="/"))
        await eventually(lambda: is_running("app"))
        paused, data = set(processes()), data_of(local_settings)
        await caller.publish(1, await data_server(health_path="/"), app="hung")
        async with data.locked("pause"), data.locked("unpaused"):
            await eventually(lambda: is_running("hung"))
            for process in set(processes()) - paused:
                process.suspend()
            # The app that hung later has now failed enough probes for a restart.
            await eventually(lambda: was_restarted("hung"))
            assert (await app_health(caller)).state != HEALTH_STATE_NOT_ANSWERING
        assert (await get()).text == "page" and not await was_restarted("app")


async def test_an_import_that_fails_leaves_the_data_as_it_was(local_settings, serving, caller, data_server, get, read):
    first = await caller.import_data(1, await caller.upload({"data/a": "imported"})).until()
    assert "The next one that has gets this data." in first.lines[-1]
    await caller.publish(2, await data_server(files={"store/a": "seed"}, data="store"))
    for fence, (files, kind, said) in enumerate(
        [
            ({"index.html": "", "data/a": ""}, FAILURE_KIND_BUILD, "tar -czf backup.tar.gz data"),
            ({"data/poison": ""}, FAILURE_KIND_UNHEALTHY, "does not come up"),
        ],
        start=3,
    ):
        failed = await caller.import_data(fence, await caller.upload(files)).until()
        assert failed.last.failure.kind == kind and said in failed.last.failure.message
        assert await read("store/a") == "imported"
    assert "the data is poisoned" in failed.lines


async def test_an_import_goes_on_after_a_crash_at_any_step(local_settings, start, caller, data_server, get, read):
    async def crash_at(point, fence, source):
        process = start(point)
        with pytest.raises(grpc.aio.AioRpcError):
            await caller.import_data(fence, source).until()
        process.wait()

    async with running(local_settings):
        await caller.publish(1, await data_server(files={"store/a": "the old data"}, data="store"))
    good, bad = await caller.upload({"data/a": "imported"}), await caller.upload({"data/poison": ""})

    await crash_at("before Restore._put_old_data_back", 2, bad)
    async with running(local_settings):
        assert "as it was" in (await caller.import_data(2, bad).until()).last.failure.message
        assert await read("store/a") == "the old data"
    # The app could have taken writes on this data while no orchestrator ran.
    assert list(data_of(local_settings).root.glob("import-*/rejected/poison"))

    await crash_at("before Restore._wait_until_healthy", 3, good)
    await serves(get, "imported", path="/read/store/a")
    assert start("after import_data").wait() < 0
    await get("/write/store/since")
    async with running(local_settings):
        assert (await caller.import_data(3, good).until()).last.removed
        assert [await read("store/a"), await read("store/since")] == ["imported", "page"]
    assert not list(data_of(local_settings).root.glob("import-*/*/"))
