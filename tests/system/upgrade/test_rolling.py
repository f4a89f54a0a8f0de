"""A released replica and one of today's serve one database together, as in a rolling upgrade."""

import asyncio

import grpc
import pytest

from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import FAILURE_KIND_ABANDONED, Variable
from shiponce.v1.errors_pb2 import PublishInProgress
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually

BOTH_WAYS = [("released", "today"), ("today", "released")]
either_way = pytest.mark.parametrize(("first", "second"), BOTH_WAYS)


async def wait_until_logged(replica, deployment, count):
    async def is_logged():
        return (await replica.get(deployment.id)).last_sequence >= count

    await eventually(is_logged)


async def test_racing_publishes_give_one_build_and_every_watcher_one_log(replicas, cluster, orchestrator):
    both = list((await replicas.start_both()).values())
    orchestrator.hold_builds = True
    for number in range(20):
        project = f"app-{number}"
        callers = both * 3 if number % 2 else both[::-1] * 3
        answers = await asyncio.gather(*(caller.publish(project) for caller in callers), return_exceptions=True)
        [winner] = [answer for answer in answers if not isinstance(answer, Exception)]
        losers = [detail_of(answer, PublishInProgress) for answer in answers if isinstance(answer, grpc.RpcError)]
        assert losers == [PublishInProgress(deployment_id=winner.id, same_inputs=True)] * 5

        watchers = asyncio.gather(*(replica.events(winner.id) for replica in both))
        build = await cluster.build_of(winner)
        build.say("one", "two \0 é")
        build.finish()
        on_released, on_today = await watchers
        assert on_released == on_today
        assert story(on_today) == ["BUILDING", "one", "two \0 é", "RELEASING", "releasing", "SUCCEEDED"]
    assert [build.calls for build in orchestrator.builds.values()] == [1] * 20


async def test_each_reads_the_requests_variables_tokens_and_uploads_of_the_other(replicas, orchestrator):
    both = await replicas.start_both()
    for first, second in BOTH_WAYS:
        writer, reader, project = both[first], both[second], f"from-{first}"
        secret = Variable(name="API_KEY", value=f"secret of {first}")
        await writer.UpdateVariables(project_id=project, set=[secret])
        source = await writer.upload(first.encode())
        token = (await writer.CreateToken(project_id=project, scope="SCOPE_PUBLISH")).token

        deployment = await reader.with_token(token).deploy(project, source, request_id="once", labels={"a": "é"})
        assert state(deployment) == "SUCCEEDED"
        assert list(orchestrator.builds[deployment.id].request.variables) == [secret]
        repeated = await writer.publish(project, source, request_id="once", labels={"a": "é"})
        if second == "today":
            assert deployment.credential.startswith("token-")
            deployment.ClearField("credential")  # A released replica's answer does not have this field.
        assert repeated == deployment


async def test_each_queues_behind_replaces_and_cancels_the_builds_of_the_other(replicas, cluster, orchestrator):
    both = await replicas.start_both()
    orchestrator.hold_builds = True
    cancelled = set()
    for first, second in BOTH_WAYS:
        owner, other, project = both[first], both[second], f"on-{first}"
        running = await owner.publish(project, "v1")
        waiting = await other.publish(project, "v2", on_conflict="CONFLICT_POLICY_QUEUE")
        (await cluster.build_of(running)).finish()
        await cluster.build_of(waiting)

        newest = await other.publish(project, "v3", on_conflict="CONFLICT_POLICY_REPLACE")
        await cluster.build_of(newest)
        await owner.CancelDeployment(deployment_id=newest.id)
        ends = [state(await other.ended(each.id)) for each in (running, waiting, newest)]
        assert ends == ["SUCCEEDED", "CANCELLED", "CANCELLED"]
        assert (await other.app(project)).live_deployment_id == running.id
        cancelled.add(newest.id)
    await eventually(lambda: cancelled <= set(orchestrator.stopped))


@either_way
@pytest.mark.parametrize("ending", ["stopped", "killed"])
async def test_each_resumes_the_build_of_the_other(replicas, cluster, orchestrator, first, second, ending):
    both = await replicas.start_both()
    owner, survivor = both[first], both[second]
    orchestrator.hold_builds = True
    deployment = await owner.publish()
    watcher = asyncio.create_task(survivor.events(deployment.id))
    build = await cluster.build_of(deployment)
    build.say("before")
    await wait_until_logged(survivor, deployment, 2)

    if ending == "stopped":
        await asyncio.to_thread(owner.service.stop)
    else:
        owner.service.kill()
        await cluster.silence()
    await eventually(lambda: build.calls == 2)
    build.say("after")
    build.finish()
    assert story(await watcher) == ["BUILDING", "before", "after", "RELEASING", "releasing", "SUCCEEDED"]
    assert list(orchestrator.builds) == [deployment.id]


@either_way
async def test_a_frozen_owner_is_fenced_out_by_a_publish_on_the_other(replicas, cluster, orchestrator, first, second):
    # No heartbeat falls due and nothing is resumed early, so only the publish can take the expired claim.
    both = await replicas.start_both(heartbeat_seconds=100, resume_after_seconds=300)
    owner, other = both[first], both[second]
    orchestrator.hold_builds = True
    abandoned = await owner.publish(source="v1")
    build = await cluster.build_of(abandoned)
    await refusal(other.publish(source="v2"), "ABORTED", PublishInProgress)

    owner.service.freeze()
    build.say("too late")
    build.finish()
    await cluster.silence()
    orchestrator.hold_builds = False
    live = await other.deploy(source="v2")
    owner.service.thaw()
    await asyncio.to_thread(owner.service.stop)

    assert (await other.get(abandoned.id)).failure.kind == FAILURE_KIND_ABANDONED
    assert story(await other.events(abandoned.id)) == ["BUILDING", "FAILED"]
    assert list(orchestrator.releases) == [live.id]
    assert (await other.app()).live_deployment_id == live.id
