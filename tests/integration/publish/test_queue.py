"""Queueing, replacing and cancelling."""

import asyncio

import grpc
import pytest

from shiponce.v1.deployment_pb2 import Source
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually

QUEUE, REPLACE = "CONFLICT_POLICY_QUEUE", "CONFLICT_POLICY_REPLACE"


async def test_the_newest_edit_waits_and_runs_next(cluster, orchestrator):
    one, two = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    running = await one.publish()
    older = await two.publish(source="v2", on_conflict=QUEUE)
    newer = await two.publish(source="v3", on_conflict=QUEUE)
    assert (await one.app()).waiting_deployment_id == newer.id
    assert (await one.events(older.id))[-1].state_change.replaced_by == newer.id
    orchestrator.let_go()
    assert story(await two.events(newer.id))[:2] == ["QUEUED", "BUILDING"]
    assert list(orchestrator.releases) == [running.id, newer.id]
    assert not orchestrator.stopped


@pytest.mark.parametrize("policy", [QUEUE, REPLACE])
async def test_the_same_inputs_join_the_last_in_line(replica, orchestrator, policy):
    orchestrator.hold_builds = True
    running = await replica.publish()
    request = {"project_id": "shop", "source": Source(reference="v1"), "on_conflict": policy, "request_id": "r"}
    joined = await replica.Publish(**request)
    assert (joined.deployment.id, joined.joined) == (running.id, True)
    waiting = await replica.publish(source="v2", on_conflict=QUEUE)
    assert (await replica.Publish(**request)).deployment.id == running.id  # a retry, though it is last no more
    assert (await replica.publish(source="v2", on_conflict=policy)).id == waiting.id
    assert state(await replica.get(running.id)) == ("CANCELLED" if policy == REPLACE else "BUILDING")
    orchestrator.let_go()
    assert state(await replica.ended(waiting.id)) == "SUCCEEDED"


async def test_replace_cancels_a_build_but_not_a_release(cluster, replica, orchestrator):
    orchestrator.hold_builds = orchestrator.hold_releases = True
    first = await replica.publish()
    second = await replica.publish(source="v2", on_conflict=REPLACE)
    assert (state(second), (await replica.ended(first.id)).replaced_by) == ("BUILDING", second.id)
    (await cluster.build_of(second)).finish()
    await cluster.release_of(second)
    third = await replica.publish(source="v3", on_conflict=REPLACE)
    assert state(third) == "QUEUED"
    orchestrator.let_go()
    await replica.ended(third.id)
    assert list(orchestrator.releases) == [second.id, third.id]


@pytest.mark.parametrize("policy", [QUEUE, REPLACE])
async def test_every_edit_of_a_crowd_leads_to_the_one_that_is_live(cluster, orchestrator, policy):
    replicas = [await cluster.replica(), await cluster.replica()]
    given = await asyncio.gather(*(replicas[n % 2].publish(source=f"v{n}", on_conflict=policy) for n in range(40)))
    for deployment in given:
        while (deployment := await replicas[0].ended(deployment.id)).replaced_by:
            deployment = await replicas[0].get(deployment.replaced_by)
        assert state(deployment) == "SUCCEEDED"
    newest = (await replicas[0].ListDeployments(project_id="shop")).deployments[0]
    assert (await replicas[0].app()).live_deployment_id == newest.id


async def test_cancel_through_another_replica(cluster, orchestrator):
    owner, other = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    started = await owner.publish()
    build = await cluster.build_of(started)
    cancelled = (await other.CancelDeployment(deployment_id=started.id)).deployment
    assert (await owner.CancelDeployment(deployment_id=started.id)).deployment == cancelled
    assert story(await owner.events(started.id)) == ["BUILDING", "CANCELLED"]
    await eventually(lambda: started.id in orchestrator.stopped and not build.attached)
    orchestrator.let_go()
    assert list(orchestrator.releases) == [] and state(await owner.deploy()) == "SUCCEEDED"


async def test_a_stop_outlives_the_replica_that_owed_it(cluster, orchestrator):
    first = await cluster.replica()
    await orchestrator.stop()
    started = await first.publish()
    await first.CancelDeployment(deployment_id=started.id)
    await first.stop()
    await orchestrator.start()
    await cluster.replica()
    await eventually(lambda: orchestrator.stopped == [started.id])


async def test_cancel_in_a_line_of_two(replica, orchestrator):
    orchestrator.hold_builds = True
    running = await replica.publish()
    waiting = await replica.publish(source="v2", on_conflict=QUEUE)
    await replica.CancelDeployment(deployment_id=waiting.id)
    assert state(await replica.get(running.id)) == "BUILDING"
    waiting = await replica.publish(source="v2", on_conflict=QUEUE)
    await replica.CancelDeployment(deployment_id=running.id)
    orchestrator.let_go()
    assert state(await replica.ended(waiting.id)) == "SUCCEEDED"


async def test_cancel_comes_too_late_for_a_release(cluster, replica, orchestrator):
    orchestrator.hold_releases = True
    started = await replica.publish()
    await cluster.release_of(started)
    assert "may be live" in await refusal(replica.CancelDeployment(deployment_id=started.id), "FAILED_PRECONDITION")
    orchestrator.let_go()
    await replica.ended(started.id)
    assert "succeeded" in await refusal(replica.CancelDeployment(deployment_id=started.id), "FAILED_PRECONDITION")


async def test_a_cancel_that_races_the_release_is_never_served(cluster, orchestrator):
    owner, other = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    for turn in range(40):
        started = await owner.publish()
        build = await cluster.build_of(started)
        cancel = other.CancelDeployment(deployment_id=started.id)
        await asyncio.sleep(turn % 8 * 0.0005)  # moves the race about
        build.finish()
        cancelled = await cancel.code() == grpc.StatusCode.OK
        assert state(await owner.ended(started.id)) == ("CANCELLED" if cancelled else "SUCCEEDED")
        assert (started.id in orchestrator.releases) != cancelled
