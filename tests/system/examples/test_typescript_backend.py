"""Builds the example from the protos, and runs it on Node against a real replica."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from tests.support.cluster import TOKEN
from tests.support.paths import REPOSITORY
from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.waiting import eventually

EXAMPLE = "examples/typescript-backend"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("node")
    npm, copy = need("npm"), tmp_path_factory.mktemp("typescript")
    for folder in ("protos", EXAMPLE):
        shutil.copytree(
            REPOSITORY / folder, copy / folder, ignore=shutil.ignore_patterns("node_modules", "dist", "gen")
        )
    for arguments in (["install", "--no-audit", "--no-fund"], ["run", "build"]):
        step = subprocess.run([npm, *arguments], cwd=copy / EXAMPLE, capture_output=True, text=True)
        assert step.returncode == 0, step.stdout + step.stderr
    return copy / EXAMPLE


@pytest.fixture
def archive(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_bytes(os.urandom(300_000))  # several chunks
    return shutil.make_archive(site, "gztar", site)


@asynccontextmanager
async def backend(built, address, *arguments, token=TOKEN):
    environment = os.environ | {"SHIPONCE_URL": f"http://{address}", "SHIPONCE_TOKEN": token}
    process = await asyncio.create_subprocess_exec(
        "node", built / "dist/main.js", *arguments, env=environment, stdout=subprocess.PIPE
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def read(process, count):
    return [json.loads(await process.stdout.readline()) for _ in range(count)]


async def rest(process):
    return [json.loads(line) async for line in process.stdout], await process.wait()


@asynccontextmanager
async def proxy_to(address):
    """Gives an address, and a function that cuts every connection made to it so far."""
    writers = []

    def cut():
        while writers:
            writers.pop().transport.abort()

    async def pump(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def serve(client_reader, client):
        server_reader, server = await asyncio.open_connection(*address.split(":"))
        writers.extend([client, server])
        await asyncio.gather(pump(client_reader, server), pump(server_reader, client))

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        try:
            yield f"127.0.0.1:{port}", cut
        finally:
            cut()


async def test_a_loser_follows_the_winner_across_a_cut_and_a_restart(built, cluster, archive):
    cluster.orchestrator.hold_builds = True
    replica = await cluster.replica()
    winner = await replica.publish(source=await replica.upload(Path(archive).read_bytes()))
    build = await cluster.build_of(winner)
    build.say("one")
    async with proxy_to(replica.address) as (address, cut), backend(built, address, "shop", archive) as loser:
        assert await read(loser, 3) == [
            {"deploymentId": winner.id, "started": False, "sameInputs": True},
            {"state": "BUILDING"},
            {"line": "one"},
        ]
        cut()
        build.say("two")
        assert await read(loser, 1) == [{"line": "two"}]

        await replica.stop()
        build.say("three")
        await cluster.replica(publish_address=replica.address)
        cluster.orchestrator.let_go()
        ending = [{"state": "RELEASING"}, {"line": "releasing"}, {"state": "SUCCEEDED"}]
        assert await rest(loser) == ([{"line": "three"}, *ending, {"url": "http://shop.localhost"}], 0)
    assert list(cluster.orchestrator.builds) == [winner.id]


async def test_it_says_when_the_winner_lacks_its_files(built, cluster, archive):
    cluster.orchestrator.hold_builds = True
    replica = await cluster.replica()
    winner = await replica.publish()
    async with backend(built, replica.address, "shop", archive) as loser:
        assert await read(loser, 1) == [{"deploymentId": winner.id, "started": False, "sameInputs": False}]
        cluster.orchestrator.let_go()
        messages, code = await rest(loser)
    assert (messages[-1], code) == ({"problem": "Another change was published first. Publish yours again."}, 1)


async def test_it_waits_for_room_on_a_full_replica(built, cluster, archive):
    def refused():
        labels = {"method": "WatchDeployment", "code": "RESOURCE_EXHAUSTED"}
        return REGISTRY.get_sample_value("shiponce_refused_calls_total", labels)

    cluster.orchestrator.hold_builds = True
    replica, before = await cluster.replica(max_watchers=1), refused()
    await (occupant := replica.WatchDeployment(deployment_id=(await replica.publish("other")).id)).read()
    async with backend(built, replica.address, "shop", archive) as process:
        await eventually(lambda: refused() != before)
        occupant.cancel()
        cluster.orchestrator.let_go()
        messages, code = await rest(process)
    assert (messages[-1], code) == ({"url": "http://shop.localhost"}, 0)


async def test_it_reports_a_failed_build_and_refusals(built, cluster, archive):
    cluster.orchestrator.hold_builds = True
    replica = await cluster.replica()
    async with backend(built, replica.address, "shop", archive) as winner:
        (result,) = await read(winner, 1)
        assert result["started"]
        (await eventually(lambda: cluster.orchestrator.builds.get(result["deploymentId"]))).fail("No index.html.")
        assert await rest(winner) == ([{"state": "BUILDING"}, {"state": "FAILED"}, {"problem": "No index.html."}], 1)

    cluster.orchestrator.let_go()
    await replica.deploy("blog")
    async with backend(built, replica.address, "shop", archive, "blog") as refused:
        assert await rest(refused) == ([{"slugTaken": "blog"}], 1)
    for arguments, token, cause in [(archive, "wrong", "unauthenticated"), ("absent.zip", TOKEN, "absent.zip")]:
        async with backend(built, replica.address, "shop", arguments, token=token) as refused:
            (message,), code = await rest(refused)
            assert cause in message["problem"] and code == 1
