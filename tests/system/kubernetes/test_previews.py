"""What test_conformance.py leaves out about previews: their real proxy, the cache, and what is collected."""

import httpx2

from shiponce.orchestrator.kubernetes import image_collector, routes
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.kubernetes.record_store import record_of
from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.running_pods import RunningPods
from tests.system.kubernetes.test_failures import fails, time_passes

# This app invites search engines, and answers with what it was told about its visitor.
CADDYFILE = """{
    admin off
}
:{$PORT} {
    header X-Robots-Tag all
    abort /broken
    respond /missing 404
    respond "{hostport} {header.X-Forwarded-Proto} {http.request.local.host}"
}
"""


async def test_every_answer_tells_search_engines_to_stay_away(cluster, serving, caller, podman, runtime):
    # The app takes the port that the proxy usually has.
    source = await caller.upload({"shiponce.toml": "start = 'caddy run'\nport = 17480\n", "Caddyfile": CADDYFILE})
    await caller.preview(1, source, name := new_preview_name())
    (pod,), (port,) = cluster.pods_behind(name), cluster.service_behind(name)["ports"]
    with RunningPods(podman, runtime) as pods:
        assert httpx2.get(pods.origin_of(pod), trust_env=False, timeout=60).headers["X-Robots-Tag"] == "all"
        origin, headers = pods.origin_of(pod, port["targetPort"]), {"Host": "seen.test", "X-Forwarded-Proto": "https"}
        answers = [
            httpx2.get(origin + path, headers=headers, trust_env=False, timeout=60)
            for path in ("/", "/missing", "/broken")
        ]
    assert [answer.status_code for answer in answers] == [200, 404, 502]
    assert [answer.headers["X-Robots-Tag"] for answer in answers] == ["noindex, nofollow"] * 3
    assert answers[0].text == "seen.test https 127.0.0.2"


async def test_a_preview_only_reads_the_cache_and_leaves_nothing_behind(cluster, settings, caller, monkeypatch):
    monkeypatch.setattr(image_collector, "_BATCH_SECONDS", 0.1)
    plane, app, name = cluster.plane, app_name("previewed"), new_preview_name()

    def source(page, behaviour=""):
        script = f'mkdir -p "$XDG_CACHE_HOME" && cd "$XDG_CACHE_HOME" && echo {page} >> seen && echo saw $(cat seen)'
        return caller.upload(files(page, script, behaviour))

    def service():
        return plane.call("GET", APPS, f"services/{app}")

    def objects():
        return [plane.names(APPS, kind) for kind in ("services", "ingresses", "deployments", "secrets", "pods")]

    async with running(settings):
        live = await caller.publish(1, await source("live"), app="previewed")
        before, spec = objects(), service()["spec"]
        assert record_of(service()).format == 1  # An orchestrator of the earlier version can read this.

        shown = await caller.preview(2, await source("shown"), name, app="previewed")
        assert record_of(service()).format == 2 and service()["spec"] == spec
        build = await caller.build_preview(3, await source("bad", "crash"), new_preview_name(), app="previewed").until()
        assert "saw live bad" in build.lines
        crashing = caller.serve_preview(3, build.last.artifact, new_preview_name(), app="previewed")
        await fails(crashing, FAILURE_KIND_UNHEALTHY, "exited")
        build = await caller.build(4, await source("next"), app="previewed").until()
        assert "saw live next" in build.lines
        images = {live, build.last.artifact, f"cache-{build.last.artifact}"}
        assert (await caller.remove_previews(5, app="previewed", kept_previews=[name]).until()).last.removed
        await eventually(lambda: cluster.registry.tags(f"apps/{app}") == images | {shown})
        assert cluster.visit(name) == "shown"

        assert (await caller.remove_previews(6, app="previewed").until()).last.removed
        await eventually(lambda: objects() == before and cluster.registry.tags(f"apps/{app}") == images)
        assert record_of(service()).format == 1

        await caller.preview(7, await source("last"), name, app="previewed")
        assert (await caller.suspend(8, app="previewed").until()).last.removed
        assert cluster.visit(name) is None and not any(each.startswith("preview") for each in plane.names(APPS, "pods"))


async def test_a_preview_that_is_never_served_fails_in_time(cluster, serving, caller, monkeypatch):
    name, ensure_ingress = new_preview_name(), routes.ensure_ingress

    async def lose_the_pod(*arguments):
        path = f"pods/{cluster.node.pod_of('preview-').metadata['name']}/status"
        cluster.plane.call("PATCH", APPS, path, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
        return await ensure_ingress(*arguments)

    build = await caller.build_preview(1, await caller.upload(files(behaviour="slow")), name).until()
    monkeypatch.setattr(routes, "ensure_ingress", lose_the_pod)
    time_passes(monkeypatch, "confirmation")
    with cluster.quota(services="2"):  # The preview's Service takes the last slot, and the call then polls again.
        preview = await caller.serve_preview(1, build.last.artifact, name).until("Starting the app")
        await eventually(lambda: len(cluster.plane.names(APPS, "services")) == 2)
        cluster.node.slow_apps_ready.set()
        await fails(preview, FAILURE_KIND_PLATFORM, "did not serve the preview in time")
    assert not cluster.plane.names(APPS, "ingresses")
