"""Decides who wins an app's claim: whether a request starts, joins, waits, replaces another or is refused.

This module does no I/O. It makes a plan from a request and the app's state as it was read. The claim statement
(store/sql/claim.sql) then applies the plan, but only if the app is still in that state.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import grpc

from shiponce.publish.lifecycle import BUILDING_OPERATIONS, VERBS, Operation, State, can_be_interrupted
from shiponce.publish.store.database import Row
from shiponce.rpc.errors import Refusal
from shiponce.v1.errors_pb2 import PublishInProgress, SlugTaken

# How a refusal says what the winner is doing.
_ACTIVITIES: dict[str, str] = {Operation.PUBLISH: "published", Operation.PREVIEW: "previewed"}


@dataclass(frozen=True)
class Request:
    """What a caller asks for: one of the operations, on one app."""

    project_id: str
    operation: Operation = Operation.PUBLISH
    slug: str = ""  # If it is empty, the app keeps the slug that it has.
    source_digest: str | None = None
    source_reference: str | None = None
    rollback_target: str = ""  # A deployment's id. If it is empty, a rollback goes to the previous release.
    preview_id: str = ""  # The deployment of the preview to promote or remove.
    host: str = ""  # The custom domain to add or remove.
    may_claim_host: bool = False  # The caller has proved control of `host`, or needs no proof.
    labels: Mapping[str, str] = field(default_factory=dict)
    no_cache: bool = False
    purge: bool = False  # For a delete.
    current_variables: bool = False  # For a rollback. A promote always sets it.
    # defaults.py turns these two into `labels` and `slug` before a plan is made.
    keep_labels: bool = False
    default_slug: str = ""
    request_id: str = ""
    requested_by: str = ""
    reason: str = ""
    credential: str = ""
    token_generation: int | None = None  # See `Caller.token_generation`.
    key_tenant: str | None = None  # If the caller has a tenant's key, the app must belong to this tenant.
    # What to do if another deployment is running. `replace` comes with `queue`, since a release must be waited for.
    queue: bool = False
    replace: bool = False
    # True for a suspend or a forced rollback. It replaces a build or waits for a release, and an ordinary request
    # cannot replace or cancel it.
    force: bool = False

    @cached_property
    def inputs(self) -> bytes:
        """A digest that is equal for two requests that ask for the same thing, from the same archive.

        `has_same_inputs` compares the slug, the variables and `no_cache` separately, so they are left out.
        The digest is stored, and compared with digests that earlier versions have stored, so its form must not change.
        """
        return self.inputs_with(self.source_digest)

    def inputs_with(self, source_digest: str | None) -> bytes:
        """What `inputs` would be if the request named this archive."""
        labels = sorted(self.labels.items())
        target = self.rollback_target or self.preview_id or self.host
        parts = [self.operation, source_digest, self.source_reference, target, labels]
        parts += [option for option in ("purge", "current_variables") if getattr(self, option)]
        return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]

    @property
    def fingerprint(self) -> bytes:
        """Tells a repeat of a request from a different request that uses the same request id."""
        options = (b" no_cache" if self.no_cache else b"") + (b" force" if self.force else b"")  # No slug has a space.
        return self.inputs + self.slug.encode() + options

    @property
    def action(self) -> str:
        """Its name in the audit log."""
        if self.force and self.operation == Operation.ROLLBACK:
            return "force_rollback"
        return "purge" if self.purge else self.operation.lower()


class ActiveDeployment(NamedTuple):
    """A deployment that is running, or waiting to run."""

    id: str
    state: str
    slug: str
    inputs: bytes
    variables_digest: bytes | None
    keeps_slug: bool = False  # Its request named no slug.
    source_digest: str | None = None
    tree_digest: str | None = None
    no_cache: bool | None = None
    operation: str = Operation.PUBLISH
    forced: bool | None = None
    purge: bool | None = None

    @classmethod
    def from_row(cls, row: Row, prefix: str) -> Self | None:
        """Reads the columns of `reads.APP_STATE` whose names start with the prefix."""
        if row[f"{prefix}_id"] is None:
            return None
        return cls._make([row[f"{prefix}_{name}"] for name in cls._fields])


class AppState(NamedTuple):
    """An app as it was read. The defaults describe one that has never been published."""

    fence: int = 0
    last_sequence: int = 0  # Of the app's own log, which has one event for each change of a deployment's state.
    slug: str | None = None
    url: str | None = None
    live_deployment_id: str | None = None
    variables_digest: bytes | None = None
    expired: bool = False  # The claim has an owner, and has had no heartbeat for the whole expiry time.
    running: ActiveDeployment | None = None
    waiting: ActiveDeployment | None = None
    labels_to_keep: str | None = None  # A JSON object. It is read only for a request that keeps labels.
    source_tree_digest: str | None = None  # That of the source which the request names.
    tenant: str | None = None
    is_known: bool = False  # The project has a row, as it does even after a delete.

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """Reads a row of `reads.APP_STATE`."""
        return cls(
            fence=row["fence"],
            last_sequence=row["last_sequence"],
            slug=row["slug"],
            url=row["url"],
            live_deployment_id=row["live_deployment_id"],
            variables_digest=row["variables_digest"],
            expired=row["expired"],
            running=ActiveDeployment.from_row(row, "running"),
            waiting=ActiveDeployment.from_row(row, "waiting"),
            labels_to_keep=row["labels_to_keep"],
            source_tree_digest=row["source_tree_digest"],
            tenant=row["tenant"],
            is_known=row["is_known"],
        )

    @property
    def current_slug(self) -> str | None:
        """The app's slug or, if a delete has just cleared it, that of the publish that now holds the claim."""
        return self.slug or (self.running.slug if self.running else None)

    @property
    def running_id(self) -> str | None:
        return self.running.id if self.running else None

    @property
    def waiting_id(self) -> str | None:
        return self.waiting.id if self.waiting else None


class Ending(NamedTuple):
    """How a plan ends a deployment."""

    id: str
    state: str = State.CANCELLED
    failure_kind: str | None = None
    failure_message: str | None = None
    # If the orchestrator may be working on the deployment, it is told to stop, under this fence.
    stop_fence: int | None = None


class Plan(NamedTuple):
    """The app's claim as it is to be. If the fence rises, the replica that applies the plan becomes the owner."""

    fence: int
    running_id: str | None
    waiting_id: str | None = None
    endings: tuple[Ending, ...] = ()
    # The deployment that the caller is given. The deployments that end name it as their replacement.
    returned_id: str | None = None
    # Whether the plan may apply while another deployment holds the claim. If not, the claim must be free or expired.
    despite_owner: bool = False

    @classmethod
    def start(cls, app: AppState, new_id: str) -> Self:
        """Nothing is running, so the new deployment takes the claim."""
        return cls(fence=app.fence + 1, running_id=new_id, returned_id=new_id)

    @classmethod
    def abandon_expired(cls, app: AppState, running: ActiveDeployment, new_id: str) -> Self:
        """The running deployment fails, and the new one takes its expired claim."""
        message = "The replica that ran this deployment went silent, and a newer one took its place. Follow that one."
        abandoned = Ending(running.id, State.FAILED, "ABANDONED", message, stop_fence=app.fence)
        endings = (abandoned, *_cancel_waiting(app))
        return cls(fence=app.fence + 1, running_id=new_id, endings=endings, returned_id=new_id)

    @classmethod
    def finish_expired_first(cls, app: AppState, new_id: str) -> Self:
        """This replica takes over the running deployment's expired claim, and the new deployment waits behind it."""
        return cls(
            fence=app.fence + 1,
            running_id=app.running_id,
            waiting_id=new_id,
            endings=_cancel_waiting(app),
            returned_id=new_id,
        )

    @classmethod
    def join(cls, app: AppState, deployment: ActiveDeployment) -> Self:
        """Nothing changes. The caller is given a deployment that already has its inputs."""
        return cls(
            fence=app.fence,
            running_id=app.running_id,
            waiting_id=app.waiting_id,
            returned_id=deployment.id,
            despite_owner=True,
        )

    @classmethod
    def queue(cls, app: AppState, new_id: str) -> Self:
        """The new deployment waits. Only one may wait, so it replaces any that is waiting now."""
        return cls(
            fence=app.fence,
            running_id=app.running_id,
            waiting_id=new_id,
            endings=_cancel_waiting(app),
            returned_id=new_id,
            despite_owner=True,
        )

    @classmethod
    def replace(cls, app: AppState, running: ActiveDeployment, successor_id: str) -> Self:
        """The running deployment is cancelled. Its successor, which is new or was waiting, takes the claim."""
        endings: tuple[Ending, ...] = (Ending(running.id, stop_fence=app.fence),)
        if successor_id != app.waiting_id:
            endings += _cancel_waiting(app)
        return cls(
            fence=app.fence + 1, running_id=successor_id, endings=endings, returned_id=successor_id, despite_owner=True
        )

    @classmethod
    def cancel_waiting(cls, app: AppState) -> Self:
        return cls(fence=app.fence, running_id=app.running_id, endings=_cancel_waiting(app), despite_owner=True)

    @classmethod
    def cancel_running(cls, app: AppState, running: ActiveDeployment) -> Self:
        """The claim passes to the waiting deployment, or is freed if there is none."""
        return cls(
            fence=app.fence + 1 if app.waiting else app.fence,
            running_id=app.waiting_id,
            endings=(Ending(running.id, stop_fence=app.fence),),
            despite_owner=True,
        )


def _cancel_waiting(app: AppState) -> tuple[Ending, ...]:
    return (Ending(app.waiting.id),) if app.waiting else ()


def plan_request(app: AppState, request: Request, new_id: str) -> Plan:
    """`new_id` is the id for a new deployment, if the plan starts one. Raises a Refusal if the caller loses."""
    running = app.running
    if running is None:
        return Plan.start(app, new_id)
    if request.force:
        return _plan_forced(app, running, request, new_id)
    if protected := _protected(app, running):
        raise in_progress(protected, has_same_inputs(protected, request, app), request.operation)
    if request.operation in (Operation.PREVIEW, Operation.REMOVE_PREVIEW):
        return _plan_preview(app, running, request, new_id)
    return _plan_ordinary(app, running, request, new_id)


def _plan_ordinary(app: AppState, running: ActiveDeployment, request: Request, new_id: str) -> Plan:
    if app.expired and can_be_interrupted(running.state):
        return Plan.abandon_expired(app, running, new_id)
    if app.expired and request.operation in BUILDING_OPERATIONS:
        # The running deployment is being released and may be live already, so it must be finished first.
        # Only a build can wait for that. What the other operations do depends on what is live when they start.
        return Plan.finish_expired_first(app, new_id)

    if not request.queue:
        raise in_progress(running, has_same_inputs(running, request, app), request.operation)

    # A caller may join only the deployment that will go live last. Any earlier one will be replaced by that one.
    # A preview never goes live, so one that waits does not keep a caller from joining the running deployment.
    newest = app.waiting or running
    if (newest is running or newest.operation == Operation.PREVIEW) and has_same_inputs(running, request, app):
        return Plan.join(app, running)
    can_join = has_same_inputs(newest, request, app)
    if request.replace and can_be_interrupted(running.state):
        return Plan.replace(app, running, successor_id=newest.id if can_join else new_id)
    return Plan.join(app, newest) if can_join else Plan.queue(app, new_id)


def _plan_preview(app: AppState, running: ActiveDeployment, request: Request, new_id: str) -> Plan:
    """A preview, or its removal, ends nothing but another preview. A change of the live app must not give way to it."""
    if app.waiting and app.waiting.operation != Operation.PREVIEW:
        same_inputs = has_same_inputs(running, request, app)
        if same_inputs and request.queue:
            return Plan.join(app, running)
        raise in_progress(running, same_inputs, request.operation)
    if running.operation != Operation.PREVIEW:
        # The preview may only wait, so it is planned as if it had not asked to replace, and as if the claim had not
        # expired. If it has, a replica resumes that deployment first.
        app, request = app._replace(expired=False), replace(request, replace=False)
    return _plan_ordinary(app, running, request, new_id)


def _protected(app: AppState, running: ActiveDeployment) -> ActiveDeployment | None:
    """The deployment, if there is one, that an ordinary request may neither displace nor wait behind."""
    for deployment in (app.waiting, running):
        if deployment and deployment.forced and can_be_interrupted(deployment.state):
            return deployment
    # Nothing may queue behind a purge, because a purge erases every other deployment of its app.
    return running if running.purge else None


def _plan_forced(app: AppState, running: ActiveDeployment, request: Request, new_id: str) -> Plan:
    """A suspend or a forced rollback ends any building or queued deployment, and waits only for a release."""
    newest = app.waiting or running
    if newest.forced and has_same_inputs(newest, request, app):
        return Plan.join(app, newest)
    if obstacle := _obstacle_to_force(app, running, request):
        raise in_progress(obstacle, same_inputs=False, operation=request.operation)
    if can_be_interrupted(running.state):
        return Plan.replace(app, running, successor_id=new_id)
    return Plan.finish_expired_first(app, new_id) if app.expired else Plan.queue(app, new_id)


def _obstacle_to_force(app: AppState, running: ActiveDeployment, request: Request) -> ActiveDeployment | None:
    if request.operation == Operation.SUSPEND:  # A takedown cannot wait, so it displaces even a forced rollback.
        return running if running.purge else None
    if running.operation == Operation.DELETE:  # It leaves no release to roll back to.
        return running
    return _protected(app, running)


def plan_cancel(app: AppState, deployment_id: str) -> Plan | None:
    """Returns None if the deployment is forced, or can no longer be cancelled."""
    if any(each and each.id == deployment_id and each.forced for each in (app.running, app.waiting)):
        return None
    if deployment_id == app.waiting_id:
        return Plan.cancel_waiting(app)
    if app.running and deployment_id == app.running.id and can_be_interrupted(app.running.state):
        return Plan.cancel_running(app, app.running)
    return None


def has_same_inputs(other: ActiveDeployment, request: Request, app: AppState) -> bool:
    """Whether the other deployment will do everything that the request asks for."""
    # A build without the cache also serves a caller who would accept the cache, but not the other way round.
    if request.no_cache and not other.no_cache:
        return False
    # A build uses the app's variables as they are now. A rollback or rename uses those of the release it restores.
    uses_current_variables = request.operation in BUILDING_OPERATIONS or request.current_variables
    same_variables = not uses_current_variables or other.variables_digest == app.variables_digest
    # A queued deployment that named no slug takes the app's when its wait ends, so its slug is not known yet.
    slug_is_known = not (other.state == State.QUEUED and other.keeps_slug)
    same_slug = not request.slug or (slug_is_known and request.slug == other.slug)
    # If the other's archive unpacks to the same files, the request could as well have named that one.
    same_files = other.tree_digest is not None and other.tree_digest == app.source_tree_digest
    inputs = request.inputs_with(other.source_digest) if same_files else request.inputs
    return other.inputs == inputs and same_slug and same_variables


def in_progress(winner: ActiveDeployment, same_inputs: bool, operation: Operation) -> Refusal:
    activity = _ACTIVITIES.get(winner.operation, "changed")
    message = f"This app is already being {activity}. Nothing failed: watch deployment {winner.id} and wait for it."
    if not same_inputs:
        message += f" It does not have your changes, so {VERBS[operation]} again once it has ended."
    detail = PublishInProgress(deployment_id=winner.id, same_inputs=same_inputs)
    return Refusal(grpc.StatusCode.ABORTED, message, detail)


def slug_taken(slug: str) -> Refusal:
    message = f'Another project has the slug "{slug}". Choose a different one.'
    return Refusal(grpc.StatusCode.ALREADY_EXISTS, message, SlugTaken(slug=slug))
