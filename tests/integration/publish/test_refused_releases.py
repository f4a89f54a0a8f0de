"""The orchestrator refuses a release or a removal. It fails only if no try can have taken effect."""

import asyncio

import grpc
import pytest
from prometheus_client import REGISTRY

from shiponce.rpc.errors import Refusal
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from tests.support.cluster import state, story
from tests.support.proxy import DatabaseProxy
from tests.support.waiting import eventually


class Refuser:
    """Ends calls to Release and Remove with these codes in turn, and then with the last one until `stop`."""

    def __init__(self, orchestrator, *codes, answer_first=False):
        self.calls = 0
        self._orchestrator, self._attach = orchestrator, orchestrator._attach

        async def refuse(request, response):
            code = grpc.StatusCode[codes[min(self.calls, len(codes) - 1)]]
            self.calls += 1
            if answer_first:
                yield response(cursor=request.cursor)
            raise Refusal(code, "no such\nregion")

        def attach(known, request, response, *others):
            if known is orchestrator.builds:
                return self._attach(known, request, response, *others)
            return refuse(request, response)

        orchestrator._attach = attach

    def stop(self):
        self._orchestrator._attach = self._attach


def refused_now():
    return REGISTRY.get_sample_value("shiponce_refused_releases", {"code": "INVALID_ARGUMENT"})


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "UNIMPLEMENTED"])
async def test_a_refused_first_call_fails_the_deployment_and_frees_the_app(replica, orchestrator, code):
    await replica.deploy(source="v1")
    live = await replica.deploy(source="v2")
    refuser = Refuser(orchestrator, code)
    changes = [
        lambda: replica.Publish(project_id="shop", source={"reference": "v3"}),
        lambda: replica.RollbackApp(project_id="shop"),
        lambda: replica.RenameApp(project_id="shop", slug="store"),
        lambda: replica.DeleteApp(project_id="shop"),
    ]
    for change in changes:
        failure = (await replica.ended((await change()).deployment.id)).failure
        assert failure.kind == FAILURE_KIND_PLATFORM and f"({code}: no such region)" in failure.message
    assert (refuser.calls, (await replica.app()).live_deployment_id) == (4, live.id)
    refuser.stop()
    assert state(await replica.deploy(source="v3")) == "SUCCEEDED"


async def test_it_also_fails_if_the_reply_to_the_write_of_releasing_was_lost(cluster, orchestrator):
    Refuser(orchestrator, "INVALID_ARGUMENT")
    async with DatabaseProxy(cluster.database_url) as proxy:
        replica = await cluster.replica(database_url=proxy.url + "?sslmode=disable")
        proxy.lose_reply_to(b"RELEASING")
        assert state(await replica.deploy()) == "FAILED"
        assert proxy.replies_lost == 1


async def test_it_also_fails_if_the_reply_to_a_rollbacks_claim_was_lost(cluster, orchestrator):
    async with DatabaseProxy(cluster.database_url) as proxy:
        replica = await cluster.replica(database_url=proxy.url + "?sslmode=disable")
        for source in ("v1", "v2"):
            await replica.deploy(source=source)
        Refuser(orchestrator, "UNIMPLEMENTED")
        proxy.lose_reply_to(b"RELEASING")
        rollback = (await replica.RollbackApp(project_id="shop")).deployment
        assert state(await asyncio.wait_for(replica.ended(rollback.id), 60)) == "FAILED"
        assert proxy.replies_lost == 1


async def assert_retried_until_accepted(replica, deployment, refuser):
    await eventually(lambda: refuser.calls >= 4)
    assert state(await replica.get(deployment.id)) == "RELEASING"
    assert refused_now() == 1
    refuser.stop()
    told = story(await replica.events(deployment.id))
    assert told[-1] == "SUCCEEDED"
    assert sum("refuses this deployment (INVALID_ARGUMENT: no such region)" in line for line in told) == 1
    await eventually(lambda: refused_now() == 0)


async def test_a_refusal_after_a_broken_call_is_retried(replica, orchestrator):
    refuser = Refuser(orchestrator, "UNAVAILABLE", "INVALID_ARGUMENT")
    await assert_retried_until_accepted(replica, await replica.publish(), refuser)


async def test_a_refusal_after_the_call_was_answered_is_retried(replica, orchestrator):
    refuser = Refuser(orchestrator, "INVALID_ARGUMENT", answer_first=True)
    await assert_retried_until_accepted(replica, await replica.publish(), refuser)


async def test_a_refusal_of_a_resumed_release_is_retried(cluster, orchestrator):
    leaving, staying = await cluster.replica(), await cluster.replica(heartbeat_seconds=0.05)
    orchestrator.hold_releases = True
    started = await leaving.publish()
    release = await cluster.release_of(started)
    refuser = Refuser(orchestrator, "INVALID_ARGUMENT")
    await leaving.stop()
    release.finish()
    await assert_retried_until_accepted(staying, started, refuser)
