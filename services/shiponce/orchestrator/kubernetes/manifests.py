"""The objects that this back end creates. No I/O."""

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

from shiponce.orchestrator.kubernetes.builder import RESULT_FILE, STAGES, Order
from shiponce.orchestrator.kubernetes.record import Artifact, Record, app_name, route_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest

Object = dict[str, Any]

# Labels
APP = "shiponce/app"
WORK = "shiponce/work"
# Annotations
RECORD = "shiponce/record"
UNMASKED = "shiponce/unmasked"

PORT = 8080
_ENDPOINT_DELAY_SECONDS = 5  # A pod that is told to stop may still be sent requests for a moment.


def service(record: Record, metadata: Object) -> Object:
    name = app_name(record.project_id)
    metadata = {
        **metadata,
        "name": name,
        "labels": {**metadata.get("labels", {}), APP: name},
        "annotations": {**metadata.get("annotations", {}), RECORD: record.model_dump_json()},
    }
    spec: Object = {"ports": [{"name": "http", "port": 80, "targetPort": PORT}]}
    if record.live:
        spec |= {"type": "ClusterIP", "selector": {APP: name, WORK: record.live}}
    else:  # It stays for ever to keep the fence, so it must not hold one of the cluster's addresses.
        spec |= {"type": "ExternalName", "externalName": "offline.invalid"}
    return {"metadata": metadata, "spec": spec}


def ingress(request: ReleaseRequest, name: str, settings: OrchestratorSettings, own: KubernetesSettings) -> Object:
    app, host = app_name(request.claim.project_id), f"{request.slug}.{settings.app_domain}"
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": app, "port": {"name": "http"}}}}
    certificate = own.kubernetes_ingress_tls_secret
    return {
        "metadata": {
            "name": route_name(request.slug),
            "labels": {APP: app, WORK: name},
            "annotations": own.kubernetes_ingress_annotations,
        },
        "spec": {
            "ingressClassName": own.kubernetes_ingress_class or None,
            "rules": [{"host": host, "http": {"paths": [path]}}],
            "tls": [{"hosts": [host], "secretName": certificate}] if certificate else None,
        },
    }


def job(request: BuildRequest, name: str, settings: OrchestratorSettings, own: KubernetesSettings) -> Object:
    """Three containers in turn. The app's code runs only in the second, and our credentials are only in the others."""
    order = Order(
        source_store=settings.source_store_url,
        digest=request.source.archive_digest,
        runtime_image=own.kubernetes_runtime_image,
        image=f"{own.kubernetes_registry}/{app_name(request.claim.project_id)}:{name}",
        insecure_registry=own.kubernetes_registry_insecure,
        timeout_seconds=settings.build_timeout_seconds,
        max_log_bytes=settings.max_log_bytes,
        max_unpacked_bytes=settings.max_unpacked_bytes,
        max_unpacked_entries=settings.max_unpacked_entries,
    )
    fetch, build, push = (_stage(stage, order, own) for stage in STAGES)
    volumes: list[Object] = [{"name": "work", "emptyDir": {}}, {"name": "variables", "secret": {"secretName": name}}]
    _mount(build, "variables", "SHIPONCE_VARIABLES_FILE", "variables")
    # buildah mounts file systems. With hostUsers off, these rights end at the pod's own user namespace.
    build["securityContext"] = {"capabilities": {"add": ["SYS_ADMIN"]}, "appArmorProfile": {"type": "Unconfined"}}
    if own.kubernetes_source_secret:
        fetch["envFrom"] = [{"secretRef": {"name": own.kubernetes_source_secret}}]
    if own.kubernetes_push_secret:
        volumes.append({"name": "registry", "secret": {"secretName": own.kubernetes_push_secret}})
        for container in (fetch, push):
            _mount(container, "registry", "REGISTRY_AUTH_FILE", ".dockerconfigjson")
    pod = {"initContainers": [fetch, build], "containers": [push], "volumes": volumes}
    pod_rules = {"restartPolicy": "Never", "hostUsers": False, "terminationGracePeriodSeconds": 1}
    return {
        "metadata": _metadata(request, name),
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            # The builder keeps the build's own deadline. This one is for a pod that waits too long, or is lost.
            "activeDeadlineSeconds": math.ceil(2 * settings.build_timeout_seconds) + 60,
            "ttlSecondsAfterFinished": 86400,
            "template": _template(request, name, own, pod | pod_rules),
        },
    }


def _stage(stage: str, order: Order, own: KubernetesSettings) -> Object:
    environment = {"SHIPONCE_ORDER": order.to_json(), "SHIPONCE_RESULT_FILE": RESULT_FILE}
    return {
        "name": stage,
        "image": own.kubernetes_builder_image,
        "command": ["shiponce-python", "-P", "-m", "shiponce.orchestrator.kubernetes.builder", stage],
        "workingDir": "/work",
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        "resources": own.kubernetes_build_resources,
        "securityContext": {"allowPrivilegeEscalation": False},
    }


def _mount(container: Object, volume: str, variable: str, file: str) -> None:
    container["volumeMounts"].append({"name": volume, "mountPath": f"/secrets/{volume}", "readOnly": True})
    container["env"].append({"name": variable, "value": f"/secrets/{volume}/{file}"})


def deployment(
    request: ReleaseRequest, name: str, artifact: Artifact, settings: OrchestratorSettings, own: KubernetesSettings
) -> Object:
    listens = {"tcpSocket": {"port": PORT}}
    healthy = {"httpGet": {"port": PORT, "path": artifact.health_path}} if artifact.health_path else listens
    patience = math.ceil(settings.health_timeout_seconds) + 60  # So that a slow start is not taken for a crash.
    environment = {"PORT": str(PORT)}
    if all(variable.name != "HOST" for variable in request.variables):  # `env` would win over the app's own.
        environment["HOST"] = "0.0.0.0"
    container = {
        "name": "app",
        "image": artifact.image,
        "ports": [{"name": "http", "containerPort": PORT}],
        "env": [{"name": key, "value": value} for key, value in environment.items()],
        "envFrom": [{"secretRef": {"name": name}}],
        "resources": own.kubernetes_app_resources,
        "startupProbe": {**listens, "periodSeconds": 1, "failureThreshold": patience},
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
            "replicas": own.kubernetes_app_replicas,
            "selector": {"matchLabels": _metadata(request, name)["labels"]},
            "template": _template(
                request, name, own, {"containers": [container], "terminationGracePeriodSeconds": grace}
            ),
        },
    }


def build_secret(variables: Sequence[Variable]) -> Object:
    """One file, so that a variable such as PATH acts on the app's commands and not on the builder."""
    return {"metadata": {}, "data": {"variables": _base64(BuildRequest(variables=variables).SerializeToString())}}


def release_secret(variables: Sequence[Variable]) -> Object:
    unmasked = json.dumps([variable.name for variable in variables if variable.unmasked])
    data = {variable.name: _base64(variable.value.encode()) for variable in variables}
    return {"metadata": {"annotations": {UNMASKED: unmasked}}, "data": data}


def variables_in(secret: Object) -> list[Variable]:
    unmasked = json.loads(secret["metadata"]["annotations"][UNMASKED])
    values = {name: base64.b64decode(value).decode() for name, value in secret.get("data", {}).items()}
    return [Variable(name=name, value=value, unmasked=name in unmasked) for name, value in values.items()]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _metadata(request: BuildRequest | ReleaseRequest, name: str) -> Object:
    about = {"shiponce/project": request.claim.project_id, "shiponce/deployment": request.deployment_id}
    return {
        "name": name,
        "labels": {APP: app_name(request.claim.project_id), WORK: name},
        "annotations": {**about, "shiponce/labels": json.dumps(dict(request.labels), sort_keys=True)},
    }


def _template(request: BuildRequest | ReleaseRequest, name: str, own: KubernetesSettings, pod: Object) -> Object:
    confined = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "runtimeClassName": own.kubernetes_runtime_class or None,
        "imagePullSecrets": [{"name": own.kubernetes_pull_secret}] if own.kubernetes_pull_secret else None,
    }
    return {"metadata": {**_metadata(request, name), "name": None}, "spec": confined | pod}
