"""The deployments of a replica that falls silent are resumed by another, long before their claims expire."""

import asyncio

import pytest

from shiponce.publish.store import heartbeats
from shiponce.v1.deployment_pb2 import OPERATION_UNSPECIFIED
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually


@pytest.fixture
async def replicas(cluster, orchestrator):
    """Two replicas that have each written their row. Builds are held."""
    orchestrator.hold_builds = True
    started = [await cluster.replica(), await cluster.replica()]
    await eventually(lambda: cluster.sql("SELECT FROM replicas HAVING count(*) = 2"))
    return started


async def let_time_pass(cluster, replica, seconds):
    """Makes it look as if the replica had not renewed its row for this long. It counts as silent after 500 s."""
    times = ", ".join(f"{name}_time = {name}_time - $2 * interval '1 s'" for name in ("renew", "resume", "reconnect"))
    await cluster.sql(f"UPDATE replicas SET {times} WHERE name = $1", replica.parts.name, seconds)


async def take_over(replica):
    rows = await replica.parts.database.run(heartbeats.TAKE_OVER, max_claims=100)
    return dict(map(tuple, rows))


async def test_a_silent_replicas_build_goes_on_under_another(cluster, orchestrator, replicas):
    silent, other = replicas
    started = await silent.publish()
    build = await cluster.build_of(started)
    await let_time_pass(cluster, silent, 501)
    # Silence is enough to resume the build, but not for a publish to abandon it.
    await refusal(other.publish(source="v2"), "ABORTED")
    other.parts.recovery.takeover.run_soon()
    await eventually(lambda: build.calls == 2)
    build.say("building")
    build.finish()
    assert story(await other.events(started.id)) == ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]
    assert orchestrator.releases[started.id].request.claim.fence == 2


async def test_a_replica_is_judged_by_its_own_setting(cluster, replicas):
    slow, _ = replicas
    await slow.publish()
    await let_time_pass(cluster, slow, 400)
    impatient = await cluster.replica(resume_after_seconds=200)
    assert await take_over(impatient) == {}


async def test_a_replica_that_renews_its_row_keeps_its_claims(cluster, replicas):
    owner, other = replicas
    await owner.publish()
    await let_time_pass(cluster, owner, 501)
    await owner.parts.database.run(heartbeats.RENEW_REPLICA)
    assert await take_over(other) == {}


async def test_after_an_outage_a_replica_waits_before_it_judges_the_others(cluster, replicas):
    owner, other = replicas
    await owner.publish()
    for replica in replicas:
        await let_time_pass(cluster, replica, 1000)
    assert await take_over(other) == {}
    for _ in range(3):  # After the third renewal, 300 s have passed since it came back.
        await other.parts.database.run(heartbeats.RENEW_REPLICA)
        assert await take_over(other) == {}
        await let_time_pass(cluster, other, 100)
    await other.parts.database.run(heartbeats.RENEW_REPLICA)
    assert await take_over(other) == {"silent": 1}


async def test_a_takeover_stays_within_the_limit_and_goes_on_when_there_is_room(cluster, orchestrator):
    orchestrator.hold_builds = True
    leaving = await cluster.replica()
    started = [await leaving.publish(f"app-{n}") for n in range(7)]
    await leaving.stop()
    small = await cluster.replica(max_running=3, heartbeat_seconds=0.05)
    await eventually(lambda: len(small.parts.ownership.claims) == 3)
    await small.parts.recovery._take_over()
    assert len(await cluster.sql("SELECT FROM apps WHERE owner IS NOT NULL")) == 3
    orchestrator.let_go()
    assert [state(await small.ended(one.id)) for one in started] == ["SUCCEEDED"] * 7


async def test_a_burst_of_publishes_stays_within_the_limit(cluster, orchestrator):
    orchestrator.hold_builds = True
    small = await cluster.replica(max_running=3)
    answers = await asyncio.gather(*(small.publish(f"app-{n}") for n in range(20)), return_exceptions=True)
    refusals = [answer.code().name for answer in answers if isinstance(answer, Exception)]
    assert refusals == ["RESOURCE_EXHAUSTED"] * 17


async def test_a_full_replica_lets_a_publish_wait_but_does_not_take_its_claim(cluster, replicas):
    owner, _ = replicas
    full = await cluster.replica(max_running=1)
    await full.publish("other")
    await owner.publish()
    assert state(await full.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")) == "QUEUED"
    await refusal(full.publish(source="v2", on_conflict="CONFLICT_POLICY_REPLACE"), "RESOURCE_EXHAUSTED")


async def test_an_operation_from_a_later_version_is_left_to_a_replica_that_knows_it(cluster, replicas):
    later, todays = replicas
    started = await later.publish()
    await cluster.sql("ALTER TABLE deployments DROP CONSTRAINT known_operation")
    await cluster.sql("UPDATE deployments SET operation = 'LATER'")
    await cluster.sql("UPDATE replicas SET operations = operations || '{LATER}' WHERE name = $1", later.parts.name)
    await cluster.silence()
    assert await take_over(todays) == {}
    assert (await todays.get(started.id)).operation == OPERATION_UNSPECIFIED

    for replica, owner in [(todays, None), (later, later.parts.name)]:
        await cluster.sql("UPDATE apps SET owner = $1, fence = fence + 1", replica.parts.name)
        assert (await cluster.sql("SELECT owner FROM apps"))[0]["owner"] == owner


async def test_the_row_of_a_replica_that_is_long_gone_is_removed(cluster, replicas):
    gone, staying = replicas
    await let_time_pass(cluster, gone, 2 * 86400)
    await staying.parts.retention.sweep()
    assert [row["name"] for row in await cluster.sql("SELECT name FROM replicas")] == [staying.parts.name]


async def test_a_deployment_that_meets_a_bug_is_resumed_and_reported(cluster, orchestrator, monkeypatch):
    monkeypatch.setattr("shiponce.publish.claims.ownership.RESTART_SECONDS", 0.01)
    replica = await cluster.replica()

    async def bug(*_):
        raise KeyError

    with monkeypatch.context() as patch:
        patch.setattr(replica.parts.runner, "run", bug)
        started = await replica.publish()
        await eventually(lambda: replica.parts.tasks.failing() == ["deployments"])
    assert state(await replica.ended(started.id)) == "SUCCEEDED"
