"""The structured answer that every tool returns."""

from typing import Literal

from pydantic import BaseModel

from shiponce.agent.excerpts import Excerpt, shorten
from shiponce.client import Deployment, NextAction, ShiponceError, failure_name, next_action, operation_name, state_name
from shiponce.v1 import deployment_pb2 as pb

Status = Literal[
    "started",
    "already_publishing",
    "already_live",
    "in_progress",
    "succeeded",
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
    url: str | None = None
    failure_kind: str | None = None
    message: str | None = None
    warnings: list[str] | None = None
    history: list[HistoryEntry] | None = None
    variables: list[str] | None = None
    untrusted_output: Excerpt | None = None


def describe_deployment(deployment: Deployment) -> Answer:
    answer = Answer(
        status=_TERMINAL_STATUSES.get(deployment.state, "in_progress"),
        next_action=next_action(deployment),
        deployment_id=deployment.id,
        operation=operation_name(deployment.operation),
        url=deployment.url or None,
    )
    if answer.status == "in_progress":
        answer.stage = "waiting_for_slot" if deployment.waiting_for_slot else state_name(deployment.state)
    if answer.status == "failed":
        answer.failure_kind = failure_name(deployment.failure.kind)
    return answer


def history_entry(deployment: Deployment, live_id: str) -> HistoryEntry:
    return HistoryEntry(
        deployment_id=deployment.id,
        operation=operation_name(deployment.operation),
        state=state_name(deployment.state),
        live=deployment.id == live_id,
        can_roll_back_to=deployment.retained and deployment.id != live_id,
    )


def describe_error(error: ShiponceError) -> Answer:
    return Answer(status="error", next_action=next_action(error), message=shorten(str(error), MAX_MESSAGE_CHARACTERS))
