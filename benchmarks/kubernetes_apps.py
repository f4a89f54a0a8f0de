"""Fills a cluster with the objects of live apps, written by the back end's own manifests, but with no build."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shiponce.orchestrator.kubernetes import app_manifests, build_manifests
from shiponce.orchestrator.kubernetes.record import Artifact, ClusterAppRecord
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.orchestrator_pb2 import BuildRequest, Claim, ReleaseRequest
from tests.system.kubernetes.conftest import APPS, BUILDS
from tests.system.kubernetes.control_plane import ControlPlane

_SETTINGS = OrchestratorSettings(app_domain="apps.test")
_KUBERNETES = KubernetesSettings(kubernetes_registry="registry.test/apps", kubernetes_builder_image="builder")


def seed(plane: ControlPlane, count: int) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(partial(_add_app, plane), range(count)))


def _add_app(plane: ControlPlane, number: int) -> None:
    """Adds a Service, an Ingress, a Deployment and a pod. One app in ten still has the Job of a build."""
    slug = f"app-{number}"
    record, claim = ClusterAppRecord(project_id=slug), Claim(project_id=slug, fence=1)
    artifact = Artifact(image=f"registry.test/apps/{slug}@sha256:{number:064x}")
    build = record.begin(1, "seeded", "build", "")
    record.finish_build(build, artifact)
    release = record.begin(1, "seeded", "release", slug)
    record.switch(release, 1, build.name, f"http://{slug}.apps.test", retain=2, drain_seconds=0)
    record.confirm_switch(release, drain_seconds=0)

    request = ReleaseRequest(claim=claim, deployment_id="seeded", slug=slug)
    # The Deployment stays paused, and its pod is on a node that does not exist, so that nothing runs.
    deployment = app_manifests.release_deployment(request, release.name, artifact, _SETTINGS, _KUBERNETES)
    pod = deployment["spec"]["template"]
    pod = {"metadata": pod["metadata"] | {"name": release.name}, "spec": pod["spec"] | {"nodeName": "absent"}}
    objects = [
        (APPS, "pods", pod),
        (APPS, "deployments", deployment),
        (APPS, "services", app_manifests.service(record, {})),
        (APPS, "ingresses", app_manifests.ingress(request, release.name, _SETTINGS, _KUBERNETES)),
    ]
    if number % 10 == 0:
        job = build_manifests.build_job(BuildRequest(claim=claim), build.name, _SETTINGS, _KUBERNETES)
        objects.append((BUILDS, "jobs", job))
    for namespace, kind, body in objects:
        assert plane.call("POST", namespace, kind, body), f"The namespace {namespace} is missing."
