"""Turns database rows into the messages of the contract."""

import json
from datetime import datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.publish.lifecycle import TERMINAL_STATES, Operation, State
from shiponce.publish.store.database import Row
from shiponce.publish.store.rows import DeploymentRow
from shiponce.v1 import deployment_pb2
from shiponce.v1.deployment_pb2 import Deployment, Failure, FailureKind, Source, StateChange
from shiponce.v1.publish_pb2 import App, LastOutcome, Restriction

_STATES = {name.removeprefix("DEPLOYMENT_STATE_"): value for name, value in deployment_pb2.DeploymentState.items()}
# During an upgrade, a newer replica may store an operation that is not among these.
_OPERATIONS = {name.removeprefix("OPERATION_"): value for name, value in deployment_pb2.Operation.items()}


def event_id(deployment_id: str, sequence: int) -> str:
    """An event has the same id in a deployment's log, in its app's log and in a webhook."""
    return f"{event_id_prefix(deployment_id)}{sequence}"


def event_id_prefix(deployment_id: str) -> str:
    return f"{deployment_id}-"


def to_timestamp(time: datetime) -> Timestamp:
    return Timestamp(seconds=int(time.timestamp()), nanos=time.microsecond * 1000)


def to_source(deployment: DeploymentRow) -> Source | None:
    if deployment.source_digest:
        return Source(archive_digest=deployment.source_digest)
    if deployment.source_reference:
        return Source(reference=deployment.source_reference)
    return None


def to_operation(name: str) -> deployment_pb2.Operation.ValueType:
    return _OPERATIONS.get(name, deployment_pb2.OPERATION_UNSPECIFIED)


def to_failure(outcome: Any) -> Failure | None:
    """`outcome` is a row or dict with the columns in `logs.OUTCOME_COLUMNS`."""
    if not outcome["failure_kind"]:
        return None
    return Failure(
        kind=FailureKind.Value(f"FAILURE_KIND_{outcome['failure_kind']}"),
        message=outcome["failure_message"],
        release_lost=outcome["release_lost"],
        release_step_cut_off=outcome["release_step_cut_off"],
    )


def to_state_change(state: str, outcome: Any) -> StateChange:
    """`outcome` is a row or dict with the columns in `logs.OUTCOME_COLUMNS`. Only a terminal change shows them."""
    change = StateChange(state=_STATES[state])
    if state in TERMINAL_STATES:
        change.url = outcome["url"] or ""
        change.replaced_by = outcome["replaced_by"] or ""
        if failure := to_failure(outcome):
            change.failure.CopyFrom(failure)
    return change


def to_deployment(row: Row) -> Deployment:
    """Takes a row of `reads.DEPLOYMENT`, or of the claim statement, whose rows lack the two computed columns."""
    deployment = DeploymentRow.from_row(row)
    if deployment.operation == Operation.IMPORT_DATA:
        # Anyone who may watch the app gets this message, and whoever knows an archive's digest can publish its files.
        deployment = deployment._replace(source_digest=None)
    return Deployment(
        id=deployment.id,
        project_id=deployment.project_id,
        slug=deployment.slug,
        source=to_source(deployment),
        tree_digest=deployment.tree_digest or "",
        state=_STATES[deployment.state],
        last_sequence=deployment.last_sequence,
        url=deployment.url or "",
        failure=to_failure(row),
        requested_by=deployment.requested_by,
        replaced_by=deployment.replaced_by or "",
        operation=to_operation(deployment.operation),
        route=deployment.route or "",
        labels=json.loads(deployment.labels),
        no_cache=bool(deployment.no_cache),
        forced=bool(deployment.forced),
        purge=bool(deployment.purge),
        waiting_for_slot=bool(deployment.waiting_for_slot) and deployment.state == State.BUILDING,
        credential=deployment.credential or "",
        tenant=deployment.tenant or "",
        restored_deployment_id=deployment.restored_deployment_id or "",
        retained=row.get("retained", False),
        variables_changed=row.get("variables_changed", False),
        log_expired=deployment.log_expire_time is not None,
        create_time=to_timestamp(deployment.create_time),
        end_time=to_timestamp(deployment.end_time) if deployment.end_time else None,
    )


def to_app(row: Row) -> App:
    """Takes a row of `reads.APP`."""
    return App(
        project_id=row["project_id"],
        slug=row["slug"],
        url=row["url"],
        live_deployment_id=row["live_deployment_id"],
        running_deployment_id=row["running_deployment_id"],
        waiting_deployment_id=row["waiting_deployment_id"],
        last_sequence=row["last_sequence"],
        tenant=row["tenant"],
        suspension=_to_restriction(row["suspend_time"], row["suspend_reason"]),
        freeze=_to_restriction(row["freeze_time"], row["freeze_reason"]),
        offline=row["offline"],
        last_outcome=_to_last_outcome(row) if row["ended_id"] else None,
    )


def _to_restriction(time: datetime | None, reason: str) -> Restriction | None:
    return Restriction(time=to_timestamp(time), reason=reason) if time else None


def _to_last_outcome(row: Row) -> LastOutcome:
    return LastOutcome(
        deployment_id=row["ended_id"],
        operation=to_operation(row["ended_operation"]),
        state=_STATES[row["ended_state"]],
        failure_kind=FailureKind.Value(f"FAILURE_KIND_{row['ended_failure_kind'] or 'UNSPECIFIED'}"),
        end_time=to_timestamp(row["ended_end_time"]),
    )
