"""Builds the Kubernetes objects that run and route an app. This module does no I/O."""

import base64
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from shiponce.orchestrator import suspended_page
from shiponce.orchestrator.kubernetes.builder.image_facts import DEFAULT_PORT
from shiponce.orchestrator.kubernetes.manifests import (
    APP_LABEL,
    DEPLOYMENT_ANNOTATION,
    LABELS_ANNOTATION,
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
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, RemoveRequest

PORT_NAME = "http"
_FIRST_UNPRIVILEGED_PORT = 1024
_NOBODY = 65534
_ENDPOINT_DELAY_SECONDS = 5  # A terminating pod gets requests until every proxy has dropped its endpoint.
_FIRST_ANSWER_SECONDS = 10  # This is the timeout of each attempt of the startup probe.
# The `local` back end sets the same defaults. An app's own variable of the same name overrides one.
_DEFAULT_VARIABLES = {"HOST": "0.0.0.0", "PYTHONUNBUFFERED": "1"}
_PRE_STOP_SCRIPT = re.sub(r"(?m)^(#.*)?\n", "", Path(__file__).with_name("pre_stop.sh").read_text())


def service(record: ClusterAppRecord, metadata: Object) -> Object:
    """Returns the app's Service, which stores its record and selects the pods of its live release."""
    name = app_name(record.project_id)
    metadata = {
        **metadata,
        "name": name,
        "labels": {**metadata.get("labels", {}), APP_LABEL: name},
        "annotations": {**metadata.get("annotations", {}), RECORD_ANNOTATION: record.model_dump_json()},
    }
    # targetPort is a name and not a number, because each release may listen on a different port.
    spec: Object = {"ports": [{"name": PORT_NAME, "port": 80, "targetPort": PORT_NAME}]}
    if record.live or record.may_have_ingress:
        # No pod has the work label "none", so the Service has no endpoints until a release is live.
        spec |= {"type": "ClusterIP", "selector": {APP_LABEL: name, WORK_LABEL: record.live or "none"}}
    else:
        # The Service is kept for ever because it stores the fence. An ExternalName Service uses no cluster IP.
        spec |= {"type": "ExternalName", "externalName": "offline.invalid"}
    return {"metadata": metadata, "spec": spec}


def has_named_target_port(service: Object) -> bool:
    """Returns False if an orchestrator of an earlier version wrote this Service, which must then be rewritten.

    That version sets targetPort to the number 8080, which is wrong for a release that listens on another port.
    """
    return bool(service["spec"]["ports"][0]["targetPort"] == PORT_NAME)


def host_of(request: ReleaseRequest, settings: OrchestratorSettings) -> str:
    return f"{request.slug}.{settings.app_domain}"


def url_of(slug: str, settings: OrchestratorSettings, kubernetes_settings: KubernetesSettings) -> str:
    scheme = "https" if kubernetes_settings.kubernetes_ingress_tls_secret else "http"
    return (settings.app_url or f"{scheme}://{{slug}}.{settings.app_domain}").replace("{slug}", slug)


def grace_seconds(settings: OrchestratorSettings) -> int:
    """Returns how long an app's pod may run on after it was deleted."""
    return _ENDPOINT_DELAY_SECONDS + math.ceil(settings.stop_seconds)


def port_of(artifact: Artifact) -> int:
    return artifact.port or DEFAULT_PORT


def ingress(
    request: ReleaseRequest,
    name: str,
    settings: OrchestratorSettings,
    kubernetes_settings: KubernetesSettings,
    service_name: str = "",
) -> Object:
    """Returns the Ingress of the request's slug. It leads to the app's own Service, unless another is named."""
    app, certificate = app_name(request.claim.project_id), kubernetes_settings.kubernetes_ingress_tls_secret
    return {
        "metadata": {
            "name": route_name(request.slug),
            "labels": {APP_LABEL: app, WORK_LABEL: name},
            "annotations": kubernetes_settings.kubernetes_ingress_annotations,
        },
        "spec": ingress_spec(host_of(request, settings), service_name or app, certificate, kubernetes_settings),
    }


def ingress_spec(host: str, service_name: str, tls_secret: str, kubernetes_settings: KubernetesSettings) -> Object:
    backend = {"service": {"name": service_name, "port": {"name": PORT_NAME}}}
    return {
        "ingressClassName": kubernetes_settings.kubernetes_ingress_class or None,
        "rules": [{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
        "tls": [{"hosts": [host], "secretName": tls_secret}] if tls_secret else None,
    }


def app_container(
    request: ReleaseRequest, secret: str, artifact: Artifact, kubernetes_settings: KubernetesSettings
) -> Object:
    """Returns what an app's server and its release step have in common: the image, the variables and the limits."""
    own_names = {variable.name for variable in request.variables}
    # A default that the app sets itself is left out, because `env` would override the app's variables in `envFrom`.
    environment = {key: value for key, value in _DEFAULT_VARIABLES.items() if key not in own_names}
    environment["PORT"] = str(port_of(artifact))
    return {
        "name": "app",
        "image": artifact.image,
        "env": [{"name": key, "value": value} for key, value in environment.items()],
        "envFrom": [{"secretRef": {"name": secret}}],
        "resources": kubernetes_settings.kubernetes_app_resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW", "MKNOD"]}},
    }


def caddy_container(name: str, arguments: list[str], port: int, kubernetes_settings: KubernetesSettings) -> Object:
    """Returns a container of the platform's own, which runs Caddy from the runtime image and listens on `port`."""
    return {
        "name": name,
        "image": kubernetes_settings.kubernetes_runtime_image,
        "args": arguments,
        "env": [{"name": "HOME", "value": "/tmp"}],
        "resources": kubernetes_settings.kubernetes_app_resources,
        "securityContext": {"runAsUser": _NOBODY, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "startupProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 300},
    }


def release_deployment(
    request: ReleaseRequest,
    name: str,
    artifact: Artifact,
    settings: OrchestratorSettings,
    kubernetes_settings: KubernetesSettings,
) -> Object:
    """Returns the Kubernetes Deployment that runs one release. It is paused, and `Attachment.start` resumes it."""
    port = port_of(artifact)
    container = {
        **app_container(request, name, artifact, kubernetes_settings),
        "ports": [{"name": PORT_NAME, "containerPort": port}],
        "lifecycle": {"preStop": _pre_stop_hook(artifact)},
        **_probes(artifact, host_of(request, settings), settings),
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": grace_seconds(settings)}
    template = pod_template(request, name, kubernetes_settings, pod)
    if port < _FIRST_UNPRIVILEGED_PORT:
        # This applies only in the pod's own network. Without it, only root could listen on such a port.
        template["spec"]["securityContext"]["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
    return {
        "metadata": work_metadata(request, name),
        "spec": {
            "paused": True,
            "replicas": kubernetes_settings.kubernetes_app_replicas,
            "selector": {"matchLabels": work_metadata(request, name)["labels"]},
            "template": template,
        },
    }


def suspended_page_deployment(
    request: RemoveRequest, name: str, live_annotations: Object, kubernetes_settings: KubernetesSettings
) -> Object:
    """Returns the Kubernetes Deployment that answers for a suspended app. It has nothing of the app's image or code.

    It takes over the live release's id and labels from `live_annotations`, because ListServedApps reads them there.
    """
    arguments = ["caddy", "respond", f"--listen=:{DEFAULT_PORT}", f"--status={suspended_page.STATUS}"]
    arguments += [f"--header={key}: {value}" for key, value in suspended_page.HEADERS.items()]
    container = {
        **caddy_container("app", [*arguments, f"--body={suspended_page.TEXT}"], DEFAULT_PORT, kubernetes_settings),
        "ports": [{"name": PORT_NAME, "containerPort": DEFAULT_PORT}],
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": 1}
    metadata = work_metadata(request, name)
    inherited = {key: live_annotations.get(key) for key in (DEPLOYMENT_ANNOTATION, LABELS_ANNOTATION)}
    annotations = {key: value for key, value in (metadata["annotations"] | inherited).items() if value}
    return {
        "metadata": metadata | {"annotations": annotations},
        "spec": {
            "replicas": kubernetes_settings.kubernetes_app_replicas,
            "selector": {"matchLabels": metadata["labels"]},
            "template": pod_template(request, name, kubernetes_settings, pod),
        },
    }


def _probes(artifact: Artifact, host: str, settings: OrchestratorSettings) -> Object:
    """Returns the container's startup probe and, for an app with a `health_path`, its liveness probe.

    There is no readiness probe: it would take a slow app's only pod out of service, and every request would fail.
    """
    check: Object = {"tcpSocket": {"port": port_of(artifact)}}
    if artifact.health_path:
        headers = [{"name": "Host", "value": host}, {"name": "User-Agent", "value": "shiponce-probe"}]
        check = {"httpGet": {"port": port_of(artifact), "path": artifact.health_path, "httpHeaders": headers}}
    # The startup probe allows longer than our health timeout, so that a slow start is not reported as a crash.
    attempts = math.ceil(settings.health_timeout_seconds) + 60
    startup = {"periodSeconds": 1, "timeoutSeconds": _FIRST_ANSWER_SECONDS, "failureThreshold": attempts}
    probes = {"startupProbe": check | startup}
    if artifact.health_path and settings.probe_failures:
        probes["livenessProbe"] = check | {
            "periodSeconds": math.ceil(settings.probe_interval_seconds),
            "timeoutSeconds": math.ceil(settings.probe_timeout_seconds),
            "failureThreshold": settings.probe_failures,
        }
    return probes


def _pre_stop_hook(artifact: Artifact) -> Object:
    if artifact.runs_in_shell:
        return {"exec": {"command": ["/bin/sh", "-c", _PRE_STOP_SCRIPT, "pre-stop", str(_ENDPOINT_DELAY_SECONDS)]}}
    return {"sleep": {"seconds": _ENDPOINT_DELAY_SECONDS}}  # Such an image may have no shell.


def release_secret(variables: Sequence[Variable]) -> Object:
    """Returns the Secret of a release's variables. An annotation names those that need no masking in its output."""
    unmasked = json.dumps([variable.name for variable in variables if variable.unmasked])
    data = {variable.name: to_base64(variable.value.encode()) for variable in variables}
    return {"metadata": {"annotations": {UNMASKED_ANNOTATION: unmasked}}, "data": data}


def variables_in(secret: Object) -> list[Variable]:
    """Reads back the variables that `release_secret` stored."""
    unmasked = json.loads(secret["metadata"]["annotations"][UNMASKED_ANNOTATION])
    values = {name: base64.b64decode(value).decode() for name, value in secret.get("data", {}).items()}
    return [Variable(name=name, value=value, unmasked=name in unmasked) for name, value in values.items()]
