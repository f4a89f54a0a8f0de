"""Filters on the listings of apps and deployments."""

from datetime import timedelta

import pytest

from shiponce.client import AsyncClient, InvalidArgument
from shiponce.publish import metrics
from shiponce.publish.api import searches
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD
from tests.support.cluster import TOKEN, refusal, state

HOUR = timedelta(hours=1)


@pytest.mark.parametrize("rows_per_page", [1, 100_000])
async def test_each_filter_finds_its_apps_and_deployments(cluster, replica, orchestrator, monkeypatch, rows_per_page):
    monkeypatch.setattr(searches, "ROWS_PER_PAGE", rows_per_page)
    for project in ("Shop", "broken", "slow", "not-yet"):
        await replica.UpdateApp(project_id=project, tenant="acme")
    await replica.deploy("Shop", slug="store", labels={"region": "eu", "plan": "pro"})
    for project in ("broken", "down", "cold", "gone", "slow"):
        await replica.deploy(project, labels={"region": "us"})
    await replica.run("SuspendApp", "down")
    await replica.run("DeleteApp", "gone")
    await replica.FreezeApp(project_id="cold")
    orchestrator.hold_builds = True
    failed = await replica.publish("broken", "v2", labels={"region": "eu"})
    (await cluster.build_of(failed)).fail()
    await replica.ended(failed.id)
    await replica.publish("slow", "v2")
    await cluster.sql("UPDATE deployments SET create_time = create_time - interval '2 hours'")
    await replica.publish("slow", "v3", on_conflict="CONFLICT_POLICY_QUEUE")
    await replica.publish("fresh")

    async with AsyncClient(replica.address, token=TOKEN) as client:
        for filters, expected in [
            ({}, "Shop broken cold down fresh slow"),
            ({"limit": 2}, "Shop broken"),
            ({"tenant": "acme"}, "Shop broken slow"),
            ({"state": "live"}, "Shop broken cold slow"),
            ({"state": "not_live"}, "down fresh"),
            ({"state": "publishing"}, "fresh slow"),
            ({"state": "publishing", "tenant": "acme"}, "slow"),
            ({"state": "failed"}, "broken"),
            ({"state": "suspended"}, "down"),
            ({"state": "frozen"}, "cold"),
            ({"text": "sHO"}, "Shop"),
            ({"text": "stor"}, "Shop"),
            ({"text": "%"}, ""),
            ({"labels": {"region": "eu"}}, "Shop"),
            ({"labels": {"region": "us", "plan": "pro"}}, ""),
            ({"running_longer_than": HOUR}, "slow"),
        ]:
            assert [app.project_id for app in await client.search_apps(**filters)] == expected.split(), filters
        for filters, expected in [
            ({}, "fresh slow slow broken gone down slow gone cold down broken Shop"),
            ({"limit": 3}, "fresh slow slow"),
            ({"tenant": "acme"}, "slow slow broken slow broken Shop"),
            ({"project_id": "gone"}, "gone gone"),
            ({"state": "failed"}, "broken"),
            ({"state": "building"}, "fresh slow"),
            ({"state": "queued", "tenant": "acme"}, "slow"),
            ({"text": "STORE"}, "Shop"),
            ({"labels": {"region": "eu"}}, "broken Shop"),
            ({"running_longer_than": HOUR}, "slow"),
        ]:
            assert [one.project_id for one in await client.search_deployments(**filters)] == expected.split(), filters
        with pytest.raises(InvalidArgument, match="suspended"):
            await client.search_apps(state="stuck")

    last = (await replica.app("broken")).last_outcome
    assert (last.deployment_id, state(last), last.failure_kind) == (failed.id, "FAILED", FAILURE_KIND_BUILD)
    assert not (await replica.app("fresh")).HasField("last_outcome")
    await replica.parts._measure_oldest_deployment()
    assert 7200 <= metrics.OLDEST_DEPLOYMENT.collect()[0].samples[0].value < 9000


async def test_a_bad_filter_is_refused(replica):
    for bad in ({"text": "\0"}, {"tenant": "a b"}, {"running_longer_than": {"seconds": -1}}, {"labels": {"A": ""}}):
        await refusal(replica.SearchApps(filter=bad), "INVALID_ARGUMENT")
    await refusal(replica.SearchApps(condition=99), "INVALID_ARGUMENT")
    await refusal(replica.SearchDeployments(page_token="\0"), "INVALID_ARGUMENT")


@pytest.mark.parametrize("rows_per_page", [1, 100_000])
@pytest.mark.parametrize("tenant", ["", "acme"])
async def test_paging_back_gives_the_same_apps_as_paging_forward(replica, monkeypatch, rows_per_page, tenant):
    monkeypatch.setattr(searches, "ROWS_PER_PAGE", rows_per_page)
    wanted = [f"{letter}-wanted" for letter in "acdeh"]
    for project in (*wanted, "b", "f", "g"):
        await replica.RegisterApp(project_id=project, slug=project, url="https://example.test")
        await replica.UpdateApp(project_id=project, tenant="acme")

    async def page(token):
        return await replica.SearchApps(filter={"text": "wanted", "tenant": tenant}, page_size=2, page_token=token)

    pages = [await page("")]
    assert not pages[0].previous_page_token
    while pages[-1].next_page_token:
        pages.append(await page(pages[-1].next_page_token))
    back = [pages[-1]]
    while back[0].previous_page_token:
        back.insert(0, await page(back[0].previous_page_token))
    for walk in (pages, back):
        assert [app.project_id for one in walk for app in one.apps] == wanted
    assert await page(back[-2].next_page_token) == pages[-1]
