"""Compares the database with what the orchestrator serves, and corrects the database, as after a restore."""

import json

from asyncpg import UniqueViolationError

from shiponce.publish import ids
from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store import apps, reconciling
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database, Row
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc import fields
from shiponce.v1 import maintenance_pb2 as wire
from shiponce.v1.orchestrator_pb2 import ServedApp

APPS_PER_CALL = 1000
# The differences that `apply` can correct. Each maps to the operation of the deployment that the correction adds to
# the app's history, or to None if it adds no deployment.
_OPERATIONS: dict[int, Operation | None] = {
    wire.DIFFERENCE_KIND_OTHER_RELEASE: Operation.PUBLISH,
    wire.DIFFERENCE_KIND_REMOVED: Operation.DELETE,
    wire.DIFFERENCE_KIND_FENCE_BEHIND: None,
}
_AFTER_ADOPTION = " Check its variables and tenant, and publish it before you rename, resume or roll back to it."
_BUSY = (wire.DIFFERENCE_KIND_BUSY, "A deployment is running, so it cannot be compared. Run this again afterwards.")


class Reconciler:
    """Serves the Reconcile RPC: it compares one page of apps for each call, and corrects the database if asked to.

    Apps are compared in the order of their project ids. The page token is the last id that was compared.
    """

    def __init__(self, database: Database, orchestrator: OrchestratorClient, notifier: Notifier) -> None:
        self._database = database
        self._orchestrator = orchestrator
        self._notifier = notifier

    async def reconcile(self, request: wire.ReconcileRequest, caller: Caller) -> wire.ReconcileResponse:
        fields.check_text("reason", request.reason)
        after = paging.id_from_token(request.page_token)
        # The two sides cannot be read at one moment. An app whose record in the orchestrator is the same before and
        # after the database is read has had no deployment in between.
        served_before = await self._served_apps(after)
        stored = {
            row["project_id"]: row
            for row in await self._database.run(reconciling.APPS, after=after, limit=APPS_PER_CALL)
        }
        served = await self._served_apps(after)

        # The three reads may stop at different project ids. Only the apps up to the lowest of those ids are covered by
        # all three, so the others are left for the next call.
        pages = (served_before, served, stored if len(stored) == APPS_PER_CALL else {})
        last = min((max(page) for page in pages if page), default="")
        response = wire.ReconcileResponse(next_page_token=last)
        for project_id in sorted(each for each in stored.keys() | served.keys() if each <= last or not last):
            app, row = served.get(project_id), stored.get(project_id)
            found = _compare(app, row) if app == served_before.get(project_id) else _BUSY
            if found is None:
                continue
            difference = response.differences.add(project_id=project_id, kind=found[0], description=found[1])
            if app and app.suspended:
                difference.description += " It is suspended."
            if request.apply and app and difference.kind in _OPERATIONS:
                await self._apply(difference, app, row, caller, request.reason)
        return response

    async def _served_apps(self, after: str) -> dict[str, ServedApp]:
        return {app.project_id: app for app in await self._orchestrator.list_served_apps(after)}

    async def _apply(
        self, difference: wire.Difference, app: ServedApp, row: Row | None, caller: Caller, reason: str
    ) -> None:
        operation = _OPERATIONS[difference.kind]
        adopts = operation == Operation.PUBLISH
        if row is None:
            await self._database.run(apps.ADD_PROJECT, project_id=app.project_id)
        if adopts:
            await self._database.run(reconciling.FREE_SLUG, project_id=app.project_id, slug=app.slug)
        try:
            changed = await self._database.run(
                reconciling.CATCH_UP,
                project_id=app.project_id,
                seen_fence=row["fence"] if row else 0,
                seen_sequence=row["last_sequence"] if row else 0,
                operation=operation,
                new_id=ids.new_id("dep"),
                fence=app.fence,
                served_id=app.deployment_id if adopts else None,
                slug=app.slug if adopts else (row and row["slug"]),
                url=app.url if adopts else None,
                labels=json.dumps(dict(app.labels)) if app.labels else (row and row["labels"]) or "{}",
                suspended=app.suspended,
                **entry_parameters(caller.credential, difference=difference.description, reason=reason),
            )
        except UniqueViolationError:
            changed = []  # A running deployment of another app has the slug.
        if changed:
            difference.applied = True
            if adopts:
                difference.description += _AFTER_ADOPTION
            self._notifier.app_changed(app.project_id)
        else:
            difference.description += " A deployment got in the way: run this again once it has ended."


def _compare(app: ServedApp | None, row: Row | None) -> tuple[wire.DifferenceKind.ValueType, str] | None:
    """`app` is the orchestrator's record, and `row` the database's. Either may have none."""
    if row and row["running_deployment_id"]:
        return _BUSY
    live_id = row["served_id"] if row else None
    is_behind = app is not None and (row is None or app.fence > row["fence"] or row["lost_commits"])
    if app and app.deployment_id and app.deployment_id != live_id:
        known = f"has {live_id} as live" if live_id else "has nothing live"
        return wire.DIFFERENCE_KIND_OTHER_RELEASE, f"{app.url} serves {app.deployment_id}, but the database {known}."
    if live_id and not (app and app.slug):
        if is_behind:
            return wire.DIFFERENCE_KIND_REMOVED, f"It has been deleted, but the database has {live_id} as live."
        return wire.DIFFERENCE_KIND_NOT_SERVED, f"The orchestrator does not serve {live_id}. Publish the app again."
    if is_behind:
        return wire.DIFFERENCE_KIND_FENCE_BEHIND, "It has had deployments that the database does not have."
    return None
