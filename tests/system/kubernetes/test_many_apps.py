"""What keeps a publish's time and the orchestrator's memory from growing with the number of apps."""

from shiponce.orchestrator.kubernetes import api
from shiponce.orchestrator.kubernetes.garbage_collector import GarbageCollector
from shiponce.orchestrator.kubernetes.pod_finder import PodFinder
from shiponce.orchestrator.server import running
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, files


async def test_a_republish_waits_for_no_collection_and_finds_pods_that_no_watch_reported(
    cluster, settings, caller, monkeypatch
):
    collect, collected = GarbageCollector.collect, []

    async def count(collector, app):
        collected.append(app)
        return await collect(collector, app)

    async def do_nothing(_):
        pass

    monkeypatch.setattr(GarbageCollector, "collect", count)
    monkeypatch.setattr(GarbageCollector, "keep_collecting", do_nothing)
    monkeypatch.setattr(PodFinder, "notice", lambda *_: None)
    async with running(settings):
        await caller.publish(1, await caller.upload(files("one")))
        await caller.publish(2, await caller.upload(files("two")))
    assert cluster.visit("app") == "two" and not collected


async def test_a_sweep_reads_every_page(cluster, settings, caller, monkeypatch):
    monkeypatch.setattr(api, "_PAGE_SIZE", 1)
    async with running(settings):
        for app in ("one", "two", "three"):
            await caller.stop(1, app=app)
    for service in cluster.plane.names(APPS, "services"):
        metadata = {"name": f"route-{service}", "labels": {"shiponce/app": service}}
        spec = {"defaultBackend": {"service": {"name": service, "port": {"name": "http"}}}}
        cluster.plane.call("POST", APPS, "ingresses", {"metadata": metadata, "spec": spec})
    async with running(settings):
        await eventually(lambda: not cluster.plane.names(APPS, "ingresses"))
