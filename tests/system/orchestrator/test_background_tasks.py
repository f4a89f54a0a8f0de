"""No background task ends in silence, and one app's failing or hanging task does not hold up another app."""

import asyncio
import shutil
from contextlib import nullcontext

import grpc
import pytest

from shiponce import background
from shiponce.orchestrator.disk import Hosting, open_disk_backend
from shiponce.orchestrator.disk import backend as disk_backend
from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.supervisor import Supervisor
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Source, Variable
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import health_becomes, serves

COMMIT = Source(reference="4f2a9c1")


class PlainHosting(Hosting):
    """A third party's hosting, which knows nothing of background tasks."""

    builds = 0

    async def build(self, job):
        self.builds += 1

    async def release(self, job):
        return f"https://{job.slug}.example.com"

    async def remove(self, job):
        pass


def running_with(hosting, settings):
    return running(settings, lambda settings: open_disk_backend(settings, nullcontext(hosting)))


def artifacts_on_disk(settings):
    return {path.name for path in settings.data_dir.glob("apps/*/artifacts/*")}


async def await_a_cancelled_task(job):
    task = asyncio.create_task(asyncio.Event().wait())
    task.cancel()
    await task


@pytest.mark.parametrize("methods", [["prepare"], ["prepare", "abandon"]], ids=" and ".join)
async def test_a_stray_cancellation_in_a_hosting_fails_its_job_and_frees_the_app(local_settings, caller, methods):
    hosting = PlainHosting()
    async with running_with(hosting, local_settings), asyncio.timeout(60):
        artifact = await caller.built(1, COMMIT)
        with pytest.MonkeyPatch.context() as patch:
            for method in methods:
                patch.setattr(hosting, method, await_a_cancelled_task)
            assert (await caller.release(1, artifact).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        await caller.publish(2, COMMIT)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), RuntimeError("a bug")], ids=repr)
async def test_an_outcome_that_cannot_be_saved_shows_in_health_and_is_saved_later(local_settings, caller, error):
    hosting, write = PlainHosting(), App._write

    def fail_after_the_build(app, data):
        if hosting.builds:
            raise error
        write(app, data)

    async with running_with(hosting, local_settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(App, "_write", fail_after_the_build)
            build = asyncio.create_task(caller.build(1, COMMIT).until())
            await eventually(lambda: hosting.builds)
            await health_becomes(caller, False)
        assert (await caller.build(1, COMMIT).until()).last.artifact
        await asyncio.gather(build, return_exceptions=True)  # Its own save may have been one of those that failed.
        await health_becomes(caller, True)
    assert hosting.builds == 1


async def test_an_artifact_that_cannot_be_discarded_shows_in_health_and_the_others_are_deleted(local_settings, caller):
    hosting, stuck = PlainHosting(), set()

    async def discard(project_id, folder):
        if folder.name in stuck:
            raise RuntimeError("the registry refuses")

    hosting.discard = discard
    async with running_with(hosting, local_settings):
        stuck.add(await caller.publish(1, COMMIT))
        await caller.publish(2, COMMIT)
        assert (await caller.remove(3).until()).last.removed
        assert artifacts_on_disk(local_settings) == stuck
        await health_becomes(caller, False)
        stuck.clear()
        await eventually(lambda: not artifacts_on_disk(local_settings))
        await health_becomes(caller, True)


async def test_the_cleanup_after_a_restart_skips_an_app_that_hangs(local_settings, caller):
    hosting, hanging, may_finish = PlainHosting(), [], asyncio.Event()
    async with running_with(hosting, local_settings):
        for app in ("one", "two", "three"):
            await caller.publish(1, COMMIT, app=app)
    for folder in local_settings.data_dir.glob("apps/*/artifacts"):
        (folder / "left-by-a-crash").mkdir()

    async def discard(project_id, folder):
        if not hanging:
            hanging.append(folder)
            await may_finish.wait()

    hosting.discard = discard
    async with running_with(hosting, local_settings):
        await eventually(lambda: list(local_settings.data_dir.glob("apps/*/artifacts/left-by-a-crash")) == hanging)
        may_finish.set()


@pytest.mark.parametrize("repair", ["restore the file", "delete the folder"])
async def test_a_damaged_record_blocks_only_its_own_app_until_it_is_repaired(local_settings, caller, repair):
    async with running_with(PlainHosting(), local_settings):
        artifact = await caller.publish(5, COMMIT)
    [record] = local_settings.data_dir.glob("apps/*/app.json")
    intact = record.read_text()
    record.write_text(intact[:20])
    async with running_with(PlainHosting(), local_settings):
        await caller.publish(1, COMMIT, app="other")
        with pytest.raises(grpc.aio.AioRpcError, match="cannot load this app") as refusal:
            await caller.build(6, COMMIT).until()
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        with pytest.raises(grpc.aio.AioRpcError, match="cannot list its apps"):
            await caller.served_apps()
        await health_becomes(caller, False)
        assert record.read_text() == intact[:20] and artifact in artifacts_on_disk(local_settings)
        if repair == "restore the file":
            record.write_text(intact)
            await health_becomes(caller, True)
            with pytest.raises(grpc.aio.AioRpcError, match="with fence 5"):
                await caller.build(4, COMMIT).until()
            assert (await caller.release(6, artifact).until()).last.url
        else:
            shutil.rmtree(record.parent)
            await health_becomes(caller, True)
            await caller.publish(6, COMMIT)


async def test_a_switch_whose_key_is_missing_blocks_only_its_own_app(local_settings, caller, monkeypatch):
    monkeypatch.setattr(disk_backend, "_CLOSING_SECONDS", 0.01)
    hosting, variables = PlainHosting(), [Variable(name="KEY", value="hunter22")]

    async def never_finish(job):
        job.say("switching")
        await asyncio.Event().wait()

    hosting.release = never_finish
    with_key = local_settings.model_copy(update={"secret_key": ["old"]})
    async with running_with(hosting, with_key):
        artifact = await caller.built(1, COMMIT)
        await caller.release(1, artifact, variables=variables).until("switching")
    async with running_with(PlainHosting(), local_settings):
        await caller.publish(1, COMMIT, app="other")
        with pytest.raises(grpc.aio.AioRpcError, match="cannot load this app"):
            await caller.release(1, artifact, variables=variables).until()
    async with running_with(PlainHosting(), with_key):
        assert (await caller.release(1, artifact, variables=variables).until()).last.url


@pytest.mark.parametrize(("daemon", "method"), [(Gateway, "ensure_running"), (Supervisor, "is_running")])
async def test_a_watchdog_that_keeps_failing_shows_in_health_and_recovers(
    serving, caller, server, monkeypatch, daemon, method
):
    def fail(self):
        raise RuntimeError("a bug")

    await caller.publish(1, await server())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(daemon, method, fail)
        await health_becomes(caller, False)
    calls, original = [], getattr(daemon, method)
    monkeypatch.setattr(daemon, method, lambda self: calls.append(self) or original(self))
    await eventually(lambda: calls)
    monkeypatch.setattr(background, "FAILURE_WINDOW_SECONDS", 0)
    await health_becomes(caller, True)


async def test_a_server_that_cannot_be_retired_shows_in_health(serving, caller, server, processes):
    async def fail(self, name):
        raise RuntimeError("supervisord refuses")

    await caller.publish(1, await server("old"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Supervisor, "stop", fail)
        await caller.publish(2, await server("new"))
        await health_becomes(caller, False)
    await eventually(lambda: len(processes()) == 1, interval=0.2)
    await health_becomes(caller, True)


async def test_a_server_that_cannot_be_restarted_does_not_keep_others_down(local_settings, caller, server, get):
    async with running(local_settings):
        await caller.publish(1, await server("broken"), app="broken")
        [launch_file] = local_settings.data_dir.glob("servers/instances/*/launch")
        await caller.publish(1, await server("other"), app="other")
    shut_down(local_settings.data_dir)
    launch_file.unlink()
    launch_file.mkdir()  # Writing the file now fails, even for root.
    async with running(local_settings):
        await serves(get, "other", slug="other")
        await health_becomes(caller, False)
        launch_file.rmdir()
        await serves(get, "broken", slug="broken")
        await health_becomes(caller, True)


async def test_a_hosting_that_knows_nothing_of_takedown_can_purge_but_not_suspend(local_settings, caller):
    async with running_with(PlainHosting(), local_settings):
        await caller.publish(1, COMMIT)
        [folder] = local_settings.data_dir.glob("apps/*/")
        (folder / "its-own-file").touch()
        capabilities = await caller.capabilities()
        assert not capabilities.can_suspend and capabilities.can_purge
        assert (await caller.purge(2).until()).last.removed
        assert {path.name for path in folder.iterdir()} == {"app.json", "logs"}
