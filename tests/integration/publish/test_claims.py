"""One at a time, with true answers."""

import asyncio

import grpc
import pytest
from google.rpc import error_details_pb2

from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import FAILURE_KIND_ABANDONED, FAILURE_KIND_BUILD, Deployment
from shiponce.v1.errors_pb2 import PublishInProgress, SlugTaken
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually


async def race(calls):
    """The one winner, once every other caller is seen to have been pointed to it."""
    answers = await asyncio.gather(*calls, return_exceptions=True)
    (winner,) = [answer for answer in answers if isinstance(answer, Deployment)]
    for loser in (answer for answer in answers if answer is not winner):
        assert loser.code() == grpc.StatusCode.ABORTED, loser
        assert detail_of(loser, PublishInProgress) == PublishInProgress(deployment_id=winner.id, same_inputs=True)
        assert detail_of(loser, error_details_pb2.ErrorInfo).reason == "PUBLISH_IN_PROGRESS"
        assert "watch" in loser.details() and "wait" in loser.details()
    return winner


@pytest.mark.parametrize("live", [False, True])
async def test_three_presses_make_one_deploy(replica, orchestrator, live):
    source = await replica.upload(b"an ", b"archive")
    before = [(await replica.deploy(source=source)).id] if live else []
    orchestrator.hold_builds = True
    winner = await race(replica.publish(source=source) for _ in range(3))
    orchestrator.let_go()
    events = await replica.events(winner.id)
    assert list(orchestrator.builds) == list(orchestrator.releases) == [*before, winner.id]
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert events[-1].state_change.url == "http://shop.localhost"
    app = await replica.app()
    assert (app.live_deployment_id, app.running_deployment_id, app.url) == (winner.id, "", "http://shop.localhost")


async def test_sixteen_callers_on_two_replicas_never_hear_slug_taken(cluster, orchestrator):
    replicas = await asyncio.gather(cluster.replica(), cluster.replica())
    orchestrator.hold_builds = True
    winners = [await race(replicas[n % 2].publish(f"app-{app}") for n in range(16)) for app in range(200)]
    orchestrator.let_go()
    assert {state(await replicas[0].ended(winner.id)) for winner in winners} == {"SUCCEEDED"}
    assert sorted(orchestrator.builds) == sorted(winner.id for winner in winners)


async def test_projects_that_race_for_a_slug(cluster, orchestrator):
    replicas = [await cluster.replica(), await cluster.replica()]
    for slug in (f"slug-{n}" for n in range(20)):
        calls = [replicas[n % 2].publish(f"{slug}-{n}", slug=slug) for n in range(6)]
        answers = await asyncio.gather(*calls, return_exceptions=True)
        losers = [detail_of(answer, SlugTaken) for answer in answers if not isinstance(answer, Deployment)]
        assert losers == [SlugTaken(slug=slug)] * 5
    assert len((await replicas[0].ListApps()).apps) == 20


@pytest.mark.parametrize("other", [{"source": "v2"}, {"slug": "store"}, {"labels": {"region": "eu"}}])
async def test_a_loser_hears_that_its_inputs_differ(replica, orchestrator, other):
    orchestrator.hold_builds = True
    await replica.publish()
    assert (await refusal(replica.publish(slug=""), "ABORTED", PublishInProgress)).same_inputs
    assert not (await refusal(replica.publish(**other), "ABORTED", PublishInProgress)).same_inputs


async def test_a_silent_claim_is_taken_by_the_next_publish(cluster, orchestrator):
    dead, alive = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    old = await dead.publish()
    old_build = await cluster.build_of(old)
    await cluster.silence()
    new = await race(alive.publish(source="v2") for _ in range(8))
    assert state(new) == "BUILDING"
    old_build.say("too late")
    orchestrator.let_go()
    assert state(await alive.ended(new.id)) == "SUCCEEDED"
    abandoned = await dead.ended(old.id)
    assert (abandoned.failure.kind, abandoned.replaced_by) == (FAILURE_KIND_ABANDONED, new.id)
    assert story(await alive.events(old.id)) == ["BUILDING", "FAILED"]
    assert list(orchestrator.releases) == [new.id]


async def test_a_silent_release_is_finished_before_the_next_publish(cluster, orchestrator):
    dead, alive = await cluster.replica(), await cluster.replica()
    orchestrator.hold_releases = True
    old = await dead.publish()
    release = await cluster.release_of(old)
    waiting = await dead.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")
    await cluster.silence()
    new = await alive.publish(source="v3")
    assert state(new) == "QUEUED"
    await eventually(lambda: release.calls == 2)
    orchestrator.let_go()
    assert [state(await alive.ended(one.id)) for one in (old, waiting, new)] == ["SUCCEEDED", "CANCELLED", "SUCCEEDED"]
    assert list(orchestrator.releases) == [old.id, new.id]


async def test_a_slow_silent_build_that_beats_keeps_its_claim(cluster, orchestrator):
    owner, other = await cluster.replica(heartbeat_seconds=0.05), await cluster.replica()
    orchestrator.hold_builds = True
    slow = await owner.publish()
    await cluster.sql("UPDATE deployments SET create_time = now() - interval '1 hour'")
    await cluster.sql("UPDATE apps SET heartbeat_time = now() - interval '4 min'")
    await eventually(lambda: cluster.sql("SELECT FROM apps WHERE heartbeat_time > now() - interval '1 min'"))
    assert (await refusal(other.publish(), "ABORTED", PublishInProgress)).deployment_id == slow.id
    assert [tuple(row) for row in await cluster.sql("SELECT fence FROM apps")] == [(1,)]


async def test_a_retry_shows_nothing_of_the_failure_before_it(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    first = await replica.publish()
    build = await cluster.build_of(first)
    build.say("error: boom")
    build.fail("boom")
    failed = await replica.ended(first.id)
    assert (failed.failure.kind, failed.failure.message) == (FAILURE_KIND_BUILD, "boom")
    orchestrator.let_go()
    retry = await replica.publish(slug="")
    assert not retry.HasField("failure")
    assert story(await replica.events(retry.id)) == ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]
    assert await replica.get(first.id) == failed


async def test_a_request_id_gets_one_deployment_however_it_is_repeated(cluster, orchestrator):
    replicas = [await cluster.replica(), await cluster.replica()]
    for request_id in map(str, range(15)):
        given = await asyncio.gather(*(replicas[n % 2].publish(request_id=request_id) for n in range(8)))
        assert len({deployment.id for deployment in given}) == 1
        ended = await replicas[0].ended(given[0].id)
        assert await replicas[1].publish(request_id=request_id) == ended
    assert len(orchestrator.builds) == 15
    assert "request_id" in await refusal(replicas[0].publish(source="v2", request_id="0"), "INVALID_ARGUMENT")
    assert (await replicas[0].publish("other", request_id="0")).project_id == "other"


async def test_a_publish_that_rolls_back_leaves_nothing(cluster, replica):
    await cluster.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (false)")
    await refusal(replica.publish(), "INTERNAL")
    for table in ("apps", "slugs", "deployments", "events"):
        assert not await cluster.sql(f"SELECT FROM {table}")


async def test_a_change_that_rolls_back_leaves_no_event_and_no_gap(cluster, orchestrator):
    replica = await cluster.replica(heartbeat_seconds=0.05)
    await cluster.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (state <> 'RELEASING')")
    started = await replica.publish()
    watching = asyncio.create_task(replica.events(started.id))
    build = await cluster.build_of(started)
    await eventually(lambda: build.calls > 1)
    assert await replica.get(started.id) == started
    assert not orchestrator.releases
    await cluster.sql("ALTER TABLE events DROP CONSTRAINT refuse")
    events = await watching
    assert story(events) == ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]
    assert [event.sequence for event in events] == [1, 2, 3, 4, 5]
