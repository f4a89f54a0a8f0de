"""A publish without the cache reaches the back end, and is never mistaken for one that may use it."""

import pytest

from shiponce.client import AsyncClient, InvalidArgument, Source
from tests.support.cluster import TOKEN
from tests.support.waiting import eventually

V1, EU = Source(reference="v1"), {"region": "eu"}


@pytest.fixture
async def client(replica):
    async with AsyncClient(replica.address, token=TOKEN) as client:
        yield client


async def test_the_build_and_release_get_it_but_no_later_deployment_does(cluster, replica, client):
    await replica.deploy(labels=EU)
    fresh = (await client.follow(await client.publish("shop", V1, no_cache=True, keep_labels=True))).deployment
    assert fresh.no_cache and fresh.labels == EU
    assert (await cluster.build_of(fresh)).request.no_cache and (await cluster.release_of(fresh)).request.no_cache

    cached = await replica.deploy()
    rollback = (await client.follow(await client.rollback("shop", fresh.id))).deployment
    assert not (await cluster.build_of(cached)).request.no_cache
    assert not (await cluster.release_of(rollback)).request.no_cache


async def test_it_never_joins_a_cached_build_and_survives_a_wait_and_a_handover(cluster, replica, client):
    cluster.orchestrator.hold_builds = True
    cached = await cluster.build_of(await replica.publish())
    assert not (await client.publish("shop", V1, no_cache=True)).same_inputs
    waiting = await client.publish("shop", V1, no_cache=True, on_conflict="queue")
    assert not waiting.joined
    for no_cache in (True, False):
        joined = await client.publish("shop", V1, no_cache=no_cache, on_conflict="queue")
        assert joined.deployment_id == waiting.deployment_id

    await replica.stop()
    await cluster.replica()
    await eventually(lambda: cached.calls == 2)
    cached.finish()
    assert (await cluster.build_of(waiting.deployment)).request.no_cache


@pytest.mark.parametrize("no_cache", [True, False])
async def test_a_request_id_is_for_one_choice(client, no_cache):
    first = await client.publish("shop", V1, slug="shop", request_id="one", no_cache=no_cache)
    again = await client.publish("shop", V1, slug="shop", request_id="one", no_cache=no_cache)
    assert again.deployment_id == first.deployment_id
    with pytest.raises(InvalidArgument, match="different request"):
        await client.publish("shop", V1, slug="shop", request_id="one", no_cache=not no_cache)


@pytest.mark.parametrize("no_cache", [True, False])
async def test_only_a_replacement_without_the_cache_has_the_change(orchestrator, client, no_cache):
    orchestrator.hold_builds = True
    own = await client.publish("shop", V1, slug="shop", no_cache=True, keep_labels=True)
    await client.publish("shop", V1, labels=EU, no_cache=no_cache, on_conflict="replace")
    orchestrator.let_go()
    assert (await client.follow(own)).succeeded == no_cache
