"""What test_conformance.py leaves out about the release step: several replicas, lost pods and a silent node."""

import asyncio

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.kubernetes import garbage_collector
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_BUILD,
    FAILURE_KIND_PLATFORM,
    FAILURE_KIND_UNHEALTHY,
    OPERATION_PUBLISH,
    Variable,
)
from tests.support.ports import free_address
from tests.support.waiting import eventually, until
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.test_failures import VARIABLES, fails

HANGS = {"operation": OPERATION_PUBLISH, "variables": [Variable(name="SECONDS_TO_RUN", value="600")]}


async def test_two_replicas_run_one_confined_job_and_give_one_log(cluster, settings, caller, tmp_path):
    waiting = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    source = await caller.upload(
        files(release=f"echo $$ >> {tmp_path}/runs; echo $KEY; {waiting}; seq 200; printf end")
    )
    other_settings = settings.model_copy(update={"orchestrator_address": free_address()})
    other = Caller(other_settings)
    async with running(settings), running(other_settings), other.channel:
        artifact = await caller.built(1, source)
        calls = [each.release(1, artifact, variables=VARIABLES) for each in (caller, other, caller, other)]
        first, *rest = await asyncio.gather(*(call.until("***") for call in calls))
        (pod,) = cluster.plane.names(APPS, "pods")  # The new release has not started.
        first.call.cancel()
        with cluster.quota(secrets="1"):  # The release's own Secret has taken the last slot.
            (await other.release(1, artifact, variables=VARIABLES).until("***")).call.cancel()
        (tmp_path / "go").touch()
        resumed = await other.release(1, artifact, variables=VARIABLES, cursor=first.cursor).until()
        rest.append(caller.release(1, artifact, variables=VARIABLES))
        logs = [(await call.until()).lines for call in rest]

    assert resumed.last.url and logs == [first.lines + resumed.lines] * 4
    assert logs[0][1:204] == ["***", *map(str, range(1, 201)), "end", "The release step succeeded."]
    step, (app,) = cluster.node.pods[APPS, pod], cluster.pods_behind("app")
    assert (tmp_path / "runs").read_text() == f"{step.processes[0].pid}\n"
    for field in ("image", "env", "envFrom", "resources", "securityContext"):
        assert step.containers[0][field] == app.containers[0][field]
    assert step.spec["securityContext"] == app.spec["securityContext"] and not step.spec["automountServiceAccountToken"]


async def test_a_step_that_is_cut_off_is_not_run_again_and_never_overlaps_the_next(
    cluster, settings, caller, tmp_path, monkeypatch
):
    plane, runs = cluster.plane, tmp_path / "runs"
    source = await caller.upload(files(release=f"echo >> {runs}; echo be$()gun; sleep ${{SECONDS_TO_RUN:-0}}"))

    def suspend(pod):
        name = pod.metadata["labels"]["job-name"]
        plane.call("PATCH", APPS, f"jobs/{name}", {"spec": {"suspend": True}})
        until(lambda: pod.metadata["name"] not in plane.names(APPS, "pods"))

    losses = [
        (suspend, FAILURE_KIND_PLATFORM, "cut off"),
        (lambda pod: plane.call("DELETE", APPS, f"pods/{pod.metadata['name']}"), FAILURE_KIND_PLATFORM, "its pod was"),
        (
            lambda pod: plane.call("DELETE", APPS, "jobs", propagationPolicy="Background"),
            FAILURE_KIND_PLATFORM,
            "deleted",
        ),
        (lambda pod: pod.evict("The node was low on resource: memory."), FAILURE_KIND_PLATFORM, "Evicted"),
        (lambda pod: pod.run_out_of_memory(), FAILURE_KIND_UNHEALTHY, "out of memory"),
    ]
    async with running(settings):
        artifact = await caller.publish(1, source)
        live = cluster.pods_behind("app")
        for fence, (lose, kind, words) in enumerate(losses, start=2):
            (await caller.release(fence, artifact, **HANGS).until("begun")).call.cancel()
            lose(cluster.node.pod_of(f"step-app-{fence}"))
            release = await fails(caller.release(fence, artifact, **HANGS), kind, words)
            assert release.last.failure.release_step_cut_off and len(runs.read_text()) == fence
        assert cluster.pods_behind("app") == live

        # This node does not hear that the pod has been deleted, so the step goes on running.
        stopped = await caller.release(7, artifact, **HANGS).until("begun")
        with monkeypatch.context() as patch:
            patch.setattr(garbage_collector, "_STOP_WAIT_SECONDS", 0)
            patch.setattr(pod := cluster.node.pod_of("step-app-7"), "end", lambda: None)
            waiting = await caller.release(8, artifact, operation=OPERATION_PUBLISH).until("an earlier release step")
            assert len(runs.read_text()) == 7
        pod.end()
        assert (await stopped.until()).last.failure.release_step_cut_off
        assert (await waiting.until()).last.url and len(runs.read_text()) == 8

        assert (await caller.purge(9).until()).last.removed and not plane.names(APPS, "jobs")


async def test_a_step_that_may_yet_start_is_reported_as_cut_off(cluster, settings, caller, monkeypatch):
    async with running(settings):
        artifact = await caller.built(1, await caller.upload(files(release="true")))
        with monkeypatch.context() as patch:
            patch.setattr(cluster.registry, "address", free_address())
            unpulled = await fails(caller.release(1, artifact), FAILURE_KIND_PLATFORM, "cannot pull")
    cluster.node.set_full(True)
    async with running(settings.model_copy(update={"release_timeout_seconds": 1})):
        crowded = await fails(caller.release(2, artifact, **HANGS), FAILURE_KIND_PLATFORM, "no room")
        await eventually(lambda: not cluster.plane.names(APPS, "jobs"))
    assert unpulled.last.failure.release_step_cut_off and crowded.last.failure.release_step_cut_off


async def test_a_data_folder_and_a_long_command_are_refused_in_the_build(cluster, serving, caller):
    await fails(caller.build(1, await caller.upload(files(data="db"))), FAILURE_KIND_BUILD, "Remove `data`")
    for fence, command in enumerate(["x" * 1001, '"' * 900], start=2):
        source = await caller.upload(files(release=command, health_path="/" + '"' * 1000))
        await fails(caller.build(fence, source), FAILURE_KIND_BUILD, "Put it in a script")
