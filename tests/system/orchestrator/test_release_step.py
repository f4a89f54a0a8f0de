"""The release step under crashes, limits and stops. The conformance suite has its ordinary cases."""

import os
import re
import signal
import time

import grpc
import pytest

from shiponce.orchestrator.disk.worker import RELEASE_STEP, Identity
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY, Variable
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import stored

# The quotes keep "holding" out of the line in which the log shows the command, which comes before the step begins.
HELD = "echo ran >> store/runs; echo hold''ing $KEY; until test -e store/go; do sleep 0.05; done; echo released"
SECRET = {"variables": [Variable(name="KEY", value="hunter22")]}


def data_of(settings):
    (folder,) = settings.data_dir.glob("apps/*/data/current")
    return folder


@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_the_step_runs_once_although_the_orchestrator_is_killed(
    local_settings, start, caller, data_server, get, sandbox
):
    local_settings.sandbox = sandbox
    process = start()
    artifact = await caller.built(1, await data_server(data="store", release=HELD))
    before = await caller.release(1, artifact, **SECRET).until("holding ***")
    process.kill()
    process.wait()
    # Until the channel has noticed that its connection is gone, it would send the next call there, which would fail.
    with pytest.raises(grpc.aio.AioRpcError):
        await before.until()

    process = start("after prepare")
    with pytest.raises(grpc.aio.AioRpcError):
        again = await caller.release(1, artifact, **SECRET).until("holding ***")
        (data_of(local_settings) / "go").touch()
        await again.until()
    process.wait()

    async with running(local_settings):
        after = await caller.release(1, artifact, cursor=before.cursor, **SECRET).until()
        assert after.last.url and (await get("/read/store/runs")).text == "ran\n"
    assert after.lines.count("released") == 1 and "holding ***" not in after.lines
    assert not stored(local_settings, "hunter22")


async def test_a_step_that_is_cut_off_says_so_and_is_not_run_again(local_settings, caller, data_server, get):
    async def begin(fence, release=HELD):
        artifact = await caller.built(fence, await data_server("new", data="store", release=release))
        return artifact, await caller.release(fence, artifact).until("holding")

    async def assert_cut_off(call, runs, kind=FAILURE_KIND_PLATFORM):
        failure = (await call.until()).last.failure
        assert failure.release_step_cut_off and failure.kind == kind and "Have a person check" in failure.message
        assert (data_of(local_settings) / "runs").read_text() == "ran\n" * runs
        return failure.message

    local_settings.app_memory_bytes, local_settings.max_releases = 100 << 20, 1
    async with running(local_settings):
        await caller.publish(1, await data_server("old", data="store"))
        _, call = await begin(2)
        # The step does not use up the only turn in which another app can start.
        await caller.publish(1, await data_server(), app="other")
        await caller.stop(2)
        await assert_cut_off(call, runs=1)

        _, call = await begin(3)
        await eventually(lambda: len(list(local_settings.data_dir.glob(f"apps/*/workers/*-{RELEASE_STEP}"))) == 1)
        (identity,) = local_settings.data_dir.glob(f"apps/*/workers/*-{RELEASE_STEP}/identity")
        os.kill(Identity.model_validate_json(identity.read_bytes()).pid, signal.SIGKILL)
        await assert_cut_off(call, runs=2)

        _, call = await begin(4, "echo ran >> store/runs; echo hold''ing; python3 -c 'x = [1] * 10**8; input()'")
        assert "100 MiB of memory" in await assert_cut_off(call, runs=3, kind=FAILURE_KIND_UNHEALTHY)
        assert (await get()).text == "old"
        artifact, _ = await begin(5)

    # After a power failure, only the files that were flushed to the disk are sure to be there.
    shut_down(local_settings.data_dir)
    for name in ("identity", "result"):
        for path in local_settings.data_dir.glob(f"apps/*/workers/*-{RELEASE_STEP}/{name}"):
            path.write_text("")
    async with running(local_settings):
        await assert_cut_off(caller.release(5, artifact), runs=4)


async def test_a_step_is_not_begun_once_an_outage_has_used_up_its_time(local_settings, start, caller, data_server):
    process = start("before prepare")
    artifact = await caller.built(1, await data_server(release="echo ran"))
    with pytest.raises(grpc.aio.AioRpcError):
        await caller.release(1, artifact).until()
    process.wait()
    (record,) = local_settings.data_dir.glob("apps/*/app.json")
    record.write_text(re.sub(r'"started_at":[\d.]+', f'"started_at":{time.time() - 3600}', record.read_text()))
    async with running(local_settings):
        release = await caller.release(1, artifact).until()
    assert "was not run" in release.last.failure.message and not release.last.failure.release_step_cut_off
    assert "ran" not in release.lines


async def test_the_step_has_the_apps_confinement_and_a_deadline(local_settings, caller, data_server):
    gateway = local_settings.gateway_address.replace(":", "', ")
    connect = f'python3 -c "import socket; socket.create_connection((\'{gateway}))"'
    step = f"test -e '{local_settings.data_dir}' || echo hidden; {connect} 2> /dev/null || echo closed; exit 3"
    async with running(local_settings):
        release = await caller.release(1, await caller.built(1, await data_server(release=step))).until()
    assert {"hidden", "closed"} <= set(release.lines)
    assert "exit code 3" in release.last.failure.message and not release.last.failure.release_step_cut_off

    local_settings.release_step_timeout_seconds = 0.5
    async with running(local_settings):
        release = await caller.release(2, await caller.built(2, await data_server(release="sleep 600"))).until()
    failure = release.last.failure
    assert failure.release_step_cut_off and failure.kind == FAILURE_KIND_UNHEALTHY and "0.5 seconds" in failure.message
