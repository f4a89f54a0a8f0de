"""Builds the Kubernetes objects that this back end creates. This module does no I/O."""

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

from shiponce.orchestrator.kubernetes.builder import RESULT_FILE, STAGES, BuildSpec
from shiponce.orchestrator.kubernetes.record import Artifact, ClusterAppRecord, app_name, route_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest

Object = dict[str, Any]

# Labels
APP_LABEL = "shiponce/app"
WORK_LABEL = "shiponce/work"
# Annotations
RECORD_ANNOTATION = "shiponce/record"
UNMASKED_ANNOTATION = "shiponce/unmasked"

PORT = 8080
_ENDPOINT_DELAY_SECONDS = 5  # A pod that is told to stop may still be sent requests for a moment.


def service(record: ClusterAppRecord, metadata: Object) -> Object:
    """Returns the app's Service, which stores its record and selects the pods of its live release."""
    name = app_name(record.project_id)
    metadata = {
        **metadata,
        "name": name,
        "labels": {**metadata.get("labels", {}), APP_LABEL: name},
        "annotations": {**metadata.get("annotations", {}), RECORD_ANNOTATION: record.model_dump_json()},
    }
    spec: Object = {"ports": [{"name": "http", "port": 80, "targetPort": PORT}]}
    if record.live:
        spec |= {"type": "ClusterIP", "selector": {APP_LABEL: name, WORK_LABEL: record.live}}
    else:
        # The Service is kept for ever because it stores the fence. An ExternalName Service uses no cluster IP.
        spec |= {"type": "ExternalName", "externalName": "offline.invalid"}
    return {"metadata": metadata, "spec": spec}


def ingress(
    request: ReleaseRequest, name: str, settings: OrchestratorSettings, kubernetes_settings: KubernetesSettings
) -> Object:
    app, host = app_name(request.claim.project_id), f"{request.slug}.{settings.app_domain}"
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": app, "port": {"name": "http"}}}}
    certificate = kubernetes_settings.kubernetes_ingress_tls_secret
    return {
        "metadata": {
            "name": route_name(request.slug),
            "labels": {APP_LABEL: app, WORK_LABEL: name},
            "annotations": kubernetes_settings.kubernetes_ingress_annotations,
        },
        "spec": {
            "ingressClassName": kubernetes_settings.kubernetes_ingress_class or None,
            "rules": [{"host": host, "http": {"paths": [path]}}],
            "tls": [{"hosts": [host], "secretName": certificate}] if certificate else None,
        },
    }


def build_job(
    request: BuildRequest, name: str, settings: OrchestratorSettings, kubernetes_settings: KubernetesSettings
) -> Object:
    """Returns a build's Kubernetes Job, whose three containers run one after another.

    The app's code runs only in the second container, and the platform's credentials are only in the other two.
    """
    spec = BuildSpec(
        source_store=settings.source_store_url,
        digest=request.source.archive_digest,
        runtime_image=kubernetes_settings.kubernetes_runtime_image,
        image=f"{kubernetes_settings.kubernetes_registry}/{app_name(request.claim.project_id)}:{name}",
        insecure_registry=kubernetes_settings.kubernetes_registry_insecure,
        timeout_seconds=settings.build_timeout_seconds,
        max_log_bytes=settings.max_log_bytes,
        max_unpacked_bytes=settings.max_unpacked_bytes,
        max_unpacked_entries=settings.max_unpacked_entries,
    )
    fetch, build, push = (_stage_container(stage, spec, kubernetes_settings) for stage in STAGES)
    volumes: list[Object] = [{"name": "work", "emptyDir": {}}, {"name": "variables", "secret": {"secretName": name}}]
    _mount(build, "variables", "SHIPONCE_VARIABLES_FILE", "variables")
    # buildah needs these rights to mount file systems. With hostUsers off, they apply only in the pod's user namespace.
    build["securityContext"] = {"capabilities": {"add": ["SYS_ADMIN"]}, "appArmorProfile": {"type": "Unconfined"}}
    if kubernetes_settings.kubernetes_source_secret:
        fetch["envFrom"] = [{"secretRef": {"name": kubernetes_settings.kubernetes_source_secret}}]
    if kubernetes_settings.kubernetes_push_secret:
        volumes.append({"name": "registry", "secret": {"secretName": kubernetes_settings.kubernetes_push_secret}})
        for container in (fetch, push):
            _mount(container, "registry", "REGISTRY_AUTH_FILE", ".dockerconfigjson")
    pod = {"initContainers": [fetch, build], "containers": [push], "volumes": volumes}
    pod_rules = {"restartPolicy": "Never", "hostUsers": False, "terminationGracePeriodSeconds": 1}
    return {
        "metadata": _metadata(request, name),
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            # The builder enforces the build's own deadline. This one is for a pod that never starts, or is lost.
            "activeDeadlineSeconds": math.ceil(2 * settings.build_timeout_seconds) + 60,
            "ttlSecondsAfterFinished": 86400,
            "template": _pod_template(request, name, kubernetes_settings, pod | pod_rules),
        },
    }


def _stage_container(stage: str, spec: BuildSpec, kubernetes_settings: KubernetesSettings) -> Object:
    environment = {"SHIPONCE_ORDER": spec.to_json(), "SHIPONCE_RESULT_FILE": RESULT_FILE}
    return {
        "name": stage,
        "image": kubernetes_settings.kubernetes_builder_image,
        "command": ["shiponce-python", "-P", "-m", "shiponce.orchestrator.kubernetes.builder", stage],
        "workingDir": "/work",
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        "resources": kubernetes_settings.kubernetes_build_resources,
        "securityContext": {"allowPrivilegeEscalation": False},
    }


def _mount(container: Object, volume: str, variable: str, file: str) -> None:
    container["volumeMounts"].append({"name": volume, "mountPath": f"/secrets/{volume}", "readOnly": True})
    container["env"].append({"name": variable, "value": f"/secrets/{volume}/{file}"})


def release_deployment(
    request: ReleaseRequest,
    name: str,
    artifact: Artifact,
    settings: OrchestratorSettings,
    kubernetes_settings: KubernetesSettings,
) -> Object:
    """Returns the Kubernetes Deployment that runs one release."""
    listens = {"tcpSocket": {"port": PORT}}
    healthy = {"httpGet": {"port": PORT, "path": artifact.health_path}} if artifact.health_path else listens
    # The startup probe allows longer than our health timeout, so that a slow start is not reported as a crash.
    startup_seconds = math.ceil(settings.health_timeout_seconds) + 60
    environment = {"PORT": str(PORT)}
    # `env` takes precedence over `envFrom`, so HOST is set only if the app has no variable of that name.
    if all(variable.name != "HOST" for variable in request.variables):
        environment["HOST"] = "0.0.0.0"
    container = {
        "name": "app",
        "image": artifact.image,
        "ports": [{"name": "http", "containerPort": PORT}],
        "env": [{"name": key, "value": value} for key, value in environment.items()],
        "envFrom": [{"secretRef": {"name": name}}],
        "resources": kubernetes_settings.kubernetes_app_resources,
        "startupProbe": {**listens, "periodSeconds": 1, "failureThreshold": startup_seconds},
        "readinessProbe": {**healthy, "periodSeconds": 5, "timeoutSeconds": 5},
        "livenessProbe": {**listens, "periodSeconds": 20, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": _ENDPOINT_DELAY_SECONDS}}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW", "MKNOD"]}},
    }
    grace = _ENDPOINT_DELAY_SECONDS + math.ceil(settings.stop_seconds)
    return {
        "metadata": _metadata(request, name),
        "spec": {
            "paused": True,
            "replicas": kubernetes_settings.kubernetes_app_replicas,
            "selector": {"matchLabels": _metadata(request, name)["labels"]},
            "template": _pod_template(
                request, name, kubernetes_settings, {"containers": [container], "terminationGracePeriodSeconds": grace}
            ),
        },
    }


def build_secret(variables: Sequence[Variable]) -> Object:
    """Stores all variables in one file, so that one such as PATH affects the app's commands and not the builder."""
    return {"metadata": {}, "data": {"variables": _base64(BuildRequest(variables=variables).SerializeToString())}}


def release_secret(variables: Sequence[Variable]) -> Object:
    unmasked = json.dumps([variable.name for variable in variables if variable.unmasked])
    data = {variable.name: _base64(variable.value.encode()) for variable in variables}
    return {"metadata": {"annotations": {UNMASKED_ANNOTATION: unmasked}}, "data": data}


def variables_in(secret: Object) -> list[Variable]:
    unmasked = json.loads(secret["metadata"]["annotations"][UNMASKED_ANNOTATION])
    values = {name: base64.b64decode(value).decode() for name, value in secret.get("data", {}).items()}
    return [Variable(name=name, value=value, unmasked=name in unmasked) for name, value in values.items()]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _metadata(request: BuildRequest | ReleaseRequest, name: str) -> Object:
    about = {"shiponce/project": request.claim.project_id, "shiponce/deployment": request.deployment_id}
    return {
        "name": name,
        "labels": {APP_LABEL: app_name(request.claim.project_id), WORK_LABEL: name},
        "annotations": {**about, "shiponce/labels": json.dumps(dict(request.labels), sort_keys=True)},
    }


def _pod_template(
    request: BuildRequest | ReleaseRequest, name: str, kubernetes_settings: KubernetesSettings, pod: Object
) -> Object:
    confined = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "runtimeClassName": kubernetes_settings.kubernetes_runtime_class or None,
        "imagePullSecrets": [{"name": kubernetes_settings.kubernetes_pull_secret}]
        if kubernetes_settings.kubernetes_pull_secret
        else None,
    }
    return {"metadata": {**_metadata(request, name), "name": None}, "spec": confined | pod}
