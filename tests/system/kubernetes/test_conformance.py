import asyncio

import httpx2
import pytest

from shiponce.orchestrator.conformance import (
    AdminConformance,
    BackendConformance,
    BuildConformance,
    DomainConformance,
    PreviewConformance,
    ReleaseStepConformance,
    ServingConformance,
)
from shiponce.orchestrator.kubernetes import health
from tests.system.kubernetes.conftest import APPS, files
from tests.system.kubernetes.running_pods import RunningPods


class TestKubernetes(
    BackendConformance,
    BuildConformance,
    ServingConformance,
    AdminConformance,
    PreviewConformance,
    ReleaseStepConformance,
    DomainConformance,
):
    @pytest.fixture
    def settings(self, settings, cluster, request, monkeypatch):
        if "get" in request.fixturenames:
            monkeypatch.setenv("SHIPONCE_KUBERNETES_DIRECT_CHECKS", "true")
        else:
            cluster.registry.put_image("runtime", "latest", {"never-run": ""})
        return settings

    @pytest.fixture
    def make_source(self, caller):
        return lambda page, script: caller.upload(files(page, script))

    @pytest.fixture
    def make_source_with_step(self, caller):
        return lambda page, script: caller.upload(files(page, release=script or "true"))

    @pytest.fixture
    def make_server(self, caller):
        """The stand-in for the runtime image has Caddy, but no Python."""
        start = 'caddy respond --listen $HOST:{port} --status $STATUS "status $STATUS"'
        return lambda port: caller.upload({"shiponce.toml": f"start = '{start.format(port=port)}'\nport = {port}\n"})

    @pytest.fixture
    def visit(self, cluster):
        async def visit(slug):
            return cluster.visit(slug)

        return visit

    @pytest.fixture
    def visit_host(self, visit):
        return visit

    @pytest.fixture
    def is_noindex(self, cluster):
        """test_previews.py runs such a pod's real proxy."""

        async def is_noindex(name):
            (port,), (pod,) = cluster.service_behind(name)["ports"], cluster.pods_behind(name)
            return any(port["targetPort"] == each["startupProbe"]["tcpSocket"]["port"] for each in pod.sidecars)

        return is_noindex

    @pytest.fixture
    def is_suspended(self, cluster):
        """test_suspension.py runs such a pod's real command."""

        async def is_suspended(slug):
            return cluster.visit(slug) == "suspended"

        return is_suspended

    @pytest.fixture
    def find_stored(self, cluster):
        return lambda text: asyncio.to_thread(cluster.places_that_hold, text)

    @pytest.fixture
    def get(self, cluster, podman, runtime, monkeypatch):
        """A pod's address is made up, so the orchestrator's checks go to the pod's container instead, as visits do."""

        def origin_of(pod):
            return pods.origin_of(cluster.node.pods[APPS, pod["metadata"]["name"]])

        async def accepts_connections(address, port):
            return False

        async def get(path, slug):
            async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
                (port,) = cluster.service_behind(slug)["ports"]
                origin = pods.origin_of(cluster.pods_behind(slug)[0], port["targetPort"])
                return await client.get(origin + path, headers={"host": f"{slug}.apps.test"})

        monkeypatch.setattr(health, "origin_of", origin_of)
        monkeypatch.setattr(health, "_accepts_connections", accepts_connections)
        with RunningPods(podman, runtime) as pods:
            yield get
