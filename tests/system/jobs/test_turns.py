"""Releases wait for a turn, and work that only waits stops counting against its limit."""

import asyncio
import signal

import pytest

from shiponce.orchestrator.server import running
from tests.support.waiting import eventually

SERVE = "exec python3 -m http.server $PORT"
BUSY = "touch {0}.held; until test -e {0}.go; do :; done"
WAITING = "Waiting for another release"


@pytest.fixture
def built_server(caller):
    """Builds a server that runs a script before it listens."""

    async def build(app, script):
        files = {"Procfile": "web: sh start.sh", "start.sh": f"{script}\n{SERVE}", "index.html": app}
        return await caller.built(1, await caller.upload(files), app=app)

    return build


async def test_servers_start_in_turn_and_sites_and_deletes_do_not_wait(
    configure, caller, built_server, scripted, held, let_go, page
):
    async with running(configure(max_releases=1, health_timeout_seconds=600)):
        slow, next_one = await built_server("slow", BUSY.format("slow")), await built_server("next", "touch next.held")
        first = await caller.release(1, slow, app="slow").until("Starting")
        second = await caller.release(1, next_one, app="next").until(WAITING)

        site = await caller.publish(1, await scripted(""), app="site")
        await caller.publish(2, await scripted(""), app="site")
        assert (await caller.release(3, site, app="site").until()).last.url
        assert (await caller.remove(4, app="site").until()).last.removed

        assert not held("next")
        await let_go("slow")
        assert (await first.until()).last.url and (await second.until()).last.url
        assert await page("next") == "next"


async def test_a_server_that_only_waits_or_never_stops_working_does_not_hold_up_the_next(
    configure, caller, built_server
):
    async with running(configure(max_releases=1, health_timeout_seconds=24)):
        scripts = {"asleep": "sleep 600", "busy": BUSY.format("busy"), "good": ""}
        artifacts = {app: await built_server(app, script) for app, script in scripts.items()}
        releases = {}
        for app in scripts:
            releases[app] = await caller.release(1, artifacts[app], app=app).until("Starting")
        endings = {app: asyncio.create_task(release.until()) for app, release in releases.items()}
        assert (await endings["good"]).last.url
        for app in ("asleep", "busy"):
            await caller.stop(1, app=app)
            assert "stopped" in (await endings[app]).last.failure.message  # It had not reached its deadline.


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_releases_that_are_starting_or_waiting_go_on_after_a_restart(
    configure, start, caller, built_server, held, let_go, page, how
):
    settings, process = configure(max_releases=1, health_timeout_seconds=600), start()
    artifacts = {app: await built_server(app, f"echo $$ >> runs; {BUSY.format(app)}") for app in "abc"}
    await caller.release(1, artifacts["b"], app="b").until("Starting")
    [starting] = await eventually(held)
    for app in "ca":
        await caller.release(1, artifacts[app], app=app).until(WAITING)
    process.send_signal(how)
    process.wait()
    async with running(settings):
        for count, app in enumerate("bca", start=1):
            await eventually(lambda app=app: held(app))
            assert len(held()) == count
            await let_go(app)
            release = await caller.release(1, artifacts[app], app=app).until()
            assert release.last.url and len(release.lines) == len(set(release.lines))
            assert await page(app) == app
    assert len(starting.with_name("runs").read_text().split()) == 1


@pytest.mark.parametrize("backend", ["command"])
async def test_release_commands_run_together_by_default(configure, caller, scripted, held, let_go):
    hold = 'touch "$SHIPONCE_SLUG.held"; until test -e "$SHIPONCE_SLUG.go"; do sleep 0.05; done'
    apps = [f"app{number}" for number in range(5)]
    async with running(configure(release_command=f'cd "$SHIPONCE_SOURCE_DIR"; {hold}')):
        publishes = asyncio.gather(*[caller.publish(1, await scripted(""), app=app) for app in apps])
        await eventually(lambda: len(held()) == len(apps))
        for app in apps:
            await let_go(app)
        await publishes


@pytest.mark.parametrize("backend", ["command"])
async def test_a_releases_deadline_starts_with_its_turn(configure, caller, scripted):
    line = 'echo started; test "$SHIPONCE_SLUG" = quick || sleep 600'
    async with running(configure(release_command=line, max_releases=1, release_timeout_seconds=10)):
        artifacts = {app: await caller.built(1, await scripted(""), app=app) for app in ("hung", "quick")}
        hung = await caller.release(1, artifacts["hung"], app="hung").until("started")
        quick = await caller.release(1, artifacts["quick"], app="quick").until(WAITING)
        assert "deadline" in (await hung.until()).last.failure.message and (await quick.until()).last.url


@pytest.mark.parametrize("backend", ["local", "command"])
async def test_idle_builds_stop_counting_up_to_a_bound_and_run_on(configure, caller, scripted):
    settings = configure(max_builds=1, max_idle_builds=1, build_idle_seconds=0.5)
    hang = await scripted("mkfifo wake; echo started; read word < wake")
    async with running(settings):
        await caller.build(1, hang, app="first").until("started")
        [pipe] = settings.data_dir.glob("apps/*/*/*/*/wake")
        await caller.build(1, hang, app="second").until("no CPU")
    async with running(settings):  # The next orchestrator learns that they are idle, and keeps to the bound.
        third = await caller.build(1, await scripted(""), app="third").until("Waiting")
        await caller.stop(1, app="second")
        assert (await third.until()).last.artifact
        pipe.write_text("go on\n")
        assert (await caller.build(1, hang, app="first").until()).last.artifact


@pytest.mark.parametrize(
    "activity",
    ["timeout 4 sh -c 'while :; do :; done'", "for i in $(seq 20); do printf .; sleep 0.2; done"],
    ids=["CPU", "dots"],
)
async def test_a_build_that_uses_cpu_or_prints_is_not_idle(configure, caller, scripted, activity):
    async with running(configure(max_builds=1, build_idle_seconds=2)):
        active = await caller.build(1, await scripted(f"echo started; {activity}; echo")).until("started")
        await active.until()
    assert active.last.artifact and not [line for line in active.lines if "no CPU" in line]
