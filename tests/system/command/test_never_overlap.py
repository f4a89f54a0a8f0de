"""Each command holds a lock while it runs, notes its start and end in `story`, and ends when `go` exists."""

import asyncio
import fcntl
import os
import signal
from functools import partial

import grpc
import pytest

from shiponce.orchestrator.command import execution
from shiponce.orchestrator.disk import backend
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Source
from tests.support.waiting import eventually

COMMIT = Source(reference="abc123")
LOCKED = """exec 9> lock; flock -n 9 || { echo OVERLAP >> story; exit 1; }
echo $$ > pid; echo "+$SHIPONCE_DEPLOYMENT_ID" >> story"""
WAIT = "echo started; until test -e go; do sleep 0.02; done"
END = 'echo "-$SHIPONCE_DEPLOYMENT_ID" >> story'


def story(host):
    return (host / "story").read_text().split()


def is_unlocked(host):
    with (host / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def kill(process):
    process.kill()
    process.wait()


async def test_a_newer_fence_waits_for_the_running_command(configure, caller, host):
    line = f"{LOCKED}; {WAIT}; {END}"
    async with running(configure(release_command=line, remove_command=line)):
        artifact = await caller.built(1, COMMIT)
        first = await caller.release(1, artifact).until("started")
        overtaken = caller.release(2, artifact)
        await overtaken.call.read()  # attached
        removal = caller.remove(3)
        assert (await overtaken.until()).last.failure.kind == FAILURE_KIND_PLATFORM
        (host / "go").touch()
        assert (await first.until()).last.url and (await removal.until()).last.removed
    assert story(host) == ["+app-1", "-app-1", "+app-3", "-app-3"]


@pytest.mark.parametrize("step", ["release", "remove"])
async def test_a_command_outlives_a_killed_orchestrator_and_the_next_waits(configure, start, caller, host, step):
    # It prints while nobody reads, and then more than a pipe holds.
    noise = "until test -e down; do sleep 0.02; done; echo unread; touch printed; seq 30000"
    line = f"{LOCKED}; echo begun; {noise}; {WAIT}; {END}"
    configure(release_command=line, remove_command=line)
    process = start()
    subject = [await caller.built(1, COMMIT)] if step == "release" else []
    before = await getattr(caller, step)(1, *subject).until("begun")
    kill(process)
    (host / "down").touch()
    await eventually((host / "printed").exists)
    async with running(configure()):
        after = await getattr(caller, step)(1, *subject, cursor=before.cursor).until("started")
        following = caller.remove(2)
        await following.call.read()
        (host / "go").touch()
        assert not (await after.until()).last.HasField("failure") and (await following.until()).last.removed
    assert after.lines == ["unread", *map(str, range(1, 30001)), "started"]
    assert story(host) == ["+app-1", "-app-1", "+app-2", "-app-2"]


@pytest.mark.parametrize("code", [0, 65])
async def test_an_outcome_reached_with_no_orchestrator_is_reported(configure, start, caller, host, code):
    configure(release_command=f"{LOCKED}; {WAIT}; echo ending; exit {code}")
    process = start()
    artifact = await caller.built(1, COMMIT)
    await caller.release(1, artifact).until("started")
    kill(process)
    (host / "go").touch()
    await eventually(lambda: is_unlocked(host))
    async with running(configure()):
        release = await caller.release(1, artifact).until()
    assert bool(release.last.url) == (code == 0) and release.lines == ["started", "ending"]
    assert story(host) == ["+app-1"]


@pytest.mark.parametrize("victim", ["everything", "the command", "its keeper"])
async def test_one_whose_outcome_a_crash_hid_is_run_again(configure, start, caller, host, victim):
    configure(release_command=f"{LOCKED}; {WAIT}; {END}")
    process = start()
    artifact = await caller.built(1, COMMIT)
    await caller.release(1, artifact).until("started")
    kill(process)
    command = int((host / "pid").read_text())
    keeper = os.getpgid(command)
    os.kill({"everything": -keeper, "the command": command, "its keeper": keeper}[victim], signal.SIGKILL)
    async with running(configure()):
        release = caller.release(1, artifact)
        await release.call.read()  # attached
        (host / "go").touch()
        assert (await release.until()).last.url and any("again" in line for line in release.lines)
    finished_unseen = ["-app-1"] if victim == "its keeper" else []
    assert story(host) == ["+app-1", *finished_unseen, "+app-1", "-app-1"]


@pytest.mark.parametrize("record", ["kept", "lost"])
async def test_a_command_outlives_an_orderly_stop(configure, caller, host, monkeypatch, record):
    monkeypatch.setattr(backend, "_CLOSING_SECONDS", 0.1)
    settings = configure(release_command=f"{LOCKED}; {WAIT}; {END}")
    async with running(settings):
        await caller.release(1, await caller.built(1, COMMIT)).until("started")
    if record == "lost":
        next(settings.data_dir.glob("apps/*/app.json")).unlink()
    async with running(settings):
        following = asyncio.create_task(caller.publish(2, COMMIT))
        await asyncio.wait([following], timeout=1)  # Time to overlap, if it could.
        (host / "go").touch()
        await following
    assert story(host) == ["+app-1", "-app-1", "+app-2", "-app-2"]


async def test_one_that_is_always_killed_ends_failed(configure, caller, host):
    async with running(configure(release_command=f"{LOCKED}; kill -9 $$")):
        release = await caller.release(1, await caller.built(1, COMMIT)).until()
    assert release.last.failure.kind == FAILURE_KIND_PLATFORM and story(host) == ["+app-1", "+app-1"]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_deadline_warns_and_then_kills_the_whole_tree(configure, start, caller, host, monkeypatch, restart):
    monkeypatch.setattr(execution, "GRACE_SECONDS", 4)
    stubborn = "trap '' TERM; (setsid sleep 600 &); (env -i sleep 600 &); trap 'echo warned' TERM"
    configure(release_command=f"{LOCKED}; {stubborn}; {WAIT}")
    if restart:
        process = start()
        await caller.release(1, await caller.built(1, COMMIT)).until("started")
        kill(process)
    async with running(configure(release_timeout_seconds=5)):
        release = await caller.release(1, await caller.built(1, COMMIT)).until()
        assert is_unlocked(host)
    assert "warned" in release.lines and "deadline" in release.last.failure.message
    assert story(host) == ["+app-1"]


async def test_a_late_command_that_writes_to_a_file_has_time_to_undo(configure, caller, host):
    (host / "deploy").write_text("trap 'sleep 1; touch undone; exit 1' TERM; sleep 600 & wait")
    async with running(configure(release_command="exec sh deploy >> log 2>&1", release_timeout_seconds=3)):
        release = await caller.release(1, await caller.built(1, COMMIT)).until()
    assert "deadline" in release.last.failure.message and (host / "undone").exists()


async def test_a_late_command_is_signalled_before_its_children_and_so_runs_no_further_line(configure, caller, host):
    steps = "for step in $(seq 20); do (trap 'exit 1' TERM; sleep 600 & wait; touch went-on) & done; wait"
    async with running(configure(release_command=steps, release_timeout_seconds=2)):
        release = await caller.release(1, await caller.built(1, COMMIT)).until()
    assert "deadline" in release.last.failure.message and not (host / "went-on").exists()


async def test_a_release_that_ended_while_the_orchestrator_was_frozen_is_not_late(configure, start, caller, host):
    seconds = 4
    configure(release_command=f"{LOCKED}; {WAIT}", release_timeout_seconds=seconds)
    process = start()
    release = await caller.release(1, await caller.built(1, COMMIT)).until("started")
    process.send_signal(signal.SIGSTOP)
    (host / "go").touch()
    await eventually(
        lambda: any(b"0" in path.read_bytes() for path in configure().data_dir.glob("apps/*/commands/*/exit"))
    )
    await asyncio.sleep(seconds)  # The deadline passes.
    process.send_signal(signal.SIGCONT)
    assert (await release.until()).last.url


async def test_what_a_command_leaves_in_the_background_is_ended(configure, caller, host):
    escaped = "setsid sh -c 'touch escaped; exec sleep 600' & until test -e escaped; do sleep 0.02; done"
    async with running(configure(release_command=f"{LOCKED}; sleep 600 >/dev/null 2>&1 & {escaped}")):
        await caller.publish(1, COMMIT)
        assert is_unlocked(host)


async def test_a_server_that_a_command_detaches_lives_on(configure, caller, host):
    server = f"setsid sh -c 'touch up; {WAIT}; touch lived' >/dev/null 2>&1 &"
    try:
        async with running(configure(release_command=f"{server} until test -e up; do sleep 0.02; done")):
            await caller.publish(1, COMMIT)
    finally:
        (host / "go").touch()
    await eventually((host / "lived").exists)


async def test_a_process_that_escapes_the_kill_holds_the_app_until_it_ends(configure, caller, host):
    hidden = f"(env -i setsid sh -c 'touch escaped; {WAIT}' &); until test -e escaped; do sleep 0.02; done"
    async with running(configure(release_command=f"{LOCKED}; test -e go || {{ {hidden}; kill -9 $$; }}")):
        release = caller.release(1, await caller.built(1, COMMIT))
        try:
            await release.until("cannot be killed")
        finally:
            (host / "go").touch()
        assert (await release.until()).last.url
    assert story(host) == ["+app-1", "+app-1"]


async def test_a_build_outlives_a_crash_and_is_not_repeated(configure, start, caller, host):
    configure(build_command=f"{LOCKED}; {WAIT}; {END}")
    process = start()
    await caller.build(1, COMMIT).until("started")
    kill(process)
    async with running(configure()):
        (host / "go").touch()
        assert (await caller.build(1, COMMIT).until()).last.artifact
        assert is_unlocked(host)
    assert story(host) == ["+app-1", "-app-1"]


@pytest.mark.parametrize("step", ["release", "remove"])
async def test_a_new_owner_attaches_to_the_command_that_the_old_owner_started(configure, caller, host, step):
    line = f"{LOCKED}; {WAIT}; {END}"
    async with running(configure(release_command=line, remove_command=line)):
        artifact = await caller.built(1, COMMIT)
        call = partial(caller.release, artifact=artifact) if step == "release" else caller.remove
        old = await call(1).until("started")
        new = await call(2, deployment="app-1").until("started")
        with pytest.raises(grpc.aio.AioRpcError, match="with fence 2"):
            await call(1).until()
        (host / "go").touch()
        assert not (await new.until()).last.HasField("failure")
        assert (await old.until()).last == new.last
    assert story(host) == ["+app-1", "-app-1"]
