"""Whose fault each failure is, what the log says, and what is left behind."""

import time
from types import SimpleNamespace

import grpc
import pytest

from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, RequestRejected
from shiponce.orchestrator.kubernetes.builder import to_frame
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_BUILD,
    FAILURE_KIND_PLATFORM,
    FAILURE_KIND_UNHEALTHY,
    Source,
    Variable,
)
from shiponce.v1.orchestrator_pb2 import GetOutputRequest
from tests.support.ports import free_address
from tests.support.waiting import eventually, until
from tests.system.kubernetes.conftest import APPS, BUILDS, files
from tests.system.orchestrator.asking import bad_requests_change_nothing

VARIABLES = [Variable(name="KEY", value="hunter22"), Variable(name="MODE", value="shown", unmasked=True)]


async def fails(work, kind, words):
    failure = (await work.until()).last.failure
    assert failure.kind == kind and words in failure.message, (failure, work.lines)
    return work


def time_passes(monkeypatch, module, seconds=3601):
    later = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
    monkeypatch.setattr(f"shiponce.orchestrator.kubernetes.{module}.time", later)


async def test_an_app_that_does_not_run_is_blamed_and_removed(cluster, settings, caller):
    settings.health_timeout_seconds = 1
    cases = {"crash": "exited with code 3", "oom": "out of memory", "slow": "listens on $PORT"}
    async with running(settings):
        for fence, (behaviour, words) in enumerate(cases.items(), start=1):
            artifact = await caller.built(fence, await caller.upload(files(behaviour=behaviour)))
            release = await fails(caller.release(fence, artifact, variables=VARIABLES), FAILURE_KIND_UNHEALTHY, words)
            assert "KEY is ***, MODE is shown" in release.lines
    assert cluster.visit("app") is None
    await eventually(lambda: not cluster.plane.names(APPS, "pods"))


async def test_a_source_that_cannot_be_built_is_blamed(cluster, settings, caller):
    async with running(settings):
        await fails(caller.build(1, await caller.upload({"notes.txt": ""})), FAILURE_KIND_BUILD, "nothing to publish")
        broken = await caller.upload({"Dockerfile": "FROM scratch\nCOPY missing /\n"})
        await fails(caller.build(2, broken), FAILURE_KIND_BUILD, "Dockerfile could not be built")
        await fails(caller.build(3, Source(reference="v1")), FAILURE_KIND_BUILD, "not references")
    # The stage that fetches the source has this deadline too, and must meet it on a busy machine.
    async with running(settings.model_copy(update={"build_timeout_seconds": 6})):
        await fails(caller.build(4, await caller.upload(files(script="sleep 600"))), FAILURE_KIND_BUILD, "deadline")


async def test_a_build_that_passes_its_own_limits_is_blamed(cluster, serving, caller):
    source = await caller.upload(files(script="echo started; sleep 600"))
    build = await caller.build(1, source).until("started")
    cluster.node.pod_of("build-app-1").evict("Pod ephemeral local storage usage exceeds the total limit of containers")
    await fails(build, FAILURE_KIND_BUILD, "disk space")

    build = await caller.build(2, source).until("started")
    cluster.node.pod_of("build-app-2").run_out_of_memory()
    await fails(build, FAILURE_KIND_BUILD, "out of memory")


async def test_the_platform_takes_the_blame_for_a_lost_build(cluster, serving, caller):
    source = await caller.upload(files(script="echo started; sleep 600"))
    evicted = await caller.build(1, source).until("started")
    cluster.node.pod_of("build-app-1").evict("The node was low on resource: ephemeral-storage. ")
    await fails(evicted, FAILURE_KIND_PLATFORM, "Evicted")

    (await caller.build(2, source).until("started")).call.cancel()
    cluster.plane.call("DELETE", BUILDS, "jobs", propagationPolicy="Background")
    await fails(caller.build(2, source), FAILURE_KIND_PLATFORM, "deleted")
    assert not cluster.plane.names(BUILDS, "jobs")

    missing = Source(archive_digest="sha256:" + "0" * 64)
    await fails(caller.build(3, missing), FAILURE_KIND_PLATFORM, "could not be read")


async def test_the_platform_takes_the_blame_for_the_registry(cluster, settings, caller, monkeypatch):
    source = await caller.upload(files())
    async with running(settings):
        artifact = await caller.built(1, source)
        with monkeypatch.context() as patch:
            patch.setattr(cluster.registry, "address", free_address())
            await fails(caller.release(1, artifact), FAILURE_KIND_PLATFORM, "cannot pull")
    monkeypatch.delenv("SHIPONCE_KUBERNETES_PUSH_SECRET")
    async with running(settings):
        await fails(caller.build(2, source), FAILURE_KIND_PLATFORM, "could not be pushed")


async def test_a_build_that_its_node_never_starts_ends(cluster, settings, caller, monkeypatch):
    source = await caller.upload(files(script="echo started; sleep 600"))
    async with running(settings):
        (await caller.build(1, source).until("started")).call.cancel()
    monkeypatch.setenv("SHIPONCE_KUBERNETES_PUSH_SECRET", "never-made")
    time_passes(monkeypatch, "pod_status")
    async with running(settings):
        await fails(caller.build(1, source, app="other"), FAILURE_KIND_PLATFORM, "a Secret is missing")
        slow = await caller.build(1, source).until("started")
        cluster.node.pod_of("build-app-1").run_out_of_memory()
        await fails(slow, FAILURE_KIND_BUILD, "out of memory")  # One that runs is not taken for stuck.


async def test_work_waits_for_room_and_says_so(cluster, serving, caller, monkeypatch):
    cluster.node.set_full(True)
    build = await caller.build(1, await caller.upload(files())).until("Waiting for room")
    cluster.node.set_full(False)
    assert (await build.until()).last.artifact
    cluster.node.set_full(True)
    release = await caller.release(1, build.last.artifact).until("Waiting for room")
    time_passes(monkeypatch, "pod_status")
    await fails(release, FAILURE_KIND_PLATFORM, "no room")


async def test_a_build_past_the_charts_limit_waits_its_turn(cluster, serving, caller, monkeypatch, request):
    def allow(pods):
        cluster.plane.call("PATCH", BUILDS, "resourcequotas/builds", {"spec": {"hard": {"pods": pods}}})
        until(lambda: cluster.plane.call("GET", BUILDS, "resourcequotas/builds")["status"]["hard"] == {"pods": pods})

    request.addfinalizer(lambda: allow("10"))
    allow("1")
    await caller.build(1, await caller.upload(files(script="echo started; sleep 600"))).until("started")
    time_passes(monkeypatch, "pod_status", 60)
    waiting = await caller.build(1, await caller.upload(files()), app="other").until("another build to end")
    assert len(cluster.plane.names(BUILDS, "pods")) == 1
    await caller.stop(1)
    assert (await waiting.until()).last.artifact


@pytest.mark.parametrize(
    "error", [RequestRejected("a policy forbids it"), ClusterUnavailable("range is full")], ids=["403", "500"]
)
async def test_a_switch_that_the_cluster_never_takes_ends(cluster, serving, caller, monkeypatch, error):
    artifact, replace = await caller.built(1, await caller.upload(files())), Namespace.replace

    async def all_but_the_switch(namespace, kind, body):
        if body["spec"].get("selector", {}).get("shiponce/work", "").startswith("release-"):
            raise error
        await replace(namespace, kind, body)

    monkeypatch.setattr(Namespace, "replace", all_but_the_switch)
    if not isinstance(error, RequestRejected):
        with pytest.raises(grpc.aio.AioRpcError, match="range is full"):
            await caller.release(1, artifact).until()
        time_passes(monkeypatch, "pod_status")
    await fails(caller.release(1, artifact), FAILURE_KIND_PLATFORM, error.cause)
    assert not cluster.plane.names(APPS, "ingresses")


async def test_an_object_that_the_cluster_refuses_fails_the_deployment(cluster, settings, caller, monkeypatch):
    monkeypatch.setenv("SHIPONCE_KUBERNETES_BUILD_RESOURCES", '{"limits": {"cpu": "-1"}}')
    async with running(settings):
        await fails(caller.build(1, await caller.upload(files())), FAILURE_KIND_PLATFORM, "The cluster refused")


async def test_output_that_the_node_lost_is_marked(cluster, serving, caller):
    source = await caller.upload(files(script="seq 100"))
    whole = await caller.build(1, source).until()
    pod = cluster.node.pod_of("build-app-1")
    pod.rotated["build"] = pod.log("build").read_bytes().index(b" 60\n") - 1  # In the middle of a line's number.
    pod.rotated["push"] = pod.log("push").stat().st_size
    assert (await caller.build(1, source).until()).lines == [
        "Unpacking the source",
        "[64 lines lost to the node's log rotation]",
        *whole.lines[whole.lines.index("61") : -1],
        "[1 line lost to the node's log rotation]",
    ]

    cluster.plane.call("DELETE", BUILDS, "jobs", propagationPolicy="Background")
    await eventually(lambda: not cluster.plane.names(BUILDS, "pods"))
    gone = await caller.build(1, source).until()
    assert gone.last.artifact == whole.last.artifact and "output is lost" in gone.lines[-1]
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await caller.build(1, source, cursor=b"nonsense").until()
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_output_that_goes_around_the_builder_is_limited_too(cluster, settings, caller):
    source = await caller.upload(files())
    async with running(settings.model_copy(update={"max_log_bytes": 1024})):
        await caller.built(1, source)
        pod = cluster.node.pod_of("build-app-1")
        pod.log("build").write_bytes(b"".join(to_frame(number, "x" * 16_000) for number in range(1, 1000)))
        lines = (await caller.build(1, source).until()).lines
    assert len(lines) < 500 and "log is full" in lines[-2] and lines[-1] == "Pushing the image"


async def test_an_apps_life_leaves_only_its_fence(cluster, settings, caller):
    settings.drain_seconds = 1
    source, plane = await caller.upload(files(script="env")), cluster.plane
    async with running(settings):
        await caller.publish(1, source)
        await caller.publish(2, source, variables=VARIABLES)
        output = await caller.call("GetOutput", GetOutputRequest(project_id="app", max_lines=10))
        assert [line.text for line in output.lines] == ["KEY is ***, MODE is shown"]

        (build,), (app,) = plane.list(BUILDS, "pods")[-1:], cluster.pods_behind("app")
        assert not build["spec"]["automountServiceAccountToken"] and not app.spec["automountServiceAccountToken"]
        resources = app.containers[0]["resources"]  # Kubernetes reserves the whole of a limit that has no request.
        assert all(resources["requests"][name] != limit for name, limit in resources["limits"].items())
        pod = cluster.node.pod_of("build-app-2")
        assert [mount["name"] for mount in pod.containers[1]["volumeMounts"]] == ["work", "variables"]
        log = pod.log("build").read_text()
        assert "KEY=***" in log and "AWS_" not in log and "REGISTRY_AUTH" not in log

        theirs = await caller.built(1, source, app="other")
        await fails(caller.release(1, theirs, app="other", slug="app"), FAILURE_KIND_PLATFORM, "Another app")
        await caller.remove(2, app="other").until()

        await eventually(lambda: len(plane.names(APPS, "pods")) == len(plane.names(APPS, "secrets")) == 1)
        assert len(plane.names(BUILDS, "jobs")) == 1 and cluster.visit("app") == "one"
        await caller.remove(3).until()
    kinds = [(APPS, "pods"), (APPS, "secrets"), (APPS, "ingresses"), (APPS, "deployments"), (BUILDS, "pods")]
    await eventually(lambda: not any(plane.names(*kind) for kind in kinds))
    assert [service["spec"].get("clusterIP") for service in plane.list(APPS, "services")] == [None, None]


async def test_an_old_release_drains_and_a_sweep_finds_it(cluster, settings, caller, monkeypatch):
    settings.drain_seconds = 3600
    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()))
        await caller.release(2, artifact).until()
    assert len(cluster.plane.names(APPS, "deployments")) == 2
    time_passes(monkeypatch, "garbage_collector")
    async with running(settings):
        await eventually(lambda: len(cluster.plane.names(APPS, "deployments")) == 1)
    assert cluster.visit("app") == "one"


async def test_a_bad_request_changes_nothing(cluster, serving, caller):
    await bad_requests_change_nothing(caller, await caller.upload(files()))
    assert cluster.visit("app") == "one"
