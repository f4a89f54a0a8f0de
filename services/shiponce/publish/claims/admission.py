"""Starts, joins or cancels a deployment: read the app, make a plan, and claim. If the app has moved on, start over."""

import asyncio
import json
import random
import secrets
import time
from itertools import count
from typing import Any

import grpc
from asyncpg import UniqueViolationError

from shiponce import telemetry
from shiponce.publish import metrics
from shiponce.publish.api.listings import Snapshots, no_such_app, to_deployment
from shiponce.publish.api.uploads import Uploads
from shiponce.publish.api.variables import Variables
from shiponce.publish.claims import plans
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.claims.plans import AppState, Plan, Request
from shiponce.publish.deploy.runner import DeploymentToRun
from shiponce.publish.lifecycle import Operation, State
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import claims, reads
from shiponce.publish.store.batches import Batches
from shiponce.publish.store.database import Database, Row, Unavailable
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.rpc.errors import Refusal, failed_precondition, invalid
from shiponce.v1.deployment_pb2 import (
    DEPLOYMENT_STATE_CANCELLED,
    DEPLOYMENT_STATE_FAILED,
    OPERATION_DELETE,
    OPERATION_RENAME,
    Deployment,
)

MAX_ATTEMPTS = 100


class Admission:
    def __init__(
        self,
        settings: PublishSettings,
        database: Database,
        ownership: Ownership,
        snapshots: Snapshots,
        uploads: Uploads,
        variables: Variables,
    ) -> None:
        self._database, self._ownership, self._snapshots = database, ownership, snapshots
        self._uploads, self._variables = uploads, variables
        self._reserved_slugs = {slug.lower() for slug in settings.reserved_slugs}
        self.standings: Batches[reads.AppLookup] = Batches(database, reads.APP_STATE)
        self.attempts: Batches[claims.Attempt] = Batches(database, claims.CLAIM, unheard=ownership.look_again)

    async def admit(self, request: Request) -> tuple[Deployment, bool]:
        """The caller's deployment, and whether it joined another caller's."""
        new_id = f"dep-{time.time_ns() // 1_000_000:011x}{secrets.token_hex(7)}"  # by time, which keeps indexes warm
        question = reads.AppLookup(request.project_id, request.request_id, request.slug, request.source_digest)
        attempts, lost_replies = count(), 0
        while True:
            await _before(next(attempts))
            row = await self._read(question)
            # A claim whose reply was lost may have committed, even late, and must not refuse its own caller.
            if lost_replies and (mine := await self._snapshots.find(new_id)):
                self._ownership.look_again()
                return to_deployment(mine), False
            if row["deployment_id"]:
                if row["fingerprint"] != request.fingerprint:
                    raise invalid("request_id", "was used for a different request. Give each change an id of its own.")
                return await self._snapshots.deployment(row["deployment_id"]), row["joined"]
            app = AppState.of(row)
            self._check_slug(request, row["slug_owner"])
            try:
                plan = plans.plan_request(app, request, new_id)
                if plan.given and plan.given != new_id:
                    if await self._join(request, app, plan):
                        return await self._snapshots.deployment(plan.given), True
                    continue
                if request.source_digest and not row["source_is_fresh"]:
                    await self._uploads.use(request.source_digest)
                if started := await self._apply(
                    request.project_id, app, plan, **await self._describe(request, app, plan)
                ):
                    return to_deployment(started), False
            except UniqueViolationError:
                pass  # another project took the slug, or a twin the request id; the next read says which
            except Unavailable:
                if (lost_replies := lost_replies + 1) > 2:
                    raise

    async def cancel(self, deployment_id: str) -> Deployment:
        project_id = (await self._snapshots.deployment(deployment_id)).project_id
        for attempt in count():
            await _before(attempt)
            app = AppState.of(await self._read(reads.AppLookup(project_id)))
            plan = plans.plan_cancel(app, deployment_id)
            if plan is None or await self._apply(project_id, app, plan) is not None:
                break
        deployment = await self._snapshots.deployment(deployment_id)
        if deployment.state != DEPLOYMENT_STATE_CANCELLED:
            raise failed_precondition(f"It is too late to cancel: {deployment_id} {_why_too_late(deployment)}")
        return deployment

    async def _read(self, question: reads.AppLookup) -> Row:
        return (await self.standings.submit(question))[0]

    def _check_slug(self, request: Request, slug_owner: str | None) -> None:
        if slug_owner is None and request.slug in self._reserved_slugs:
            raise invalid("slug", f'"{request.slug}" is reserved by the platform. Choose a different one.')
        if slug_owner not in (None, request.project_id):
            raise plans.slug_taken(request.slug)

    async def _join(self, request: Request, app: AppState, plan: Plan) -> bool:
        if plan.endings and await self._apply(request.project_id, app, plan) is None:
            return False
        if request.request_id:
            key = {"project_id": request.project_id, "request_id": request.request_id}
            await self._database.run(claims.JOIN, **key, fingerprint=request.fingerprint, deployment_id=plan.given)
        return True

    async def _describe(self, request: Request, app: AppState, plan: Plan) -> dict[str, Any]:
        """The columns of the new deployment."""
        self._ownership.check_room()
        slug = request.slug or app.slug
        if slug is None and request.operation == Operation.PUBLISH:
            raise invalid("slug", "is needed on an app's first publish. Choose the name that its link will have.")
        if slug is None or (app.slug is None and request.operation != Operation.PUBLISH):
            raise no_such_app(request.project_id)
        columns: dict[str, Any] = {
            "id": plan.given,
            "state": State.BUILDING if plan.running == plan.given else State.QUEUED,
            "operation": request.operation,
            "slug": slug,
            "keeps_slug": not request.slug,
            "source_digest": request.source_digest,
            "source_reference": request.source_reference,
            "labels": json.dumps(dict(request.labels)),
            "inputs": request.inputs,
            "requested_by": request.requested_by,
            "trace_parent": telemetry.trace_parent(),
            "request_id": request.request_id or None,
            "fingerprint": request.fingerprint,
        }
        if request.operation == Operation.PUBLISH:
            return columns
        columns["state"] = State.RELEASING
        if request.operation == Operation.DELETE:
            return columns | {"labels": await self._snapshots.labels(request.project_id, app.live_deployment_id)}
        release = await self._snapshots.release_to_restore(request, app.live_deployment_id)
        await self._variables.of_deployment(release)  # a release cannot be called off, so fail now if a key is gone
        copied = {name: getattr(release, name) for name in ("source_digest", "source_reference", "labels")}
        return columns | copied | {"restored_deployment_id": release.id}

    async def _apply(self, project_id: str, app: AppState, plan: Plan, **new: Any) -> Row | None:
        """None if the app has changed since it was read."""
        runs_now = bool(new) and new["id"] == plan.running
        endings = [
            {**ending._asdict(), "app_sequence": n} for n, ending in enumerate(plan.endings, app.last_sequence + 1)
        ]
        attempt = claims.Attempt(
            project_id,
            seen_fence=app.fence,
            seen_sequence=app.last_sequence,
            despite_owner=plan.despite_owner,
            fence=plan.fence,
            last_sequence=app.last_sequence + len(endings) + bool(new),
            running_deployment_id=plan.running,
            waiting_deployment_id=plan.waiting,
            app_slug=new["slug"] if runs_now and not app.url else app.slug,  # a live app keeps its own until the switch
            endings=json.dumps(endings) if endings else None,
            replaced_by=plan.given,
            **new,
        )
        won = await self.attempts.submit(attempt)
        if not won:
            return None
        if app.expired and not plan.despite_owner:
            metrics.TAKEOVERS.labels("expired").inc()
        for ending in plan.endings:
            metrics.ENDED.labels(ending.state, ending.failure_kind or "").inc()
        self._ownership.changed(project_id, [ending.id for ending in plan.endings])
        if plan.running and plan.fence != app.fence:
            job = DeploymentToRun(DeploymentRow.of(won[0]), app.slug if app.url else None) if runs_now else None
            self._ownership.start(Claim(project_id, plan.running, plan.fence), job)
        return won[0]


async def _before(attempt: int) -> None:
    if attempt >= MAX_ATTEMPTS:
        raise Refusal(grpc.StatusCode.UNAVAILABLE, "Too many callers are changing this app at once. Try again shortly.")
    if attempt > 1:
        await asyncio.sleep(random.uniform(0, 0.005 * attempt))


def _why_too_late(deployment: Deployment) -> str:
    if deployment.state == DEPLOYMENT_STATE_FAILED:
        return "has failed, so there is nothing to stop."
    undo = {OPERATION_DELETE: "publish the app", OPERATION_RENAME: "rename it back"}.get(
        deployment.operation, "roll back"
    )
    if deployment.HasField("end_time"):
        return f"has succeeded. To undo it, {undo}."
    return f"is being released, and may be live. If it succeeds and you want to undo it, {undo}."
