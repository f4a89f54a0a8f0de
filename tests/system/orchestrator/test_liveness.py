"""Probing live servers, restarting those that hang, reporting their health, and starting them after a reboot."""

import asyncio
import time

import pytest

from shiponce.orchestrator.local import probe, shut_down
from shiponce.orchestrator.server import running
from shiponce.v1 import deployment_pb2 as pb
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import app_health, health_state_becomes, output, serves

QUICK_PROBES = {"probe_interval_seconds": 0.1, "probe_timeout_seconds": 1, "stop_seconds": 0.5}


async def test_a_server_that_hangs_is_restarted_and_its_neighbours_are_not(
    local_settings, caller, server, get, processes
):
    async with running(local_settings.model_copy(update=QUICK_PROBES)):
        await caller.publish(1, await server(), app="unprobed")
        [unprobed] = processes()
        await caller.publish(1, await server(health_path="/"))
        [hanging] = set(processes()) - {unprobed}
        await caller.publish(1, await server(health_path="/"), app="healthy")
        [healthy] = set(processes()) - {unprobed, hanging}
        assert await app_health(caller) == pb.AppHealth(state=pb.HEALTH_STATE_RUNNING)
        hanging.suspend()
        unprobed.suspend()
        failing = await health_state_becomes(caller, pb.HEALTH_STATE_NOT_ANSWERING)
        assert "gave no answer within 1 seconds" in failing.detail
        await health_state_becomes(caller, pb.HEALTH_STATE_RESTARTING)
        recovered = await health_state_becomes(caller, pb.HEALTH_STATE_RUNNING)
        assert (recovered.hang_restarts, recovered.crash_restarts) == (1, 0)
        assert (await get()).text == "page"
        said = "Restarting the app. The last 3 probes of its health_path failed: it gave no answer within 1 seconds."
        assert await output(caller) == [f"[shiponce] {said}"]
        assert set(processes()) > {unprobed, healthy} and hanging not in processes()


async def test_failures_with_a_success_between_them_do_not_add_up(local_settings, caller):
    code = """
import http.server, itertools, os
statuses = itertools.cycle([200, 500, 500])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(next(statuses))
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
    files = {"shiponce.toml": 'start = "python3 server.py"\nhealth_path = "/up"', "server.py": code}

    async def was_probed_often():
        return sum('"GET /up HTTP/1.1" 500' in line for line in await output(caller)) >= 8

    async def was_restarted_for_its_status():
        return any("it answered with status 500" in line for line in await output(caller))

    # A probe that timed out in place of a success would make three failures in a row.
    probes = {**QUICK_PROBES, "probe_timeout_seconds": 60}
    async with running(local_settings.model_copy(update=probes)):
        await caller.publish(1, await caller.upload(files))
        await eventually(was_probed_often, interval=0.2)
        assert (await app_health(caller)).hang_restarts == 0
    async with running(local_settings.model_copy(update={**probes, "probe_failures": 1})):
        await eventually(lambda: list(local_settings.data_dir.glob("servers/instances/*/hangs")))
        await eventually(was_restarted_for_its_status)


async def test_a_stall_of_the_orchestrator_does_not_fail_a_probe():
    async def answer_after_a_stall(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        time.sleep(2.5)
        await asyncio.sleep(0.05)
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer_after_a_stall, "127.0.0.1", 0) as app:
        url = f"http://127.0.0.1:{app.sockets[0].getsockname()[1]}/"
        assert await probe.find_problem(url, "app.localhost", 2) is None
    assert await probe.find_problem(url, "app.localhost", 2) == "could not be reached"


async def test_a_server_that_is_slow_to_start_again_is_given_time(local_settings, caller, server, get, processes):
    start = "while [ -e wait ]; do sleep 0.05; done; python3 server.py"
    async with running(local_settings.model_copy(update=QUICK_PROBES)):
        await caller.publish(1, await server(start=start, health_path="/"))
        (wait := next(local_settings.data_dir.glob("apps/*/builds/*/app")) / "wait").touch()
        await get(method="POST")
        crashed = await health_state_becomes(caller, pb.HEALTH_STATE_RESTARTING)
        assert (crashed.detail, crashed.crash_restarts) == ("It exited with code 3.", 1)
        probes, original = [], probe.find_problem
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(probe, "find_problem", lambda *arguments: probes.append(1) or original(*arguments))
            await eventually(lambda: len(probes) > 15)
        wait.unlink()
        assert (await health_state_becomes(caller, pb.HEALTH_STATE_RUNNING)).hang_restarts == 0


async def test_the_health_of_a_site_and_of_an_app_that_is_not_served(serving, caller):
    await caller.publish(1, await caller.upload({"index.html": "site"}))
    assert (await app_health(caller)).state == pb.HEALTH_STATE_STATIC
    assert (await app_health(caller, "other", slug="app")).state == pb.HEALTH_STATE_MISSING
    await caller.remove(2).until()
    assert (await app_health(caller)).state == pb.HEALTH_STATE_MISSING


async def test_after_a_reboot_servers_start_in_turns_while_calls_are_answered(local_settings, caller, server, get):
    apps = ["one", "two", "three"]
    start = "while [ -e busy ]; do :; done; python3 server.py"
    async with running(local_settings):
        for app in apps:
            await caller.publish(1, await server(app, start=start), app=app)
    shut_down(local_settings.data_dir)
    busy_files = [folder / "busy" for folder in local_settings.data_dir.glob("apps/*/builds/*/app")]
    for file in busy_files:
        file.touch()
    async with running(local_settings.model_copy(update={"max_releases": 1, "health_timeout_seconds": 600})):
        await eventually(lambda: list(local_settings.data_dir.glob("servers/instances/*/pid")))
        await caller.publish(1, await caller.upload({"index.html": "site"}), app="site")
        states = sorted([(await app_health(caller, app)).state for app in apps])
        assert states == [pb.HEALTH_STATE_WAITING, pb.HEALTH_STATE_WAITING, pb.HEALTH_STATE_STARTING]
        assert len(list(local_settings.data_dir.glob("servers/instances/*/pid"))) == 1
        for file in busy_files:
            file.unlink()
        for app in apps:
            await serves(get, app, slug=app)
