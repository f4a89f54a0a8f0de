"""Tenants take turns for build slots, across replicas, and a caller learns whether its build is waiting."""

import asyncio

from lightkube.resources.batch_v1 import Job

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.kubernetes import api
from shiponce.orchestrator.kubernetes.api import Namespace, RequestRejected
from shiponce.orchestrator.kubernetes.build_slots import BuildSlots
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, Variable
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import BUILDS, files
from tests.system.kubernetes.test_failures import fails

WAITING = "Waiting for another build to end."


def resumed(cluster):
    """The projects whose Jobs have been given a slot."""
    jobs = [job for job in cluster.plane.list(BUILDS, "jobs") if not job["spec"]["suspend"]]
    return {job["metadata"]["annotations"]["shiponce/project"] for job in jobs}


async def test_another_tenant_gets_the_next_free_slot(cluster, settings, caller, monkeypatch, tmp_path):
    monkeypatch.setenv("SHIPONCE_KUBERNETES_MAX_BUILDS", "2")
    second = settings.model_copy(update={"orchestrator_address": free_address()})
    other = Caller(second)
    source = await caller.upload(files(script=f"echo '{WAITING}'; until [ -e {tmp_path}/$APP ]; do sleep 0.05; done"))

    def build(through, app, tenant, **fields):
        return through.build(1, source, app=app, tenant=tenant, variables=[Variable(name="APP", value=app)], **fields)

    async with running(settings), running(second), other.channel:
        busy = {f"busy-{n}": build((caller, other)[n % 2], f"busy-{n}", "busy") for n in range(12)}
        await asyncio.gather(*(each.until(WAITING) for each in busy.values()))
        first = resumed(cluster)
        assert len(first) == 2
        # The two that run have printed the same words as the ten that wait.
        assert {app for app, each in busy.items() if not each.last.waiting_for_slot} == first

        quiet = await build(other, "quiet", "quiet").until(WAITING)
        assert quiet.last.waiting_for_slot
        quiet.call.cancel()  # A build gets its turn even while it has no caller.
        (tmp_path / min(first)).touch()
        await eventually(lambda: resumed(cluster) != first)
        assert resumed(cluster) == first | {"quiet"}

        rest = await build(caller, "quiet", "quiet", cursor=quiet.cursor).until("slot is free")
        assert not rest.last.waiting_for_slot
        (tmp_path / "quiet").touch()
        assert (await rest.until()).last.artifact
        whole = await build(other, "quiet", "quiet").until(WAITING)
        assert not whole.last.waiting_for_slot and (await whole.until()).lines == quiet.lines + rest.lines

        await eventually(lambda: len(resumed(cluster)) == 4)
        stopped = min(busy.keys() - resumed(cluster))
        await caller.stop(1, app=stopped)
        await fails(busy[stopped], FAILURE_KIND_PLATFORM, "stopped")
        assert not any(name.startswith(f"build-{stopped}-1-") for _, name in cluster.node.pods)


async def test_tenants_alternate_in_one_slot_and_a_stalled_replica_cannot_add_another(
    cluster, settings, caller, monkeypatch
):
    monkeypatch.setenv("SHIPONCE_KUBERNETES_MAX_BUILDS", "1")
    source, patch, order = await caller.upload(files()), Namespace.patch, []
    has_stalled, may_continue = asyncio.Event(), asyncio.Event()

    async def stall_once_and_refuse_one(namespace, kind, name, body):
        if kind is Job and "spec" in body:
            if name.startswith("build-refused"):
                raise RequestRejected("a policy forbids it")
            if not has_stalled.is_set():
                has_stalled.set()
                await may_continue.wait()
        await patch(namespace, kind, name, body)

    cluster.node.set_full(True)  # No build runs. Each is ended by the loss of its pod, which is quicker.
    async with running(settings), api.connect(KubernetesSettings()) as namespaces:
        waiting = await caller.build(1, source, app="a1", tenant="a").until("Waiting for room")
        assert waiting.last.waiting_for_slot
        for app in ("a2", "a3", "b1", "refused", "b2"):
            (await caller.build(1, source, app=app, tenant=app[0]).until(WAITING)).call.cancel()
        monkeypatch.setattr(Namespace, "patch", stall_once_and_refuse_one)

        async def end_the_running_build():
            (pod,) = await eventually(lambda: cluster.plane.list(BUILDS, "pods"))
            job = f"jobs/{pod['metadata']['labels']['shiponce/work']}"
            await eventually(lambda: cluster.plane.call("GET", BUILDS, job)["status"].get("active"))
            cluster.plane.call("DELETE", BUILDS, f"pods/{pod['metadata']['name']}")
            await eventually(lambda: "'type': 'Failed'" in str(cluster.plane.call("GET", BUILDS, job)["status"]))
            await eventually(lambda: not cluster.plane.list(BUILDS, "pods"))

        waiting.call.cancel()
        await end_the_running_build()
        stalled = asyncio.create_task(BuildSlots(*namespaces, 1).grant())
        await has_stalled.wait()
        for _ in range(4):
            before = resumed(cluster)
            await BuildSlots(*namespaces, 1).grant()
            may_continue.set()
            await stalled
            (app,) = resumed(cluster) - before
            order.append(app)
            await end_the_running_build()
        assert order == ["b1", "a2", "b2", "a3"]
        await fails(caller.build(1, source, app="refused"), FAILURE_KIND_PLATFORM, "a policy forbids it")
