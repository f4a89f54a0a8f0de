"""The statements that read event logs, and the one that tells other replicas that a log has grown.

A deployment's log has its lines and its changes of state. An app's log has the changes of state of all its
deployments. The *head* of a log is the sequence number of its last event.
"""

from typing import NamedTuple

from sqlalchemy import Text, func, select, true
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.sql.selectable import FromClause

from shiponce.publish.store.expressions import Expression, Query, batch_of, parameter
from shiponce.publish.store.schema import apps, deployments, events

# One read of a deployment's log stops at the first row that starts past this many bytes of lines.
READ_BYTES = 256 << 10
# What the terminal event says besides its state. It never changes, so it is stored only in the deployment's row.
OUTCOME_COLUMNS = deployments.c[
    "url", "failure_kind", "failure_message", "release_lost", "release_step_cut_off", "replaced_by"
]


class LogPosition(NamedTuple):
    """The place in a log that follows the event with the sequence number `after`."""

    log_id: str  # The id of a deployment, or the project id of an app.
    after: int


def _deployment_events() -> Query:
    position = batch_of(LogPosition)
    size = func.coalesce(func.octet_length(events.c.lines), 0)
    bytes_before = func.sum(size).over(order_by=events.c.last_sequence, rows=(None, 0)) - size
    following = (
        select(*events.c["last_sequence", "time", "lines", "state"], bytes_before.label("bytes_before"))
        .where(events.c.deployment_id == position.c.log_id, events.c.last_sequence > position.c.after)
        .order_by(events.c.last_sequence)
        .limit(1000)
        .lateral()
    )
    return (
        select(position.c.n, deployments.c.last_sequence.label("head"), *deployments.c["end_time", "log_expire_time"])
        .add_columns(*OUTCOME_COLUMNS, following)
        .select_from(position.join(deployments, deployments.c.id == position.c.log_id))
        .outerjoin(following, following.c.bytes_before < READ_BYTES)
        .order_by(following.c.last_sequence)
    )


def _app_events() -> Query:
    position = batch_of(LogPosition)
    following = (
        select(*events.c["deployment_id", "last_sequence", "app_sequence", "time", "state"], *OUTCOME_COLUMNS)
        .add_columns(deployments.c.operation)
        .join_from(events, deployments)
        .where(events.c.project_id == position.c.log_id, events.c.app_sequence > position.c.after)
        .order_by(events.c.app_sequence)
        .limit(200)
        .lateral()
    )
    return (
        select(position.c.n, apps.c.last_sequence.label("head"), following)
        .select_from(position.join(apps, apps.c.project_id == position.c.log_id))
        .outerjoin(following, true())
        .order_by(following.c.app_sequence)
    )


def _moved_heads(table: FromClause, log_id: Expression) -> Query:
    position = batch_of(LogPosition)
    return select(log_id.label("log_id"), table.c.last_sequence.label("head")).where(
        log_id == position.c.log_id, table.c.last_sequence != position.c.after
    )


# The events that follow each position, each with the log's head. If none follow, one row has the head alone.
DEPLOYMENT_EVENTS = _deployment_events()
APP_EVENTS = _app_events()

# The logs that do not end at the positions given, with their heads.
MOVED_DEPLOYMENT_HEADS = _moved_heads(deployments, deployments.c.id)
MOVED_APP_HEADS = _moved_heads(apps, apps.c.project_id)

NOTIFY = select(func.pg_notify(parameter("channel"), func.unnest(parameter("payloads", ARRAY(Text)))))
