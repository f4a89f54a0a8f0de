"""The JSON of the console's routes. Text from a build or a caller leaves here without control sequences."""

from typing import Any
from urllib.parse import urlsplit

from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.client import (
    App,
    Deployment,
    DeploymentEvent,
    Result,
    failure_name,
    operation_name,
    safe_text,
    state_name,
)
from shiponce.v1 import deployment_pb2 as pb

Json = dict[str, Any]


def app(app: App) -> Json:
    return {
        "projectId": app.project_id,
        "slug": app.slug,
        "url": _web_url(app.url),
        "liveDeploymentId": app.live_deployment_id,
        "runningDeploymentId": app.running_deployment_id,
        "waitingDeploymentId": app.waiting_deployment_id,
        "lastSequence": app.last_sequence,
    }


def deployment(deployment: Deployment) -> Json:
    kind = deployment.source.WhichOneof("kind")
    sources = {
        "archive_digest": {"archiveDigest": deployment.source.archive_digest},
        "reference": {"reference": deployment.source.reference},
    }
    return _state(deployment) | {
        "id": deployment.id,
        "projectId": deployment.project_id,
        "slug": deployment.slug,
        "operation": operation_name(deployment.operation),
        "source": sources.get(kind or ""),
        "labels": dict(deployment.labels),
        "requestedBy": safe_text(deployment.requested_by),
        "createTime": _milliseconds(deployment.create_time),
        "endTime": _milliseconds(deployment.end_time),
        "lastSequence": deployment.last_sequence,
        "restoredDeploymentId": deployment.restored_deployment_id,
        "retained": deployment.retained,
        "logExpired": deployment.log_expired,
    }


def event(event: DeploymentEvent) -> Json:
    shape: Json = {"sequence": event.sequence, "time": _milliseconds(event.time)}
    if event.HasField("log_line"):
        shape["line"] = safe_text(event.log_line.text)
    elif event.HasField("state_change"):
        shape["stateChange"] = _state(event.state_change)
    return shape


def result(result: Result) -> Json:
    return {"started": result.started, "deploymentId": result.deployment_id, "sameInputs": result.same_inputs}


def _state(now: Deployment | pb.StateChange) -> Json:
    message = "\n".join(map(safe_text, now.failure.message.splitlines()))
    failure = {"kind": failure_name(now.failure.kind), "message": message}
    return {
        "state": state_name(now.state),
        "url": _web_url(now.url),
        "failure": failure if now.HasField("failure") else None,
        "replacedBy": now.replaced_by,
    }


def _milliseconds(time: Timestamp) -> int | None:
    return time.seconds * 1000 + time.nanos // 1_000_000 or None


def _web_url(url: str) -> str:
    """A back end may report any text as a URL, and pages make links of these."""
    try:
        return safe_text(url) if urlsplit(url).scheme in ("http", "https") else ""
    except ValueError:
        return ""
