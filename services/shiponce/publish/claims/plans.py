"""What a request does to an app as it stands. Pure: the claim statement applies a plan only if that still holds."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import grpc

from shiponce.publish.lifecycle import VERBS, Operation, State, can_be_interrupted
from shiponce.publish.store.database import Row
from shiponce.rpc.errors import Refusal
from shiponce.v1.errors_pb2 import PublishInProgress, SlugTaken


@dataclass(frozen=True)
class Request:
    project_id: str
    operation: Operation = Operation.PUBLISH
    slug: str = ""  # empty keeps the app's
    source_digest: str | None = None
    source_reference: str | None = None
    target: str = ""  # of a rollback
    labels: Mapping[str, str] = field(default_factory=dict)
    request_id: str = ""
    requested_by: str = ""
    queue: bool = False
    replace: bool = False

    @cached_property
    def inputs(self) -> bytes:
        parts = [self.operation, self.source_digest, self.source_reference, self.target, sorted(self.labels.items())]
        return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]

    @property
    def fingerprint(self) -> bytes:
        return self.inputs + self.slug.encode()


class ActiveDeployment(NamedTuple):
    """A deployment that runs or waits."""

    id: str
    state: str
    slug: str
    inputs: bytes
    variables_digest: bytes | None
    keeps_slug: bool = False


class AppState(NamedTuple):
    fence: int = 0
    last_sequence: int = 0
    slug: str | None = None
    url: str | None = None
    live_deployment_id: str | None = None
    variables_digest: bytes | None = None
    expired: bool = False
    running: ActiveDeployment | None = None
    waiting: ActiveDeployment | None = None

    @classmethod
    def of(cls, row: Row) -> Self:
        """From a row of reads.APP_STATE."""
        running, waiting = (ActiveDeployment._make(row[start : start + 6]) if row[start] else None for start in (8, 14))
        return cls._make((*row[1:8], running, waiting))


class Ending(NamedTuple):
    id: str
    state: str = State.CANCELLED
    failure_kind: str | None = None
    failure_message: str | None = None
    stop_fence: int | None = None  # set if the orchestrator may be working on it


class Plan(NamedTuple):
    """The claim as it is to be. A fence that rises makes this replica the owner."""

    fence: int
    running: str | None
    waiting: str | None = None
    endings: tuple[Ending, ...] = ()
    # The deployment that the caller is given, and that the endings point to.
    given: str | None = None
    # True if it may apply while the owner is alive.
    despite_owner: bool = False


def plan_request(app: AppState, request: Request, new_id: str) -> Plan:
    running, waiting = app.running, app.waiting
    if running is None:
        return Plan(app.fence + 1, new_id, given=new_id)
    displaced = (Ending(waiting.id),) if waiting else ()

    if app.expired and can_be_interrupted(running.state):
        message = "The replica that ran this deployment went silent, and a newer one took its place. Follow that one."
        abandoned = Ending(running.id, State.FAILED, "ABANDONED", message, app.fence)
        return Plan(app.fence + 1, new_id, None, (abandoned, *displaced), new_id)
    if app.expired and request.operation == Operation.PUBLISH:
        # It may be live already, so it is finished first. Other operations depend on what is live, and never wait.
        return Plan(app.fence + 1, running.id, new_id, displaced, new_id)
    if not request.queue:
        raise in_progress(running.id, has_same_inputs(running, request, app), request.operation)

    last = waiting or running
    given, displaced = (last.id, ()) if has_same_inputs(last, request, app) else (new_id, displaced)
    if given == running.id:
        return Plan(app.fence, running.id, given=given)
    if request.replace and can_be_interrupted(running.state):
        return Plan(app.fence + 1, given, None, (Ending(running.id, stop_fence=app.fence), *displaced), given, True)
    return Plan(app.fence, running.id, given, displaced, given, True)


def plan_cancel(app: AppState, deployment_id: str) -> Plan | None:
    """None if the deployment can no longer be cancelled."""
    running, waiting = app.running, app.waiting
    if running and waiting and waiting.id == deployment_id:
        return Plan(app.fence, running.id, endings=(Ending(deployment_id),), despite_owner=True)
    if running and running.id == deployment_id and can_be_interrupted(running.state):
        endings = (Ending(deployment_id, stop_fence=app.fence),)
        return Plan(app.fence + bool(waiting), waiting.id if waiting else None, endings=endings, despite_owner=True)
    return None


def has_same_inputs(other: ActiveDeployment, request: Request, app: AppState) -> bool:
    same_variables = request.operation != Operation.PUBLISH or other.variables_digest == app.variables_digest
    slug = "" if other.state == State.QUEUED and other.keeps_slug else other.slug  # Not known until its wait ends.
    return other.inputs == request.inputs and request.slug in ("", slug) and same_variables


def in_progress(deployment_id: str, same_inputs: bool, operation: Operation) -> Refusal:
    message = f"This app is already being published. Nothing failed: watch deployment {deployment_id} and wait for it."
    if not same_inputs:
        message += f" It does not have your changes, so {VERBS[operation]} again once it has ended."
    detail = PublishInProgress(deployment_id=deployment_id, same_inputs=same_inputs)
    return Refusal(grpc.StatusCode.ABORTED, message, detail)


def slug_taken(slug: str) -> Refusal:
    message = f'Another project has the slug "{slug}". Choose a different one.'
    return Refusal(grpc.StatusCode.ALREADY_EXISTS, message, SlugTaken(slug=slug))
