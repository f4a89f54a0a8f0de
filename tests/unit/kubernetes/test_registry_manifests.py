"""Which of a build's containers get a registry's login, and where a build pushes."""

import json

import pytest

from shiponce.orchestrator.kubernetes import build_manifests, image_names
from shiponce.orchestrator.kubernetes.builder.inputs import CACHE_FROM_VARIABLE
from shiponce.orchestrator.kubernetes.record import app_name, work_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.orchestrator_pb2 import BuildRequest, Claim


def test_the_container_that_runs_the_apps_code_gets_no_login():
    settings = KubernetesSettings(kubernetes_push_secret="push", kubernetes_pull_secret="pull")
    job = build_manifests.build_job(BuildRequest(claim=Claim(project_id="a")), "own", OrchestratorSettings(), settings)
    pod = job["spec"]["template"]["spec"]
    secret_of = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume}
    mounted = {
        container["name"]: {secret_of[each["name"]] for each in container["volumeMounts"] if each["name"] in secret_of}
        for container in (*pod["initContainers"], *pod["containers"])
    }
    assert mounted == {"fetch": {"push"}, "build": {"own"}, "push": {"push", "pull"}}
    assert "secretRef" not in json.dumps(pod["initContainers"][1])


@pytest.mark.parametrize("max_bytes", [0, 1])
def test_an_old_cache_is_not_downloaded_once_the_cache_is_turned_off(max_bytes):
    request, settings = BuildRequest(claim=Claim(project_id="a")), OrchestratorSettings(max_build_cache_bytes=max_bytes)
    job = build_manifests.build_job(request, "new", settings, KubernetesSettings(), last_build="old")
    assert (CACHE_FROM_VARIABLE in json.dumps(job)) == bool(max_bytes)


def test_images_keep_their_released_names():
    settings = KubernetesSettings(kubernetes_registry="r.test/apps")
    assert image_names.image(settings, "app-1", "build-1") == "r.test/apps/app-1:build-1"


@pytest.mark.parametrize("is_single", [False, True])
@pytest.mark.parametrize("deployment_id", ["x", "cache-", "É_" * 64])
def test_every_tag_is_valid_and_is_recognised(is_single, deployment_id):
    settings = KubernetesSettings(kubernetes_registry="r.test/apps", kubernetes_single_repository=is_single)
    for name_of in (image_names.image, image_names.cache):
        tag = name_of(settings, app_name("a"), work_name("build", "a", deployment_id)).rpartition(":")[2]
        assert len(tag) <= 128 and image_names.is_our_tag(tag)
        assert image_names.is_cache_tag(tag) == (name_of is image_names.cache)
