"""Every kind of caller works through nginx and Traefik, when they are configured as docs/proxies.md says."""

import asyncio
import base64
import hashlib
import json

import httpx2
import pytest
from playwright.async_api import expect

from shiponce.client import SlugTaken, Source, Unauthenticated
from shiponce.console.connect.route import CONNECT_PREFIX
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH
from tests.support.cluster import TOKEN, story
from tests.support.waiting import eventually
from tests.system.agent.session import action, remote_agent
from tests.system.console.tabs import button, choose, lines, open_tab, shows
from tests.system.console.test_connect import PROTO_STREAM, envelope


def digest_of(archive):
    return f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"


async def test_the_sdk_uploads_loses_and_follows_across_a_restart_of_the_proxy(proxy, clients, cluster, archive):
    cluster.orchestrator.hold_builds = True
    first, second = clients(proxy)
    won = await first.publish("shop", archive, slug="shop")
    lost = await second.publish("shop", archive, slug="shop")
    assert won.deployment.source.archive_digest == digest_of(archive)
    assert (lost.started, lost.deployment_id, lost.same_inputs) == (False, won.deployment_id, True)
    with pytest.raises(SlugTaken):
        await second.publish("other", Source(reference="v1"), slug="shop")
    with pytest.raises(Unauthenticated, match="token") as refused:
        await clients(proxy, token="wrong")[0].list_apps()
    assert "proxy" not in str(refused.value)

    logs, build = ([], []), await cluster.build_of(won.deployment)
    following = asyncio.gather(
        first.follow(won, on_events=lambda _, events: logs[0].extend(events)),
        second.follow(lost, on_events=lambda _, events: logs[1].extend(events)),
    )
    build.say("before")
    await eventually(lambda: all("before" in story(log) for log in logs))
    proxy.kill()
    build.say("during")
    await proxy.start()
    cluster.orchestrator.let_go()
    assert all(outcome.succeeded for outcome in await following)
    assert story(logs[0]) == story(logs[1]) and story(logs[0])[:3] == ["BUILDING", "before", "during"]


async def test_one_client_holds_more_watches_than_the_proxy_allows_by_default(proxy, clients, cluster):
    cluster.orchestrator.hold_builds = True
    client, _ = clients(proxy)
    result = await client.publish("shop", Source(reference="v1"), slug="shop")
    watches = [client.watch(result.deployment_id) for _ in range(260)]
    async with asyncio.timeout(60):
        assert set(story(await asyncio.gather(*map(anext, watches)))) == {"BUILDING"}
    await asyncio.gather(*(watch.aclose() for watch in watches))


async def test_calls_and_uploads_go_to_the_replica_that_is_left(proxy, clients, replicas, archive):
    await replicas[1].stop()
    for client in clients(proxy, retry_seconds=0):
        for _ in range(2):
            assert (await client.upload(archive)).archive_digest == digest_of(archive)
        for _ in range(2):
            assert not (await client.list_apps()).apps


async def test_connect_uploads_loses_and_streams(proxy, cluster, archive):
    cluster.orchestrator.hold_builds = True
    headers = {"Authorization": f"Bearer {TOKEN}", "Origin": proxy.console_url}
    options = {"base_url": proxy.console_url, "verify": proxy.ssl_context, "trust_env": False, "timeout": 60}
    async with httpx2.AsyncClient(headers=headers, **options) as http:
        data = archive.read_bytes()
        assert (await http.post("/api/sources/archive", content=data)).json()["archiveDigest"] == digest_of(archive)
        chunks = b"".join(envelope(data[start : start + (256 << 10)]) for start in range(0, len(data), 256 << 10))
        uploaded = await http.post(f"{CONNECT_PREFIX}UploadSource", content=chunks, headers=PROTO_STREAM)
        assert digest_of(archive).encode() in uploaded.content

        request = {"projectId": "shop", "slug": "shop", "source": {"archiveDigest": digest_of(archive)}}
        deployment_id = (await http.post(f"{CONNECT_PREFIX}Publish", json=request)).json()["deployment"]["id"]
        lost = (await http.post(f"{CONNECT_PREFIX}Publish", json=request)).json()
        assert lost["details"][0]["debug"] == {"deploymentId": deployment_id, "sameInputs": True}

        # The first event must arrive while the build is held, which it would not if the proxy buffered the stream.
        async with http.stream(
            "POST", f"{CONNECT_PREFIX}WatchDeployment", json={"deploymentId": deployment_id}
        ) as watch:
            responses = (json.loads(line) async for line in watch.aiter_lines())
            assert (await anext(responses))["events"][0]["stateChange"]["state"] == "DEPLOYMENT_STATE_BUILDING"
            cluster.orchestrator.let_go()
            *_, last, end = [response async for response in responses]
        assert (last["events"][-1]["stateChange"]["url"], end) == ("http://shop.localhost", {})


async def test_the_console_uploads_and_follows_across_a_restart_of_the_proxy(proxy, browser, cluster, archive):
    cluster.orchestrator.hold_builds = True
    tab = await open_tab(browser, f"{proxy.console_url}/apps/shop")
    await choose(tab, archive)
    await button(tab, "Publish").click()
    [(deployment_id, build)] = (await eventually(lambda: cluster.orchestrator.builds)).items()
    assert build.request.source.archive_digest == digest_of(archive)

    build.say("before")
    await expect(lines(tab)).to_have_text(["before"])
    proxy.kill()
    build.say("during")
    await proxy.start()
    await expect(lines(tab)).to_have_text(["before", "during"])
    cluster.orchestrator.let_go()
    await shows(tab, deployment_id, "succeeded")


async def test_an_agent_publishes_files_and_hears_progress_over_mcp(proxy, cluster, replica, archive):
    cluster.orchestrator.hold_builds = True
    token = (await replica.CreateToken(project_id="shop", scope=SCOPE_PUBLISH)).token
    files = {"data.bin": base64.b64encode(archive.read_bytes()[: 2 << 20]).decode()}

    async def on_progress(progress, total, message):
        # The build ends only after progress arrives, which it would not if the proxy buffered the stream.
        cluster.orchestrator.let_go()

    async with remote_agent(proxy.console_url, token, verify=proxy.ssl_context) as agent:
        assert (await agent.publish(base64_files=files))["status"] == "started"
        assert action(await agent.wait(seconds=60, on_progress=on_progress)) == "done"
