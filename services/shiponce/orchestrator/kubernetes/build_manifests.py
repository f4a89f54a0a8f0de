"""Builds the Kubernetes objects of a build: its Job and its Secret. This module does no I/O."""

import json
import math
from collections.abc import Sequence

from shiponce.orchestrator.kubernetes import image_names
from shiponce.orchestrator.kubernetes.builder import RESULT_FILE, STAGES, BuildSpec, inputs
from shiponce.orchestrator.kubernetes.manifests import Object, pod_template, to_base64, work_metadata
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, Variable
from shiponce.v1.orchestrator_pb2 import BuildRequest


def build_job(
    request: BuildRequest,
    name: str,
    settings: OrchestratorSettings,
    kubernetes_settings: KubernetesSettings,
    last_build: str = "",
) -> Object:
    """Returns a build's Kubernetes Job, whose three containers run one after another.

    The app's code runs only in the second container, and the platform's credentials are only in the other two.
    `last_build` is the name of the build whose cache this one starts from, or empty.
    """
    app, stores_cache = app_name(request.claim.project_id), request.operation != OPERATION_PREVIEW
    spec = BuildSpec(
        source_store=settings.source_store_url,
        digest=request.source.archive_digest,
        runtime_image=kubernetes_settings.kubernetes_runtime_image,
        image=image_names.image(kubernetes_settings, app, name),
        insecure_registry=kubernetes_settings.kubernetes_registry_insecure,
        timeout_seconds=settings.build_timeout_seconds,
        max_log_bytes=settings.max_log_bytes,
        max_unpacked_bytes=settings.max_unpacked_bytes,
        max_unpacked_entries=settings.max_unpacked_entries,
    )
    fetch, build, push = (_stage_container(stage, spec, kubernetes_settings) for stage in STAGES)
    volumes: list[Object] = [{"name": "work", "emptyDir": {}}, {"name": "variables", "secret": {"secretName": name}}]
    _mount(build, "variables", "SHIPONCE_VARIABLES_FILE", "variables")
    # buildah needs these rights to run a Dockerfile's steps. containerd grants the last two by default, and CRI-O does
    # not. With hostUsers off, they apply only in the pod's user namespace.
    build["securityContext"] = {
        "capabilities": {"add": ["SYS_ADMIN", "SYS_CHROOT", "SETFCAP"]},
        "appArmorProfile": {"type": "Unconfined"},
    }
    if kubernetes_settings.kubernetes_source_secret:
        fetch["envFrom"] = [{"secretRef": {"name": kubernetes_settings.kubernetes_source_secret}}]
    if kubernetes_settings.kubernetes_push_secret:
        volumes.append({"name": "registry", "secret": {"secretName": kubernetes_settings.kubernetes_push_secret}})
        for container in (fetch, push):
            _mount(container, "registry", inputs.PUSH_LOGIN_VARIABLE, ".dockerconfigjson")
    if kubernetes_settings.kubernetes_pull_secret:
        # The volume is optional because Kubernetes treats the same Secret as optional in imagePullSecrets.
        secret = {"secretName": kubernetes_settings.kubernetes_pull_secret, "optional": True}
        volumes.append({"name": "pull", "secret": secret})
        _mount(push, "pull", inputs.PULL_LOGIN_VARIABLE, ".dockerconfigjson")
    _set_variable(build, inputs.MIRRORS_VARIABLE, json.dumps(kubernetes_settings.kubernetes_registry_mirrors))
    limits = inputs.BuildLimits(
        max_toolchains=settings.max_toolchains,
        max_build_cache_bytes=settings.max_build_cache_bytes if stores_cache else 0,
        keep_hashed_files_seconds=settings.keep_hashed_files_seconds,
        max_kept_hashed_bytes=settings.max_kept_hashed_bytes,
    )
    _set_variable(build, inputs.LIMITS_VARIABLE, limits.to_json())
    if last_build and settings.max_build_cache_bytes and not request.no_cache:
        _set_variable(fetch, inputs.CACHE_FROM_VARIABLE, image_names.cache(kubernetes_settings, app, last_build))
    if stores_cache:
        _set_variable(push, inputs.CACHE_TO_VARIABLE, image_names.cache(kubernetes_settings, app, name))
    pod = {"initContainers": [fetch, build], "containers": [push], "volumes": volumes}
    pod_rules = {"restartPolicy": "Never", "hostUsers": False, "terminationGracePeriodSeconds": 1}
    return {
        "metadata": work_metadata(request, name),
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            # The builder enforces the build's own deadline. This one is for a pod that never starts, or is lost. It
            # also counts the time for which the Job waits for room in the cluster.
            "activeDeadlineSeconds": math.ceil(2 * settings.build_timeout_seconds) + 60,
            "ttlSecondsAfterFinished": 86400,
            "template": pod_template(request, name, kubernetes_settings, pod | pod_rules),
        },
    }


def _stage_container(stage: str, spec: BuildSpec, kubernetes_settings: KubernetesSettings) -> Object:
    environment = {"SHIPONCE_ORDER": spec.to_json(), "SHIPONCE_RESULT_FILE": RESULT_FILE}
    return {
        "name": stage,
        "image": kubernetes_settings.kubernetes_builder_image,
        # -P keeps /work off sys.path. The app's code can write modules there, and `push` must not import them.
        "command": ["shiponce-python", "-P", "-m", "shiponce.orchestrator.kubernetes.builder", stage],
        "workingDir": "/work",
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        "resources": kubernetes_settings.kubernetes_build_resources,
        "securityContext": {"allowPrivilegeEscalation": False},
    }


def _mount(container: Object, volume: str, variable: str, file: str) -> None:
    container["volumeMounts"].append({"name": volume, "mountPath": f"/secrets/{volume}", "readOnly": True})
    _set_variable(container, variable, f"/secrets/{volume}/{file}")


def _set_variable(container: Object, name: str, value: str) -> None:
    container["env"].append({"name": name, "value": value})


def build_secret(variables: Sequence[Variable]) -> Object:
    """Stores all variables in one file, so that one such as PATH affects the app's commands and not the builder."""
    return {"metadata": {}, "data": {"variables": to_base64(BuildRequest(variables=variables).SerializeToString())}}
