"""Apps and deployments as the contract shows them."""

import json
from datetime import datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.publish.claims.plans import Request
from shiponce.publish.lifecycle import TERMINAL, Operation, State
from shiponce.publish.store import reads
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.rows import DeploymentRow
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, failed_precondition, invalid, not_found
from shiponce.v1 import deployment_pb2
from shiponce.v1.deployment_pb2 import Deployment, Failure, FailureKind, Source, StateChange
from shiponce.v1.publish_pb2 import App, ListAppsResponse, ListDeploymentsResponse

DEFAULT_PAGE, MAX_APPS, MAX_DEPLOYMENTS = 100, 1000, 200
_LAST = 2**63 - 1
_STATES = {name.removeprefix("DEPLOYMENT_STATE_"): value for name, value in deployment_pb2.DeploymentState.items()}
_OPERATIONS = {name.removeprefix("OPERATION_"): value for name, value in deployment_pb2.Operation.items()}


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, deployment_id: str) -> Row | None:
        return await self._database.one(reads.DEPLOYMENT, deployment_id=deployment_id)

    async def deployment(self, deployment_id: str) -> Deployment:
        if row := await self.find(deployment_id):
            return to_deployment(row)
        raise no_such_deployment(deployment_id)

    async def app(self, project_id: str) -> App:
        if row := await self._database.one(reads.APP, project_id=project_id):
            return App(**row)
        raise no_such_app(project_id)

    async def apps(self, page_size: int, page_token: str, only: str | None) -> ListAppsResponse:
        size = _page_size(page_size, MAX_APPS)
        if page_token:
            fields.check_id("page_token", page_token)
        if only:
            rows = await self._database.run(reads.APP, project_id=only)
        else:
            rows = await self._database.run(reads.APPS, after=page_token, limit=size + 1)
        token = rows[size - 1]["project_id"] if len(rows) > size else ""
        return ListAppsResponse(apps=[App(**row) for row in rows[:size]], next_page_token=token)

    async def deployments(self, project_id: str, page_size: int, page_token: str) -> ListDeploymentsResponse:
        size = _page_size(page_size, MAX_DEPLOYMENTS)
        if page_token and not (page_token.isascii() and page_token.isdigit() and len(page_token) < 19):
            raise invalid("page_token", "is not from a page of this list. Leave it empty to start again.")
        before = int(page_token) if page_token else _LAST
        rows = await self._database.run(reads.DEPLOYMENTS, project_id=project_id, before=before, limit=size + 1)
        if not rows and not page_token:
            await self.app(project_id)
        found: list[Deployment] = []
        room = 3 << 20  # under a client's default limit, whatever the labels
        for row in rows[:size]:
            found.append(to_deployment(row))
            if (room := room - found[-1].ByteSize()) < 0:
                break
        token = str(rows[len(found) - 1]["number"]) if len(rows) > len(found) else ""
        return ListDeploymentsResponse(deployments=found, next_page_token=token)

    async def labels(self, project_id: str, live_deployment_id: str | None) -> str:
        """Those of the live release or, as a failed one may have left something behind, of the latest try. JSON."""
        if live_deployment_id:
            row = await self.find(live_deployment_id)
        else:
            row = await self._database.one(reads.DEPLOYMENTS, project_id=project_id, before=_LAST, limit=1)
        if row is None or (row["operation"], row["state"]) == (Operation.DELETE, State.SUCCEEDED):
            return "{}"
        return str(row["labels"])

    async def release_to_restore(self, request: Request, live_deployment_id: str | None) -> DeploymentRow:
        """The release that a rollback or rename serves."""
        live = await self.find(live_deployment_id) if live_deployment_id else None
        if live is None:
            raise failed_precondition("This app has no release that shiponce made. Publish it first.")
        if request.operation == Operation.RENAME:
            return DeploymentRow.of(live)
        target = request.target or live["previous_deployment_id"]
        if not target:
            raise failed_precondition(
                "No release came before the live one. Name a retained deployment, or publish a fix."
            )
        found = await self.find(target)
        if request.target and (found is None or found["project_id"] != request.project_id):
            raise not_found(f"This app has no deployment {target}. List its deployments, and name a retained one.")
        if found is None or not found["retained"]:
            raise failed_precondition(
                f"{target} has no release that is still kept. Name a retained one, or publish its source."
            )
        return DeploymentRow.of(found)


def _page_size(asked: int, most: int) -> int:
    if asked < 0:
        raise invalid("page_size", "must not be negative.")
    return min(asked or DEFAULT_PAGE, most)


def no_such_app(project_id: str) -> Refusal:
    return not_found(f"There is no app with project_id {project_id}. Check the id, or publish it first.")


def no_such_deployment(deployment_id: str) -> Refusal:
    return not_found(f"There is no deployment {deployment_id}. Check the id, or list the app's deployments.")


def to_timestamp(time: datetime) -> Timestamp:
    return Timestamp(seconds=int(time.timestamp()), nanos=time.microsecond * 1000)


def to_source(deployment: DeploymentRow) -> Source | None:
    if deployment.source_digest:
        return Source(archive_digest=deployment.source_digest)
    return Source(reference=deployment.source_reference) if deployment.source_reference else None


def to_failure(kind: str | None, message: str | None) -> Failure | None:
    return Failure(kind=FailureKind.Value(f"FAILURE_KIND_{kind}"), message=message or "") if kind else None


def to_state_change(state: str, outcome: Any) -> StateChange:
    """`outcome` maps the names of reads.OUTCOME to values, which only the terminal change shows."""
    change = StateChange(state=_STATES[state])
    if state in TERMINAL:
        change.url, change.replaced_by = outcome["url"] or "", outcome["replaced_by"] or ""
        if failure := to_failure(outcome["failure_kind"], outcome["failure_message"]):
            change.failure.CopyFrom(failure)
    return change


def to_deployment(row: Row) -> Deployment:
    record = DeploymentRow.of(row)
    return Deployment(
        id=record.id,
        project_id=record.project_id,
        slug=record.slug,
        source=to_source(record),
        state=_STATES[record.state],
        last_sequence=record.last_sequence,
        url=record.url or "",
        failure=to_failure(record.failure_kind, record.failure_message),
        requested_by=record.requested_by,
        replaced_by=record.replaced_by or "",
        operation=_OPERATIONS[record.operation],
        labels=json.loads(record.labels),
        restored_deployment_id=record.restored_deployment_id or "",
        retained=row.get("retained", False),
        variables_changed=row.get("variables_changed", False),
        log_expired=record.log_expire_time is not None,
        create_time=to_timestamp(record.create_time),
        end_time=to_timestamp(record.end_time) if record.end_time else None,
    )
