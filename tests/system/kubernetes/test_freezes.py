"""A replica freezes between a read and a write, while another acts. The API server alone must keep it harmless."""

import asyncio
import json
from contextlib import asynccontextmanager

import grpc
import pytest
from lightkube.resources.batch_v1 import Job
from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.failures import Unhealthy
from shiponce.orchestrator.kubernetes import pod_status
from shiponce.orchestrator.kubernetes.api import Namespace
from shiponce.orchestrator.server import running
from shiponce.rpc.errors import detail_of
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM
from shiponce.v1.errors_pb2 import StaleFence
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, BUILDS, files


@pytest.fixture
async def other(settings, serving):
    """A caller of a second replica."""
    settings = settings.model_copy(update={"orchestrator_address": free_address()})
    caller = Caller(settings)
    async with running(settings), caller.channel:
        yield caller


@pytest.fixture
def freeze(monkeypatch):
    @asynccontextmanager
    async def freeze(method, matches, work):
        """Starts the work, and holds the first such call to the API server just before it is sent."""
        real, frozen, thawed = getattr(Namespace, method), asyncio.Event(), asyncio.Event()

        async def held(namespace, kind, body, **options):
            if not frozen.is_set() and matches(kind, body):
                frozen.set()
                await thawed.wait()
            return await real(namespace, kind, body, **options)

        monkeypatch.setattr(Namespace, method, held)
        task = asyncio.create_task(work())
        await eventually(frozen.is_set)
        try:
            yield task
        finally:
            thawed.set()

    return freeze


def switching_to(deployment):
    return lambda _, service: deployment in service["spec"].get("selector", {}).get("shiponce/work", "")


async def test_a_frozen_switch_loses_to_a_stop_a_newer_release_and_a_newer_fence(cluster, caller, other, freeze):
    one = await caller.publish(1, await caller.upload(files("one")))
    two = await caller.built(2, await caller.upload(files("two")))

    async with freeze("replace", switching_to("app-2"), lambda: caller.release(2, two).until()) as release:
        await other.stop(2)  # With the same fence.
    assert (await release).last.failure.kind == FAILURE_KIND_PLATFORM
    assert cluster.visit("app") == "one"

    async with freeze("replace", switching_to("app-3"), lambda: caller.release(3, two).until()) as release:
        assert (await other.release(4, one).until()).last.url
    assert (await release).last.failure.kind == FAILURE_KIND_PLATFORM
    assert cluster.visit("app") == "one"

    async with freeze("replace", switching_to("app-5"), lambda: caller.release(5, two).until()) as release:
        await other.stop(6, deployment="app-0")
    assert (await release).last.failure.kind == FAILURE_KIND_PLATFORM
    assert cluster.visit("app") == "one"


async def test_only_the_new_owner_of_a_release_switches(cluster, caller, other):
    artifact = await caller.built(1, await caller.upload(files("one", behaviour="slow")))
    stale = await caller.release(1, artifact).until("Starting")
    (await other.release(2, artifact, deployment="app-1").until("Starting")).call.cancel()
    cluster.node.slow_apps_ready.set()
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await stale.until()
    assert detail_of(refusal.value, StaleFence).current_fence == 2
    assert (await other.release(2, artifact, deployment="app-1").until()).last.url == "http://app.apps.test"
    assert cluster.visit("app") == "one"


async def test_a_failure_that_loses_to_a_switch_is_not_reported(cluster, caller, other, freeze, monkeypatch):
    artifact = await caller.built(1, await caller.upload(files("one", behaviour="slow")))
    with monkeypatch.context() as patch:
        patch.setattr(pod_status, "release_failure", lambda *_: Unhealthy("too slow"))
        async with freeze(
            "replace", lambda _, service: "too slow" in str(service), lambda: caller.release(1, artifact).until()
        ) as release:
            patch.undo()
            cluster.node.slow_apps_ready.set()
            assert (await other.release(1, artifact).until()).last.url
    assert (await release).last.url and cluster.visit("app") == "one"


async def test_a_reader_that_froze_while_the_build_ran_still_sends_all_of_its_log(cluster, caller, other, freeze):
    source = await caller.upload(files(script="echo built"))
    cluster.node.set_full(True)
    async with freeze(
        "replace", lambda _, service: "Waiting for room" in str(service), lambda: caller.build(1, source).until()
    ) as build:
        cluster.node.set_full(False)
        whole = await other.build(1, source).until()
    assert "built" in whole.lines and (await build).lines == whole.lines


async def test_a_job_that_is_created_after_its_stop_never_runs(cluster, caller, other, freeze):
    source, pods = await caller.upload(files()), set(cluster.node.pods)
    async with freeze("create", lambda kind, _: kind is Job, lambda: caller.build(1, source).until()) as build:
        await other.stop(1)
    assert (await build).last.failure.kind == FAILURE_KIND_PLATFORM
    await eventually(lambda: not cluster.plane.names(BUILDS, "jobs"))
    assert set(cluster.node.pods) == pods


async def test_a_frozen_collector_spares_a_route_that_is_wanted_again(cluster, caller, other, freeze):
    artifact = await caller.publish(1, await caller.upload(files()))

    def renaming():
        return caller.release(2, artifact, slug="new").until()

    async with freeze("delete", lambda kind, _: kind is Ingress, renaming) as rename:
        real = Namespace.delete

        async def not_ingresses(namespace, kind, found, **options):  # The other replica's collector is behind too.
            if kind is not Ingress:
                await real(namespace, kind, found, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Namespace, "delete", not_ingresses)
            assert (await other.release(3, artifact).until()).last.url
    await rename
    assert cluster.visit("app") == "one"
    await other.stop(3)
    assert cluster.plane.names(APPS, "ingresses") == {"route-app"}


async def test_a_frozen_switch_loses_to_a_suspension_and_a_frozen_suspension_to_a_release(
    cluster, caller, other, freeze
):
    cluster.registry.put_image("runtime", "latest", {"never-run": ""})
    artifact = await caller.publish(1, await caller.upload(files()))
    async with freeze("replace", switching_to("app-2"), lambda: caller.release(2, artifact).until()) as release:
        assert (await other.suspend(3).until()).last.removed
    assert (await release).last.HasField("failure") and cluster.visit("app") == "suspended"

    async with freeze("replace", switching_to("app-4"), lambda: caller.suspend(4).until()) as suspension:
        assert (await other.release(5, artifact).until()).last.url
    assert (await suspension).last.HasField("failure") and cluster.visit("app") == "one"
    (service,) = cluster.plane.list(APPS, "services")
    steps = json.loads(service["metadata"]["annotations"]["shiponce/record"])["deployments"]["app-3"]["steps"]
    assert list(steps) == ["remove"]  # An orchestrator of the released version can read no new name of a step.
