"""Starts, joins or cancels a deployment.

Each takes the same three steps: read the app, make a plan (plans.py), and apply it with the claim statement. If
another caller has changed the app in between, the statement changes nothing, and the steps are taken again.
A plain join changes nothing, so it skips the third step. If its deployment has just been replaced, the caller
follows `replaced_by`.
"""

import asyncio
import random
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import grpc
from asyncpg import UniqueViolationError

from shiponce.publish import ids, metrics, snapshots
from shiponce.publish.claims import defaults, plans, restrictions
from shiponce.publish.claims.attempts import AuditNote, describe_new_deployment, to_attempt
from shiponce.publish.claims.claim_sender import ClaimSender
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.claims.plans import AppState, Plan, Request
from shiponce.publish.deploy.runner import DeploymentToRun
from shiponce.publish.lifecycle import VERBS, State
from shiponce.publish.messages import to_deployment
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import claims, reads, uploads
from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.connections import DatabaseUnavailable, RowLocked
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.locked_rows import LOCKED_SECONDS
from shiponce.publish.store.reads import AppLookup
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.publish.store.variables import VariableStore
from shiponce.rpc.errors import Refusal, failed_precondition, invalid, not_found
from shiponce.v1 import deployment_pb2 as wire
from shiponce.v1.deployment_pb2 import Deployment

MAX_TRIES = 100
MAX_LOST_REPLIES = 2
# The advice for a caller who is too late to cancel. A rollback undoes each of the other operations.
_WAYS_TO_UNDO: dict[int, str] = {
    wire.OPERATION_DELETE: "publish the app",
    wire.OPERATION_RENAME: "rename it back",
    wire.OPERATION_SUSPEND: "resume the app",
    wire.OPERATION_RESUME: "suspend the app",
    wire.OPERATION_PREVIEW: "remove the preview",
    wire.OPERATION_REMOVE_PREVIEW: "make a new preview",
    wire.OPERATION_ADD_DOMAIN: "remove the domain",
    wire.OPERATION_REMOVE_DOMAIN: "add the domain",
    wire.OPERATION_IMPORT_DATA: "import an earlier export",
}


class Admitted(NamedTuple):
    """The deployment that a caller is given."""

    deployment: Deployment
    joined: bool = False  # Another caller started it, with the same inputs.


class Admission:
    """Decides whether a request starts, joins or waits for a deployment, and applies that decision."""

    def __init__(
        self, settings: PublishSettings, database: Database, ownership: Ownership, variables: VariableStore
    ) -> None:
        self._database = database
        self._ownership = ownership
        self._variables = variables
        self._reserved_slugs = {slug.lower() for slug in settings.reserved_slugs}
        self.app_reads: Batcher[AppLookup] = Batcher(database, reads.APP_STATE)
        self.claim_attempts: Batcher[claims.Attempt] = Batcher(
            database, claims.CLAIM, on_unseen_result=ownership.recheck_soon
        )
        self._sender = ClaimSender(self.claim_attempts)

    async def admit(self, request: Request) -> Admitted:
        """Raises a Refusal if the caller loses to a running deployment, or its request cannot be met."""
        new_id = ids.new_id("dep")
        slug = request.slug or request.default_slug
        lookup = AppLookup(request.project_id, request.request_id, slug, request.source_digest, request.keep_labels)
        retries = _Retries()
        lost_replies = 0
        while True:
            row = await self._read_app(lookup)
            # A claim whose reply was lost may have committed, even after the read above began. Its caller must be given
            # that deployment, and not be refused because of it.
            if lost_replies and (own_deployment := await snapshots.find_deployment(self._database, new_id)):
                self._ownership.recheck_soon()
                return Admitted(own_deployment)
            restrictions.check_tenant(request, row)
            if row["request_deployment_id"]:
                return await self._answer_repeat(request, row)
            try:
                if admitted := await self._try_to_admit(request, row, new_id):
                    return admitted
            except UniqueViolationError:
                pass  # Another project took the slug, or a repeat of this request came first. The next read says which.
            except RowLocked:
                raise  # The statement changed nothing, and has already been retried for LOCKED_SECONDS.
            except DatabaseUnavailable:
                lost_replies += 1
                if lost_replies > MAX_LOST_REPLIES:
                    raise
            await retries.wait(AppState.from_row(row))

    async def cancel(self, deployment_id: str, credential: str) -> Deployment:
        """Returns the cancelled deployment. Raises a Refusal if it is being released, or has ended in another way."""
        project_id = (await snapshots.get_deployment(self._database, deployment_id)).project_id
        retries = _Retries()
        while True:
            app = AppState.from_row(await self._read_app(AppLookup(project_id)))
            plan = plans.plan_cancel(app, deployment_id)
            if plan is None or await self._apply(project_id, app, plan, AuditNote("cancel", credential)):
                break
            await retries.wait(app)
        deployment = await snapshots.get_deployment(self._database, deployment_id)
        if deployment.state != wire.DEPLOYMENT_STATE_CANCELLED:
            raise failed_precondition(f"It is too late to cancel: {deployment_id} {_why_too_late(deployment)}")
        return deployment

    async def _read_app(self, lookup: AppLookup) -> Row:
        (row,) = await self.app_reads.submit(lookup)
        return row

    async def _answer_repeat(self, request: Request, row: Row) -> Admitted:
        """The request id is known, so the caller gets the answer that it was given the first time."""
        deployment = await snapshots.get_deployment(self._database, row["request_deployment_id"])
        if not defaults.is_repeat(request, row["request_fingerprint"], deployment.labels):
            raise invalid("request_id", "was used for a different request. Give each change an id of its own.")
        return Admitted(deployment, joined=row["request_joined"])

    async def _try_to_admit(self, request: Request, row: Row, new_id: str) -> Admitted | None:
        """Returns None if the app has changed since `row` was read."""
        restrictions.check(request, row)
        app = AppState.from_row(row)
        request = defaults.fill_in(request, app)
        if request.slug:
            self._check_slug(request, row["slug_owner"])
        plan = plans.plan_request(app, request, new_id)
        if plan.returned_id != new_id:
            return await self._join(request, app, plan)

        if request.source_digest and not row["source_is_fresh"]:
            await self._renew_source(request.source_digest, VERBS[request.operation])
        with self._room_for(request, app, plan):
            new_deployment = await describe_new_deployment(self._database, self._variables, request, app, plan)
            note = AuditNote(request.action, request.credential, request.reason)
            started = await self._apply(request.project_id, app, plan, note, new_deployment)
        return Admitted(to_deployment(started)) if started else None

    def _room_for(self, request: Request, app: AppState, plan: Plan) -> AbstractContextManager[None]:
        """Only a plan that raises the fence gives this replica a deployment to run."""
        return self._ownership.room_for(request.project_id) if plan.fence != app.fence else nullcontext()

    def _check_slug(self, request: Request, slug_owner: str | None) -> None:
        # A project may keep a reserved slug that it has already, as after RegisterApp.
        if slug_owner is None and request.slug in self._reserved_slugs:
            raise invalid("slug", f'"{request.slug}" is reserved by the platform. Choose a different one.')
        if slug_owner not in (None, request.project_id):
            raise plans.slug_taken(request.slug)

    async def _renew_source(self, digest: str, verb: str) -> None:
        """Keeps retention from removing an old source before the claim commits."""
        if not await self._database.run(uploads.RENEW, digest=digest):
            raise not_found(f"The source {digest} is not stored, or no longer. Upload it, then {verb} again.")

    async def _join(self, request: Request, app: AppState, plan: Plan) -> Admitted | None:
        assert plan.returned_id
        # A join changes the claim only if the caller also replaces the running deployment with the waiting one.
        with self._room_for(request, app, plan):
            note = AuditNote("cancel", request.credential)
            if plan.endings and not await self._apply(request.project_id, app, plan, note):
                return None
        if request.request_id:
            await self._database.run(
                claims.REMEMBER_JOIN,
                project_id=request.project_id,
                request_id=request.request_id,
                fingerprint=request.fingerprint,
                deployment_id=plan.returned_id,
            )
        return Admitted(await snapshots.get_deployment(self._database, plan.returned_id), joined=True)

    async def _apply(
        self, project_id: str, app: AppState, plan: Plan, note: AuditNote, new_deployment: dict[str, Any] | None = None
    ) -> Row | None:
        """Runs the claim statement, and starts or stops work to match. Returns None if the attempt lost."""
        if new_deployment and new_deployment["state"] == State.RELEASING:
            self._ownership.expect_new_release(Claim(project_id, new_deployment["id"], plan.fence))
        rows = await self._sender.send(to_attempt(project_id, app, plan, note, new_deployment), app.tenant)
        if not rows:
            return None
        (row,) = rows

        if app.expired and not plan.despite_owner:
            metrics.TAKEOVERS.labels("expired").inc()
        for ending in plan.endings:
            metrics.ENDED.labels(ending.state, ending.failure_kind or "").inc()
        self._ownership.app_changed(project_id, ended_ids=[ending.id for ending in plan.endings])

        if plan.running_id and plan.fence != app.fence:  # This replica has become the owner.
            just_created = None
            if row["id"] == plan.running_id:
                just_created = DeploymentToRun(DeploymentRow.from_row(row), live_slug=app.slug if app.url else None)
            self._ownership.start(Claim(project_id, plan.running_id, plan.fence), just_created)
        return row


class _Retries:
    """Paces the tries of one call, and limits them."""

    def __init__(self) -> None:
        self._changes_seen = 0
        self._last_seen: AppState | None = None
        self._unchanged_since = 0.0

    async def wait(self, seen: AppState) -> None:
        """Call it after each try that lost, with the app as that try read it."""
        if seen == self._last_seen:
            await self._wait_for_lock()
            return
        self._last_seen = seen
        self._unchanged_since = time.monotonic()
        self._changes_seen += 1
        if self._changes_seen >= MAX_TRIES:
            message = "Too many callers are changing this app at once. Try again shortly."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message)
        if self._changes_seen > 1:  # The first retry usually just reads who won, so it does not wait.
            await asyncio.sleep(random.uniform(0, 0.005 * self._changes_seen))

    async def _wait_for_lock(self) -> None:
        """A try lost although nobody has changed the app, so its row was probably locked."""
        waited = time.monotonic() - self._unchanged_since
        if waited > LOCKED_SECONDS:
            raise RowLocked(TimeoutError())
        # Most locks are another statement's, and last for milliseconds. The pauses grow with the time waited.
        await asyncio.sleep(random.uniform(0, min(0.005 + waited / 2, 0.5)))


def _why_too_late(deployment: Deployment) -> str:
    if deployment.state == wire.DEPLOYMENT_STATE_FAILED:
        return "has failed, so there is nothing to stop."
    undo = _WAYS_TO_UNDO.get(deployment.operation, "roll back")
    if deployment.state == wire.DEPLOYMENT_STATE_QUEUED:
        return f"was forced by an operator, and runs next. If you want to undo it afterwards, {undo}."
    if deployment.HasField("end_time"):
        return f"has succeeded. To undo it, {undo}."
    is_preview = deployment.operation == wire.OPERATION_PREVIEW
    stage = "is being started" if is_preview else "is being released, and may be live"
    return f"{stage}. If it succeeds and you want to undo it, {undo}."
