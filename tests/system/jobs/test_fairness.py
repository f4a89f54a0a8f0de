"""Build and release slots go to tenants in turn, and a caller is told when its build is waiting for one."""

import grpc
import pytest

from shiponce.orchestrator.server import running
from tests.support.waiting import eventually

WAITING = "Waiting for another build to end: 2 can run at once."


async def waiting_flags(build):
    """Reads a call to its end, and returns the last line of each response with what it says about waiting."""
    flags = []
    while (response := await build.call.read()) is not grpc.aio.EOF:
        if response.lines:
            flags.append((response.lines[-1].text, response.waiting_for_slot))
    return flags


@pytest.mark.parametrize("backend", ["local", "command"])
async def test_another_tenants_build_gets_the_next_slot_even_after_a_crash(
    configure, start, caller, scripted, held, let_go
):
    settings, process = configure(max_builds=2), start()
    apps = [*(f"a{number}" for number in range(12)), "b"]
    # The app's own output, which is the first line of its log on `command`, must not pass for a wait.
    sources = {app: await scripted(f"echo '{WAITING}'; hold {app}") for app in apps}

    def build(app, **fields):
        return caller.build(1, sources[app], app=app, tenant=app[0], **fields)

    calls = {app: await build(app).until(WAITING) for app in apps}
    assert [app for app in apps if not calls[app].last.waiting_for_slot] == ["a0", "a1"]
    process.kill()
    process.wait()

    async with running(settings):
        assert (await build("b").until(WAITING)).last.waiting_for_slot
        resumed = build("b", cursor=calls["b"].cursor)
        await eventually(lambda: held("a1"))
        await let_go("a0")
        await eventually(lambda: held("b"))
        assert not held("a[2-9]") and not held("a1?")
        await let_go("b")
        flags = await waiting_flags(resumed)
        assert flags and not any(is_waiting for _, is_waiting in flags)
        await eventually(lambda: held("a2"))

        waited, not_waited = [(await build(app).until()).lines for app in ("b", "a0")]
        assert waited[:2] == [WAITING, "The wait is over, and the build is starting."]
        assert len(waited) == len(not_waited) + 2
        assert not any(is_waiting for _, is_waiting in await waiting_flags(build("a0")))


@pytest.mark.parametrize("backend", ["local", "command"])
async def test_another_tenants_release_gets_the_next_slot_even_after_a_crash(configure, start, caller, held, let_go):
    settings = configure(
        max_releases=1,
        health_timeout_seconds=600,
        build_command="",
        release_command='cd "$SHIPONCE_SOURCE_DIR" && sh hold.sh',
    )
    artifacts = {}
    async with running(settings):
        for app in ("a1", "a2", "b"):
            files = {
                "Procfile": "web: sh hold.sh; exec python3 -m http.server $PORT",
                "hold.sh": f"touch {app}.held; until test -e {app}.go; do :; done",  # An idle server would make room.
            }
            artifacts[app] = await caller.built(1, await caller.upload(files), app=app)

    def release(app):
        return caller.release(1, artifacts[app], app=app, tenant=app[0])

    process = start()
    first = release("a1")
    await eventually(held)
    for app in ("a2", "b"):
        await release(app).until("Waiting for another release")
    first.call.cancel()
    process.kill()
    process.wait()

    async with running(settings):
        for count, app in enumerate(("a1", "b", "a2"), start=1):
            await eventually(lambda app=app: held(app))
            assert len(held()) == count
            await let_go(app)
            assert (await release(app).until()).last.url
