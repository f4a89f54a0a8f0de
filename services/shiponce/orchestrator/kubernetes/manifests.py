"""What a build's objects and an app's objects have in common: labels, annotations and the rules for pods."""

import base64
import json
from typing import Any

from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest

Object = dict[str, Any]

# Labels
APP_LABEL = "shiponce/app"
WORK_LABEL = "shiponce/work"
# Annotations
RECORD_ANNOTATION = "shiponce/record"
UNMASKED_ANNOTATION = "shiponce/unmasked"


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def work_metadata(request: BuildRequest | ReleaseRequest, name: str) -> Object:
    about = {"shiponce/project": request.claim.project_id, "shiponce/deployment": request.deployment_id}
    return {
        "name": name,
        "labels": {APP_LABEL: app_name(request.claim.project_id), WORK_LABEL: name},
        "annotations": {**about, "shiponce/labels": json.dumps(dict(request.labels), sort_keys=True)},
    }


def pod_template(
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
    return {"metadata": {**work_metadata(request, name), "name": None}, "spec": confined | pod}
