"""Builds the example with the packed client, and runs it on Node against a real console and replica."""

import os
import shutil
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from tests.support.cluster import TOKEN
from tests.support.proxy import proxy_to
from tests.support.typescript import read, rest, running
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def built(npm_package):
    return npm_package.build("examples/typescript-backend")


@pytest.fixture
def archive(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_bytes(os.urandom(300_000))  # several chunks
    return shutil.make_archive(site, "gztar", site)


def backend(built, address, *arguments, token=TOKEN):
    return running("node", built / "dist/main.js", *arguments, SHIPONCE_URL=f"http://{address}", SHIPONCE_TOKEN=token)


async def test_a_loser_follows_the_winner_across_a_cut_and_a_restart(built, cluster, replica, console, archive):
    cluster.orchestrator.hold_builds = True
    winner = await replica.publish(source=await replica.upload(Path(archive).read_bytes()))
    build = await cluster.build_of(winner)
    build.say("one")
    async with proxy_to(console.address) as (address, cut), backend(built, address, "shop", archive) as loser:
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


async def test_it_says_when_the_winner_lacks_its_files(built, cluster, replica, console, archive):
    cluster.orchestrator.hold_builds = True
    winner = await replica.publish()
    async with backend(built, console.address, "shop", archive) as loser:
        assert await read(loser, 1) == [{"deploymentId": winner.id, "started": False, "sameInputs": False}]
        cluster.orchestrator.let_go()
        messages, code = await rest(loser)
    assert (messages[-1], code) == ({"problem": "Another change ran instead of yours. Publish yours again."}, 1)


async def test_it_waits_for_room_on_a_full_replica(built, cluster, replica, console, archive):
    def refused():
        labels = {"method": "WatchDeployment", "code": "RESOURCE_EXHAUSTED"}
        return REGISTRY.get_sample_value("shiponce_refused_calls_total", labels)

    cluster.orchestrator.hold_builds = True
    await replica.stop()
    replica, before = await cluster.replica(publish_address=replica.address, max_watchers=1), refused()
    await (occupant := replica.WatchDeployment(deployment_id=(await replica.publish("other")).id)).read()
    async with backend(built, console.address, "shop", archive) as process:
        await eventually(lambda: refused() != before)
        occupant.cancel()
        cluster.orchestrator.let_go()
        messages, code = await rest(process)
    assert (messages[-1], code) == ({"url": "http://shop.localhost"}, 0)


async def test_it_reports_a_failed_build_and_refusals(built, cluster, replica, console, archive):
    cluster.orchestrator.hold_builds = True
    async with backend(built, console.address, "shop", archive) as winner:
        (result,) = await read(winner, 1)
        assert result["started"]
        (await eventually(lambda: cluster.orchestrator.builds.get(result["deploymentId"]))).fail("No index.html.")
        assert await rest(winner) == ([{"state": "BUILDING"}, {"state": "FAILED"}, {"problem": "No index.html."}], 1)

    cluster.orchestrator.let_go()
    await replica.deploy("blog")
    async with backend(built, console.address, "shop", archive, "blog") as refused:
        assert await rest(refused) == ([{"slugTaken": "blog"}], 1)
    for arguments, token, cause in [(archive, "wrong", "unauthenticated"), ("absent.zip", TOKEN, "absent.zip")]:
        async with backend(built, console.address, "shop", arguments, token=token) as refused:
            (message,), code = await rest(refused)
            assert cause in message["problem"] and code == 1


async def test_it_does_not_undo_a_rename(built, replica, console, archive):
    await replica.deploy()
    await replica.ended((await replica.RenameApp(project_id="shop", slug="store")).deployment.id)
    async with backend(built, console.address, "shop", archive) as process:
        messages, code = await rest(process)
    assert (messages[-1], code) == ({"url": "http://store.localhost"}, 0)
