"""What a build's objects and an app's objects have in common: labels, annotations and the rules for pods."""

import base64
import json
from typing import Any

from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest, RemoveRequest

Object = dict[str, Any]
WorkRequest = BuildRequest | ReleaseRequest | RemoveRequest

# Labels
APP_LABEL = "shiponce/app"
WORK_LABEL = "shiponce/work"
RELEASE_STEP_LABEL = "shiponce/release-step"  # The Job and the pod of a release step have this.
# Annotations
RECORD_ANNOTATION = "shiponce/record"
UNMASKED_ANNOTATION = "shiponce/unmasked"
PROJECT_ANNOTATION = "shiponce/project"
DEPLOYMENT_ANNOTATION = "shiponce/deployment"
LABELS_ANNOTATION = "shiponce/labels"


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def work_metadata(request: WorkRequest, name: str) -> Object:
    about = {PROJECT_ANNOTATION: request.claim.project_id, DEPLOYMENT_ANNOTATION: request.deployment_id}
    return {
        "name": name,
        "labels": {APP_LABEL: app_name(request.claim.project_id), WORK_LABEL: name},
        "annotations": {**about, LABELS_ANNOTATION: json.dumps(dict(request.labels), sort_keys=True)},
    }


def owner_reference(found: Object) -> Object:
    """Returns the reference with which Kubernetes deletes another object together with this one."""
    name, uid = found["metadata"]["name"], found["metadata"]["uid"]
    return {"apiVersion": found["apiVersion"], "kind": found["kind"], "name": name, "uid": uid}


def pod_template(request: WorkRequest, name: str, kubernetes_settings: KubernetesSettings, pod: Object) -> Object:
    confined = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "runtimeClassName": kubernetes_settings.kubernetes_runtime_class or None,
        "imagePullSecrets": [{"name": kubernetes_settings.kubernetes_pull_secret}]
        if kubernetes_settings.kubernetes_pull_secret
        else None,
    }
    return {"metadata": {**work_metadata(request, name), "name": None}, "spec": confined | pod}
