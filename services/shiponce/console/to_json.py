"""Converts the SDK's messages to the JSON that the routes return. Control sequences are removed from untrusted text."""

from typing import Any
from urllib.parse import urlsplit

from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.client import (
    App,
    Deployment,
    DeploymentEvent,
    Result,
    Started,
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
        "url": "" if app.offline else _web_url(app.url),  # Pages show an app that has a URL as live.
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
    return _state_fields(deployment) | {
        "id": deployment.id,
        "projectId": deployment.project_id,
        "slug": deployment.slug,
        "operation": operation_name(deployment.operation),
        "source": sources.get(kind or ""),
        "treeDigest": deployment.tree_digest,
        "labels": dict(deployment.labels),
        "noCache": deployment.no_cache,
        "requestedBy": safe_text(deployment.requested_by),
        "createTime": _milliseconds(deployment.create_time),
        "endTime": _milliseconds(deployment.end_time),
        "lastSequence": deployment.last_sequence,
        "restoredDeploymentId": deployment.restored_deployment_id,
        "retained": deployment.retained,
        "logExpired": deployment.log_expired,
    }


def event(event: DeploymentEvent) -> Json:
    fields: Json = {"sequence": event.sequence, "time": _milliseconds(event.time)}
    if event.HasField("log_line"):
        fields["line"] = safe_text(event.log_line.text)
    elif event.HasField("state_change"):
        fields["stateChange"] = _state_fields(event.state_change)
    return fields


def result(result: Result) -> Json:
    fields: Json = {"started": result.started, "deploymentId": result.deployment_id, "sameInputs": result.same_inputs}
    if isinstance(result, Started) and result.changed_variables:
        fields["changedVariables"] = result.changed_variables
    return fields


def _state_fields(current: Deployment | pb.StateChange) -> Json:
    message = "\n".join(map(safe_text, current.failure.message.splitlines()))
    failure: Json = {"kind": failure_name(current.failure.kind), "message": message}
    if current.failure.release_lost:
        failure["releaseLost"] = True
    if current.failure.release_step_cut_off:
        failure["releaseStepCutOff"] = True
    return {
        "state": state_name(current.state),
        "url": _web_url(current.url),
        "failure": failure if current.HasField("failure") else None,
        "replacedBy": current.replaced_by,
    }


def _milliseconds(time: Timestamp) -> int | None:
    """Returns milliseconds since 1970, or None if the time is not set."""
    return time.seconds * 1000 + time.nanos // 1_000_000 or None


def _web_url(url: str) -> str:
    """Returns "" unless the URL is http or https. A back end may report any text, and pages turn it into a link."""
    try:
        return safe_text(url) if urlsplit(url).scheme in ("http", "https") else ""
    except ValueError:
        return ""
