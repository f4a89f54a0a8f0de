"""Turns a plan into the parameters of the claim statement."""

import json
from typing import Any, NamedTuple

from shiponce import telemetry
from shiponce.publish.claims import route_requests
from shiponce.publish.claims.plans import AppState, Plan, Request
from shiponce.publish.lifecycle import BUILDING_OPERATIONS, Operation, State
from shiponce.publish.snapshots import no_such_app
from shiponce.publish.store import reads
from shiponce.publish.store.claims import Attempt
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.rows import DeploymentRow
from shiponce.publish.store.variables import VariableStore
from shiponce.rpc.errors import failed_precondition, invalid, not_found


class AuditNote(NamedTuple):
    """What the audit log is to say about an attempt, if it wins."""

    action: str
    credential: str
    reason: str = ""


def to_attempt(
    project_id: str, app: AppState, plan: Plan, note: AuditNote, new_deployment: dict[str, Any] | None = None
) -> Attempt:
    """`new_deployment` has the columns of the deployment that the plan starts, if it starts one."""
    # Each deployment that ends, and then the one that starts, adds one event to the app's log.
    endings = [
        {**ending._asdict(), "app_sequence": app_sequence}
        for app_sequence, ending in enumerate(plan.endings, start=app.last_sequence + 1)
    ]
    last_sequence = app.last_sequence + len(endings) + (1 if new_deployment else 0)
    # An app that is not live has the slug of its running deployment. A live one keeps its own until a release succeeds.
    app_slug = app.slug
    if new_deployment and new_deployment["id"] == plan.running_id and not app.url:
        app_slug = new_deployment["slug"] or None
    return Attempt(
        project_id=project_id,
        seen_fence=app.fence,
        seen_sequence=app.last_sequence,
        despite_owner=plan.despite_owner,
        fence=plan.fence,
        last_sequence=last_sequence,
        running_deployment_id=plan.running_id,
        waiting_deployment_id=plan.waiting_id,
        app_slug=app_slug,
        endings=json.dumps(endings) if endings else None,
        replaced_by=plan.returned_id,
        action=note.action,
        credential=note.credential,
        reason=note.reason or None,
        **(new_deployment or {}),
    )


async def describe_new_deployment(
    database: Database, variables: VariableStore, request: Request, app: AppState, plan: Plan
) -> dict[str, Any]:
    """The columns of the deployment that the plan starts. Raises a Refusal if the app cannot meet the request."""
    builds = request.operation in BUILDING_OPERATIONS
    # A purge also erases what a deleted app has left behind.
    if not (builds or app.current_slug or (request.purge and app.is_known)):
        raise no_such_app(request.project_id)
    if builds and not (request.slug or app.current_slug):
        raise invalid("slug", "is needed on an app's first publish. Choose the name that its link will have.")
    columns: dict[str, Any] = {
        "id": plan.returned_id,
        "operation": request.operation,
        "slug": request.slug or app.current_slug or "",
        "keeps_slug": not request.slug,
        "route": await route_requests.route_of(database, request),
        "inputs": request.inputs,
        "requested_by": request.requested_by,
        "trace_parent": telemetry.trace_parent(),
        "request_id": request.request_id or None,
        "fingerprint": request.fingerprint,
    }
    runs_at_once = plan.running_id == plan.returned_id
    if builds:
        return columns | {
            "state": State.BUILDING if runs_at_once else State.QUEUED,
            "source_digest": request.source_digest,
            "source_reference": request.source_reference,
            "tree_digest": app.source_tree_digest,
            "labels": json.dumps(dict(request.labels)),
            "no_cache": request.no_cache,
        }

    columns |= {"state": State.RELEASING if runs_at_once else State.QUEUED, "forced": request.force or None}
    release = await _release_to_serve(database, request, app)
    if release is None:
        labels = await _labels_of_app(database, request, app)
        return columns | {"purge": request.purge or None, "labels": labels, "source_digest": request.source_digest}

    # A release cannot be cancelled, so a missing secret key must be found before the deployment starts.
    await (variables.of_app(request.project_id) if request.current_variables else variables.of_deployment(release))
    return columns | {
        "current_variables": request.current_variables,
        "restored_deployment_id": release.id,
        "source_digest": release.source_digest,
        "source_reference": release.source_reference,
        "tree_digest": release.tree_digest,
        "labels": release.labels,
    }


async def _release_to_serve(database: Database, request: Request, app: AppState) -> DeploymentRow | None:
    """The earlier deployment whose artifact the request puts online. It is None if the request puts none online."""
    match request.operation:
        case Operation.ROLLBACK | Operation.RENAME:
            return await _release_to_restore(database, request, app)
        case Operation.RESUME:
            return await _release_to_resume(database, app)
        case Operation.PROMOTE:
            return await route_requests.preview_to_promote(database, request)
    return None


async def _labels_of_app(database: Database, request: Request, app: AppState) -> str:
    """The labels, as JSON, by which the orchestrator finds the app in work that has no artifact.

    They are those of the live release. If nothing is live, they are those of the newest deployment, because a release
    that failed may have left something behind.
    """
    if app.live_deployment_id:
        row = await _read_deployment(database, app.live_deployment_id)
    else:
        row = await database.first_row(
            reads.DEPLOYMENTS, project_id=request.project_id, before=reads.NO_NUMBER_LIMIT, limit=1
        )
    if row is None or (row["operation"] == Operation.DELETE and row["state"] == State.SUCCEEDED):
        return "{}"
    return str(row["labels"])


async def _release_to_resume(database: Database, app: AppState) -> DeploymentRow | None:
    """A resume must end the suspension even if there is nothing to serve, or the app could never be published again."""
    live = await _read_deployment(database, app.live_deployment_id) if app.live_deployment_id else None
    return DeploymentRow.from_row(live) if live and live["artifact"] is not None else None


async def _release_to_restore(database: Database, request: Request, app: AppState) -> DeploymentRow:
    """The release that a rollback or rename puts online."""
    live = await _read_deployment(database, app.live_deployment_id) if app.live_deployment_id else None
    if live is None:
        raise failed_precondition("This app has no release that shiponce made. Publish it first.")
    if request.operation == Operation.RENAME:
        if live["artifact"] is None:
            raise failed_precondition("The live release is lost. Publish its source again, with the new slug.")
        return DeploymentRow.from_row(live)

    target_id = request.rollback_target or live["previous_deployment_id"]
    if not target_id:
        raise failed_precondition("No release came before the live one. Name a retained deployment, or publish a fix.")
    target = await _read_deployment(database, target_id)
    if request.rollback_target and (target is None or target["project_id"] != request.project_id):
        raise not_found(f"This app has no deployment {target_id}. List its deployments, and name a retained one.")
    if target and target["operation"] == Operation.PREVIEW:
        raise failed_precondition(f"{target_id} is a preview, and not an earlier release. Promote it instead.")
    if target is None or not target["retained"]:
        raise failed_precondition(
            f"{target_id} has no release that is still kept. Name a retained one, or publish its source."
        )
    return DeploymentRow.from_row(target)


async def _read_deployment(database: Database, deployment_id: str) -> Row | None:
    return await database.first_row(reads.DEPLOYMENT, deployment_id=deployment_id)
