"""Builds go on, and waiting ones keep their place, when the orchestrator is stopped or killed."""

import asyncio
import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import nullcontext

import psutil
import pytest

from shiponce.orchestrator.command.hosting import CommandHosting
from shiponce.orchestrator.disk import Hosting, open_disk_backend
from shiponce.orchestrator.disk.worker import Identity, Worker
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM, Source, Variable
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import stored

on_both = pytest.mark.parametrize("backend", ["local", "command"])
SECRET = [Variable(name="KEY", value="hunter22")]


@pytest.fixture
def sleeper():
    """A script that says "started" and hangs, and a function that tells whether it is running."""
    seconds = f"600.{secrets.randbelow(10**9)}"

    def is_running():
        return any(each.info["cmdline"] == ["sleep", seconds] for each in psutil.process_iter(["cmdline"]))

    return f"trap '' TERM; setsid sleep {seconds} & echo started; wait", is_running


@pytest.fixture
async def hung_build(configure, caller, scripted, sleeper):
    """Leaves a build running with no orchestrator, and returns its source."""
    source = await scripted(sleeper[0])
    async with running(configure()):
        await caller.build(1, source).until("started")
        await eventually(sleeper[1])
    return source


def only_worker(settings):
    [folder] = settings.data_dir.glob("apps/*/workers/*")
    return Worker(folder)


def age_the_build(settings, seconds):
    [record] = settings.data_dir.glob("apps/*/app.json")
    app = json.loads(record.read_text())
    app["deployments"]["app-1"]["jobs"]["build"]["started_at"] -= seconds
    record.write_text(json.dumps(app))


@on_both
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_a_running_build_goes_on_and_waiting_ones_keep_their_place(
    configure, start, caller, scripted, held, let_go, how
):
    settings, process = configure(max_builds=1), start()
    first = await scripted('echo "before $KEY"; printf hunt; hold down; echo er22; seq 30000; hold up; echo after')
    calls = {"first": await caller.build(1, first, app="first", variables=SECRET).until("before ***")}
    sources = {"first": first}
    for app in ("c", "a", "d", "b"):
        sources[app] = await scripted(f'hold {app}; echo "key ${{KEY#hunter}}"')
        calls[app] = await caller.build(1, sources[app], app=app, variables=SECRET).until("Waiting")
    process.send_signal(how)
    process.wait()
    await let_go("down")
    await eventually(lambda: held("up"))  # It has printed more than a pipe holds, with no orchestrator.
    assert not stored(settings, "hunter22")

    async with running(settings):
        for name in ("up", "c", "a", "d", "b"):
            await eventually(lambda name=name: held(name))
            assert [path.stem for path in held("[a-d]") if not path.with_suffix(".go").exists()] in ([], [name])
            await let_go(name)
        logs = {}
        for app, before in calls.items():
            after = await caller.build(1, sources[app], app=app, cursor=before.cursor).until()
            assert after.last.artifact, after.last
            logs[app] = before.lines + after.lines
    printed = logs["first"][logs["first"].index("before ***") :]
    assert printed[:30003] == ["before ***", "***", *map(str, range(1, 30001)), "after"]
    assert all(len(lines) == len(set(lines)) for lines in logs.values())
    assert "key 22" in logs["a"]


async def test_a_build_that_ends_in_time_with_no_orchestrator_succeeds(
    configure, caller, scripted, let_go, page, monkeypatch
):
    source = await scripted("echo started; hold build")
    async with running(settings := configure()):
        await caller.build(1, source).until("started")
    await let_go("build")
    await eventually(only_worker(settings).result)
    age_the_build(settings, 2 * settings.build_timeout_seconds)
    monkeypatch.setattr(psutil, "boot_time", lambda: 0)
    async with running(settings):
        await caller.publish(1, source)
        assert await page("app") == "page"
        await eventually(lambda: not list(settings.data_dir.glob("apps/*/workers/*")))


@pytest.mark.parametrize("backend", ["command"])
async def test_an_idle_build_runs_to_its_deadline_even_with_no_orchestrator(configure, caller, scripted, sleeper):
    source = await scripted(sleeper[0])
    async with running(settings := configure(build_timeout_seconds=8, build_idle_seconds=0.5)):
        await caller.build(1, source).until("started")
    await eventually(only_worker(settings).result)
    assert not sleeper[1]()
    async with running(configure(build_timeout_seconds=3600)):
        build = await caller.build(1, source).until()
    assert any("no CPU" in line for line in build.lines)
    assert build.last.failure.kind == FAILURE_KIND_BUILD and "deadline of 8 seconds" in build.last.failure.message


@pytest.mark.parametrize(("backend", "fence"), [("local", 1), ("command", 2)], ids=["a stop", "a newer fence"])
async def test_an_adopted_build_can_be_stopped(configure, caller, hung_build, sleeper, fence):
    async with running(configure()):
        assert sleeper[1]()
        await caller.stop(fence)
        assert not sleeper[1]()
        failure = (await caller.build(fence, hung_build, deployment="app-1").until()).last.failure
    assert "stopped" in failure.message


@pytest.mark.parametrize("backend", ["command"])
async def test_a_stop_that_a_crash_interrupted_is_finished(configure, start, caller, hung_build, sleeper):
    settings, process = configure(), start()
    worker = psutil.Process(Identity.model_validate_json((only_worker(settings).folder / "identity").read_text()).pid)
    [record] = settings.data_dir.glob("apps/*/app.json")
    worker.suspend()  # The build then outlasts the orchestrator that is stopping it.
    stopping = asyncio.ensure_future(caller.stop(2))
    await eventually(lambda: json.loads(record.read_text())["fence"] == 2)
    process.kill()
    process.wait()  # It may close its connections before it frees its lock on the data folder.
    await asyncio.gather(stopping, return_exceptions=True)
    async with running(settings):
        worker.resume()
        assert "stopped" in (await caller.build(2, hung_build, deployment="app-1").until()).last.failure.message
    assert not sleeper[1]()


@on_both
@pytest.mark.parametrize("cause", ["down", "a kill", "a power cut"])
async def test_a_build_whose_process_is_gone_fails_and_is_not_repeated(configure, caller, hung_build, sleeper, cause):
    settings = configure()
    if cause == "down":
        shut_down(settings.data_dir)
        assert not sleeper[1]()
    elif cause == "a power cut":
        shut_down(settings.data_dir)
        shutil.rmtree(only_worker(settings).folder)  # It had not reached the disk.
        age_the_build(settings, time.time() - psutil.boot_time())
    else:
        identity = Identity.model_validate_json((only_worker(settings).folder / "identity").read_text())
        psutil.Process(identity.pid).kill()
    async with running(settings):
        build = await caller.build(1, hung_build).until()
    assert build.last.failure.kind == FAILURE_KIND_PLATFORM and build.lines.count("started") == 1
    assert not sleeper[1]()


@pytest.mark.parametrize("backend", ["command"])
async def test_a_copy_of_the_data_folder_leaves_the_originals_build_alone(
    configure, caller, hung_build, sleeper, tmp_path
):
    original = configure().data_dir
    subprocess.run(["cp", "-a", original, tmp_path / "copy"], check=True)
    shut_down(tmp_path / "copy")
    async with running(configure(data_dir=tmp_path / "copy")):
        assert (await caller.build(1, hung_build).until()).last.failure.kind == FAILURE_KIND_PLATFORM
    assert sleeper[1]()


@pytest.mark.parametrize("backend", ["command"])
@pytest.mark.parametrize("change", ["replaced", "moved"])
async def test_a_build_ends_if_its_data_folder_goes(configure, caller, hung_build, sleeper, tmp_path, change):
    data_dir = configure().data_dir
    data_dir.rename(tmp_path / "moved")
    if change == "replaced":
        subprocess.run(["cp", "-a", tmp_path / "moved", data_dir], check=True)
        shutil.rmtree(tmp_path / "moved")
    await eventually(lambda: not sleeper[1]())
    async with running(configure(data_dir=data_dir if change == "replaced" else tmp_path / "moved")):
        assert (await caller.build(1, hung_build).until()).last.failure.kind == FAILURE_KIND_PLATFORM


@pytest.mark.parametrize("backend", ["command"])
async def test_a_build_whose_key_is_lost_fails_and_frees_its_app(configure, caller, scripted, sleeper):
    source = await scripted(sleeper[0])
    async with running(configure(secret_key="old")):
        await caller.build(1, source, variables=SECRET).until("started")
    async with running(configure(secret_key="new")):
        assert "without the key" in (await caller.build(1, source).until()).last.failure.message
        assert not sleeper[1]()
        await caller.publish(2, await scripted(""))


@pytest.mark.parametrize("backend", ["command"])
async def test_builds_go_on_after_the_fork_server_is_killed(configure, caller, scripted, let_go):
    async with running(configure()):
        build = await caller.build(1, await scripted("echo started; hold build")).until("started")
        children = [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid()]
        [fork_server] = [each for each in children if CommandHosting.__module__ in (each.info["cmdline"] or ())]
        fork_server.kill()
        await eventually(lambda: fork_server.status() == psutil.STATUS_ZOMBIE)
        await caller.publish(1, await scripted(""), app="other")
        await let_go("build")
        assert (await build.until()).last.artifact


class ReleasedHosting(Hosting):
    """A hosting that was written for the released version, and so expects `build` to be called at most once."""

    def __init__(self):
        self.built = []

    async def build(self, job):
        self.built.append((job.project_id, job.variables, job.resumed))
        if job.project_id == "running":
            job.say("started")
            await asyncio.Event().wait()

    async def release(self, job):
        return "https://example.com"

    async def remove(self, job):
        pass


async def test_a_hosting_that_cannot_resume_fails_only_its_running_build(configure, caller):
    hosting, commit, settings = ReleasedHosting(), Source(reference="4f2a9c1"), configure(max_builds=1)

    def open_backend(settings):
        return open_disk_backend(settings, nullcontext(hosting))

    async with running(settings, open_backend):
        await caller.build(1, commit, app="running").until("started")
        for app in "cab":
            await caller.build(1, commit, app=app, variables=SECRET).until("Waiting")
    async with running(settings, open_backend):
        assert (await caller.build(1, commit, app="running").until()).last.failure.kind == FAILURE_KIND_PLATFORM
        await caller.built(1, commit, app="b")
    assert hosting.built == [("running", {}, False), *((app, {"KEY": "hunter22"}, False) for app in "cab")]
