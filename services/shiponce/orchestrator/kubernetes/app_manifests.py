"""Builds the Kubernetes objects that run and route an app. This module does no I/O."""

import base64
import json
import math
from collections.abc import Sequence

from shiponce.orchestrator.kubernetes.manifests import (
    APP_LABEL,
    RECORD_ANNOTATION,
    UNMASKED_ANNOTATION,
    WORK_LABEL,
    Object,
    pod_template,
    to_base64,
    work_metadata,
)
from shiponce.orchestrator.kubernetes.record import Artifact, ClusterAppRecord, app_name, route_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.orchestrator_pb2 import ReleaseRequest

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
        "metadata": work_metadata(request, name),
        "spec": {
            "paused": True,
            "replicas": kubernetes_settings.kubernetes_app_replicas,
            "selector": {"matchLabels": work_metadata(request, name)["labels"]},
            "template": pod_template(
                request, name, kubernetes_settings, {"containers": [container], "terminationGracePeriodSeconds": grace}
            ),
        },
    }


def release_secret(variables: Sequence[Variable]) -> Object:
    unmasked = json.dumps([variable.name for variable in variables if variable.unmasked])
    data = {variable.name: to_base64(variable.value.encode()) for variable in variables}
    return {"metadata": {"annotations": {UNMASKED_ANNOTATION: unmasked}}, "data": data}


def variables_in(secret: Object) -> list[Variable]:
    unmasked = json.loads(secret["metadata"]["annotations"][UNMASKED_ANNOTATION])
    values = {name: base64.b64decode(value).decode() for name, value in secret.get("data", {}).items()}
    return [Variable(name=name, value=value, unmasked=name in unmasked) for name, value in values.items()]
