"""Deployments outlive replicas, connections and the orchestrator."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.rpc.errors import Refusal
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from tests.support.cluster import refusal, state, story
from tests.support.proxy import DatabaseProxy
from tests.support.waiting import eventually

WHOLE = ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]


@pytest.fixture
async def proxy(database_url):
    async with DatabaseProxy(database_url) as proxy:
        yield proxy


async def logged(replica, deployment, count):
    async def reached():
        return (await replica.get(deployment.id)).last_sequence >= count

    await eventually(reached)


async def health(replica):
    response = await health_pb2_grpc.HealthStub(replica.channel).Check(health_pb2.HealthCheckRequest())
    return response.status == response.SERVING


async def test_another_replica_attaches_to_the_same_build(cluster, orchestrator):
    frozen, other = await cluster.replica(), await cluster.replica(heartbeat_seconds=0.05)
    orchestrator.hold_builds = True
    started = await frozen.publish()
    watching = asyncio.create_task(frozen.events(started.id))
    build = await cluster.build_of(started)
    build.say("one", "two")
    await logged(other, started, 3)
    await cluster.silence()
    await eventually(lambda: build.calls == 2)
    build.say("three")  # both hear it; the old owner must not record it
    await eventually(lambda: build.attached == 1)
    build.finish()
    assert story(await watching) == ["BUILDING", "one", "two", "three", "RELEASING", "releasing", "SUCCEEDED"]
    assert orchestrator.releases[started.id].request.claim.fence == 2


async def test_a_heartbeat_hangs_up_on_work_that_is_lost(cluster, orchestrator):
    owner, other = await cluster.replica(), await cluster.replica(heartbeat_seconds=0.05)
    orchestrator.hold_builds = True
    build = await cluster.build_of(await owner.publish())
    await cluster.silence()
    await eventually(lambda: build.attached == 2)
    owner.parts.heartbeat.run_soon()
    await eventually(lambda: build.attached == 1)
    assert not orchestrator.stopped
    assert (await cluster.sql("SELECT owner FROM apps"))[0][0] == other.parts.name


async def test_a_replica_that_stops_hands_over_at_once(cluster, orchestrator):
    leaving, staying = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    started = await leaving.publish()
    build = await cluster.build_of(started)
    cut_off = asyncio.create_task(refusal(leaving.events(started.id), "UNAVAILABLE"))
    await eventually(lambda: leaving.parts.notifier.deployments.watchers)
    await leaving.stop()
    await cut_off
    await eventually(lambda: build.calls == 2)  # no heartbeat falls due in this test
    build.finish()
    assert state(await staying.ended(started.id)) == "SUCCEEDED"


async def test_a_claim_that_was_handed_over_is_never_abandoned(cluster, orchestrator):
    leaving = await cluster.replica()
    orchestrator.hold_builds = True
    started = await leaving.publish()
    await leaving.stop()
    await cluster.silence()
    async with lock_on_apps(cluster):  # keeps recovery away, so the publish meets the claim first
        later = await cluster.replica()
        await refusal(later.publish(source="v2"), "ABORTED")
    orchestrator.let_go()
    assert state(await later.ended(started.id)) == "SUCCEEDED"


@pytest.mark.parametrize("marker", [b"BUILDING", b"RELEASING", b"SUCCEEDED"])
async def test_a_write_whose_reply_is_lost_adds_nothing(cluster, proxy, orchestrator, marker):
    replica = await cluster.replica(database_url=proxy.url + "?sslmode=disable")
    proxy.lose_reply_to(marker)
    started = await replica.publish()
    assert story(await replica.events(started.id)) == WHOLE
    assert proxy.replies_lost == 1
    assert list(orchestrator.builds) == [started.id]


async def test_a_claim_that_commits_late_does_not_refuse_its_own_caller(replica, monkeypatch):
    reads, claims = replica.parts.admission.app_reads, replica.parts.admission.claim_attempts
    read, claim, on_its_way = reads.submit, claims.submit, []

    async def cut_off(attempt):
        on_its_way.append(attempt)
        raise DatabaseUnavailable(ConnectionResetError())

    async def overtaken(lookup):
        if on_its_way:
            await claim(on_its_way.pop())
        return await read(lookup)

    monkeypatch.setattr(claims, "submit", cut_off)
    monkeypatch.setattr(reads, "submit", overtaken)
    assert story(await replica.events((await replica.publish()).id)) == WHOLE  # no heartbeat falls due


async def test_lines_whose_reply_is_lost_are_not_repeated(cluster, proxy, orchestrator):
    replica = await cluster.replica(database_url=proxy.url + "?sslmode=disable")
    orchestrator.hold_builds = True
    started = await replica.publish()
    queued = await replica.publish(source="v2", on_conflict="CONFLICT_POLICY_QUEUE")
    build = await cluster.build_of(started)
    proxy.lose_reply_to(b"a marked line")
    build.say("a marked line")
    await eventually(lambda: proxy.replies_lost)
    proxy.lose_reply_to(b"SUCCEEDED")  # and with it, word that the claim has passed to the next in line
    orchestrator.let_go()
    assert story(await replica.events(started.id)) == ["BUILDING", "a marked line", *WHOLE[2:]]
    assert story(await replica.events(queued.id)) == ["QUEUED", *WHOLE]


async def test_an_outage_longer_than_the_expiry_loses_nothing(cluster, proxy, orchestrator):
    replica = await cluster.replica(database_url=proxy.url, heartbeat_seconds=0.05)
    orchestrator.hold_builds = True
    started = await replica.publish()
    build = await cluster.build_of(started)
    proxy.go_down()
    build.say("building")
    build.finish()
    await refusal(replica.publish("other"), "UNAVAILABLE")
    await refusal(replica.app(), "UNAVAILABLE")

    async def unhealthy():
        return not await health(replica)

    await eventually(unhealthy)
    await cluster.silence()
    proxy.down = False
    assert story(await replica.events(started.id)) == WHOLE
    await eventually(lambda: health(replica))
    await eventually(
        lambda: cluster.sql("SELECT FROM pg_stat_activity WHERE datname = current_database() AND query = 'SELECT'")
    )


async def test_a_listener_reconnects(cluster, proxy, orchestrator, monkeypatch):
    monkeypatch.setattr("shiponce.publish.watch.notifier.POLL_SECONDS", 3600)  # a poll would hide a deaf listener
    owner, other = await cluster.replica(), await cluster.replica(database_url=proxy.url)
    await eventually(lambda: other.parts.notifier._is_listening)
    proxy.go_down()
    await eventually(lambda: not other.parts.notifier._is_listening)
    proxy.down = False
    await eventually(lambda: other.parts.notifier._is_listening)
    orchestrator.hold_builds = True
    stream = other.WatchDeployment(deployment_id=(await owner.publish()).id)
    events = list((await stream.read()).events)
    orchestrator.let_go()
    while response := await stream.read():
        events += response.events
    assert story(events)[-1] == "SUCCEEDED"


async def test_after_a_restore_the_app_can_be_published_again(replica, orchestrator):
    orchestrator.fences["shop"] = 41
    failed = await replica.deploy()
    assert failed.failure.kind == FAILURE_KIND_PLATFORM and "publish again" in failed.failure.message
    await eventually(lambda: orchestrator.stopped == [failed.id])
    assert state(await replica.deploy()) == "SUCCEEDED"


async def test_a_build_waits_for_the_orchestrator_and_says_so(replica, orchestrator):
    await orchestrator.stop()
    assert await health(replica)
    started = await replica.publish()
    await logged(replica, started, 2)
    await orchestrator.start()
    told = story(await replica.events(started.id))
    assert "unreachable" in told[1] and "again" in told[2] and told[3:] == WHOLE[1:]


async def test_a_build_gives_up_but_a_release_never_does(cluster, orchestrator):
    replica = await cluster.replica(orchestrator_wait_seconds=0.2)
    orchestrator.hold_releases = True
    releasing = await replica.publish("first")
    await cluster.release_of(releasing)
    await orchestrator.stop()
    failed = await replica.deploy("second")
    assert failed.failure.kind == FAILURE_KIND_PLATFORM
    assert state(await replica.get(releasing.id)) == "RELEASING"
    orchestrator.let_go()
    await orchestrator.start()
    assert state(await replica.ended(releasing.id)) == "SUCCEEDED"
    await eventually(lambda: orchestrator.stopped == [failed.id])


async def test_an_orchestrator_that_attaches_and_fails_each_time_counts_as_unreachable(cluster, orchestrator):
    async def attach_and_fail(known, request, response, *_):
        yield response(cursor=request.cursor)
        await asyncio.sleep(0.02)  # so that the greeting arrives on its own
        raise OSError("cannot read the log")

    orchestrator._attach = attach_and_fail
    replica = await cluster.replica(orchestrator_wait_seconds=2)
    started = await replica.publish()

    async def ended():
        deployment = await replica.get(started.id)
        assert deployment.last_sequence <= 5, "the log grows with every try"
        return deployment.HasField("end_time") and deployment

    assert (await eventually(ended)).failure.kind == FAILURE_KIND_PLATFORM


async def test_a_call_that_hangs_without_an_answer_is_no_progress(cluster, orchestrator, monkeypatch):
    async def time_out(*_):
        raise Refusal(grpc.StatusCode.UNAVAILABLE, "upstream request timeout")
        yield

    monkeypatch.setattr("shiponce.publish.deploy.relay.ATTACHED_SECONDS", 0)  # Every call now counts as a long one.
    orchestrator._attach = time_out
    replica = await cluster.replica(orchestrator_wait_seconds=0.2)
    assert (await asyncio.wait_for(replica.deploy(), 60)).failure.kind == FAILURE_KIND_PLATFORM


async def test_a_claim_won_after_its_caller_left_is_run(cluster, replica, orchestrator):
    await replica.deploy()
    async with cluster.open_transaction("LOCK TABLE slugs IN SHARE MODE"):  # The claim statement waits for this.
        call = asyncio.create_task(replica.publish(source="v2"))
        await eventually(lambda: cluster.sql("SELECT FROM pg_locks WHERE NOT granted"))
        call.cancel()
        await replica.app()  # on the same connection, so the server has heard the caller leave
    await eventually(lambda: len(orchestrator.releases) == 2)


async def test_a_locked_app_delays_no_other(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    blocked = await replica.publish("blocked")
    await cluster.build_of(blocked)
    async with lock_on_apps(cluster):
        orchestrator.let_go()
        assert state(await replica.deploy("free")) == "SUCCEEDED"
        assert state(await replica.get(blocked.id)) == "BUILDING"
    assert state(await replica.ended(blocked.id)) == "SUCCEEDED"


def lock_on_apps(cluster):
    return cluster.open_transaction("SELECT FROM apps FOR UPDATE")
