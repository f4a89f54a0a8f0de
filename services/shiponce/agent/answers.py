"""The structured answer that every tool returns."""

from typing import Literal

from pydantic import BaseModel

from shiponce.agent.excerpts import Excerpt, shorten
from shiponce.client import (
    AlreadyPublishing,
    Deployment,
    Domain,
    NextAction,
    Preview,
    ShiponceError,
    failure_name,
    next_action,
    operation_name,
    state_name,
)
from shiponce.client.enums import certificate_state_name, domain_state_name
from shiponce.v1 import deployment_pb2 as pb

Status = Literal[
    "started",
    "already_publishing",
    "already_live",
    "in_progress",
    "succeeded",
    "preview_ready",
    "superseded",
    "failed",
    "cancelled",
    "not_published",
    "not_collected",
    "ok",
    "error",
]

MAX_MESSAGE_CHARACTERS = 1_000
_TERMINAL_STATUSES: dict[int, Status] = {
    pb.DEPLOYMENT_STATE_SUCCEEDED: "succeeded",
    pb.DEPLOYMENT_STATE_FAILED: "failed",
    pb.DEPLOYMENT_STATE_CANCELLED: "cancelled",
}


class HistoryEntry(BaseModel):
    """One deployment in the app's history."""

    deployment_id: str
    operation: str
    state: str
    live: bool
    can_roll_back_to: bool


class PreviewEntry(BaseModel):
    """One preview that is being served."""

    preview_id: str
    preview_url: str
    expire_time: str
    promoted: bool
    published_since: bool


class DomainEntry(BaseModel):
    """One custom domain."""

    host: str
    state: str
    certificate: str
    url: str | None
    needed_records: list[str]
    note: str | None


class DataEntry(BaseModel):
    """The app's data folder, or an export of it."""

    size_bytes: int
    file: str | None = None


class Answer(BaseModel):
    """A tool's result. Fields that do not apply are left out."""

    status: Status
    next_action: NextAction
    deployment_id: str | None = None
    operation: str | None = None
    stage: str | None = None
    # False if the deployment does not include the agent's last change.
    same_inputs: bool | None = None
    live_deployment_id: str | None = None
    url: str | None = None  # This is never the address of a preview.
    preview_url: str | None = None
    failure_kind: str | None = None
    message: str | None = None
    warnings: list[str] | None = None
    history: list[HistoryEntry] | None = None
    variables: list[str] | None = None
    previews: list[PreviewEntry] | None = None
    domains: list[DomainEntry] | None = None
    data: DataEntry | None = None
    untrusted_output: Excerpt | None = None


def describe_deployment(deployment: Deployment) -> Answer:
    answer = Answer(
        status=_TERMINAL_STATUSES.get(deployment.state, "in_progress"),
        next_action=next_action(deployment),
        deployment_id=deployment.id,
        operation=operation_name(deployment.operation),
        url=None if deployment.operation == pb.OPERATION_PREVIEW else deployment.url or None,
    )
    if answer.status == "in_progress":
        answer.stage = "waiting_for_slot" if deployment.waiting_for_slot else state_name(deployment.state)
    if answer.status == "failed":
        answer.failure_kind = failure_name(deployment.failure.kind)
    return answer


def describe_already_publishing(result: AlreadyPublishing) -> Answer:
    return Answer(
        status="already_publishing",
        next_action=next_action(result),
        deployment_id=result.deployment_id,
        same_inputs=result.same_inputs,
    )


def history_entry(deployment: Deployment, live_id: str) -> HistoryEntry:
    return HistoryEntry(
        deployment_id=deployment.id,
        operation=operation_name(deployment.operation),
        state=state_name(deployment.state),
        live=deployment.id == live_id,
        can_roll_back_to=deployment.retained and deployment.id != live_id,
    )


def preview_entry(preview: Preview) -> PreviewEntry:
    return PreviewEntry(
        preview_id=preview.deployment.id,
        preview_url=preview.deployment.url,
        expire_time=preview.expire_time.ToJsonString(),
        promoted=preview.promoted,
        published_since=preview.published_since,
    )


def domain_entry(domain: Domain) -> DomainEntry:
    return DomainEntry(
        host=domain.host,
        state=domain_state_name(domain.state),
        certificate=certificate_state_name(domain.certificate.state),
        url=domain.url or None,
        needed_records=[f"{each.name} {each.type} {each.value}" for each in domain.needed_records],
        note=shorten(f"{domain.dns_problem} {domain.certificate.detail}".strip()) or None,
    )


def describe_error(error: ShiponceError) -> Answer:
    return Answer(status="error", next_action=next_action(error), message=shorten(str(error), MAX_MESSAGE_CHARACTERS))
