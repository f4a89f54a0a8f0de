"""Statements that change nothing."""

from typing import NamedTuple

from sqlalchemy import Text, and_, func, or_, select, true
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.sql.selectable import FromClause

from shiponce.publish.lifecycle import State
from shiponce.publish.store.claims import expired, running
from shiponce.publish.store.expressions import Expression, Query, arg, each, number, word
from shiponce.publish.store.rows import DEPLOYMENT_COLUMNS
from shiponce.publish.store.schema import apps, deployments, events, requests, slugs, sources
from shiponce.publish.store.uploads import source_is_fresh


class AppLookup(NamedTuple):
    """What APP_STATE is asked about."""

    project_id: str
    request_id: str | None = None
    slug: str | None = None
    source_digest: str | None = None


class Place(NamedTuple):
    """A place in the log of a deployment or an app."""

    key: str
    after: int


def _standing() -> Query:
    asked = each(AppLookup)
    runs, waits = deployments.alias("running"), deployments.alias("waiting")
    same_request = and_(requests.c.project_id == asked.c.project_id, requests.c.request_id == asked.c.request_id)
    return select(
        asked.c.n,
        func.coalesce(apps.c.fence, 0).label("fence"),
        func.coalesce(apps.c.last_sequence, 0).label("last_sequence"),
        *apps.c["slug", "url", "live_deployment_id", "variables_digest"],
        func.coalesce(expired, False).label("expired"),
        *(
            deployment.c[name].label(f"{deployment.name}_{name}")
            for deployment in (runs, waits)
            for name in ("id", "state", "slug", "inputs", "variables_digest", "keeps_slug")
        ),
        *requests.c["fingerprint", "deployment_id", "joined"],
        slugs.c.project_id.label("slug_owner"),
        source_is_fresh.label("source_is_fresh"),
    ).select_from(
        asked.outerjoin(apps, apps.c.project_id == asked.c.project_id)
        .outerjoin(runs, runs.c.id == apps.c.running_deployment_id)
        .outerjoin(waits, waits.c.id == apps.c.waiting_deployment_id)
        .outerjoin(requests, same_request)
        .outerjoin(slugs, slugs.c.slug == asked.c.slug)
        .outerjoin(sources, sources.c.digest == asked.c.source_digest)
    )


# All that a caller needs to know to make a plan, from one snapshot.
APP_STATE = _standing()

_retained = and_(
    deployments.c.state == word(State.SUCCEEDED),
    deployments.c.artifact.is_not(None),
    or_(apps.c.retained_artifacts.is_(None), apps.c.retained_artifacts.has_key(deployments.c.artifact)),
)
_variables_changed = deployments.c.variables_digest.is_distinct_from(apps.c.variables_digest)
_snapshots = select(
    *DEPLOYMENT_COLUMNS, _retained.label("retained"), _variables_changed.label("variables_changed")
).join_from(deployments, apps)

DEPLOYMENT = _snapshots.where(deployments.c.id == arg("deployment_id"))
DEPLOYMENTS = (
    _snapshots.where(deployments.c.project_id == arg("project_id"), deployments.c.number < number("before"))
    .order_by(deployments.c.number.desc())
    .limit(number("limit"))
)

_apps = select(
    *apps.c["project_id", "slug", "url", "last_sequence"],
    *apps.c["live_deployment_id", "running_deployment_id", "waiting_deployment_id"],
).where(or_(apps.c.slug.is_not(None), running))

APP = _apps.where(apps.c.project_id == arg("project_id"))
APPS = _apps.where(apps.c.project_id > arg("after")).order_by(apps.c.project_id).limit(number("limit"))

# What the terminal event says beyond its state. It is final, so the deployment's row is its one home.
OUTCOME = deployments.c["url", "failure_kind", "failure_message", "replaced_by"]
READ_BYTES = 256 << 10


def _log() -> Query:
    asked = each(Place)
    size = func.coalesce(func.octet_length(events.c.lines), 0)
    following = (
        select(*events.c["last_sequence", "time", "lines", "state"])
        .add_columns((func.sum(size).over(order_by=events.c.last_sequence, rows=(None, 0)) - size).label("before"))
        .where(events.c.deployment_id == asked.c.key, events.c.last_sequence > asked.c.after)
        .order_by(events.c.last_sequence)
        .limit(1000)
        .lateral()
    )
    return (
        select(asked.c.n, deployments.c.last_sequence.label("head"), *deployments.c["end_time", "log_expire_time"])
        .add_columns(*OUTCOME, following)
        .select_from(asked.join(deployments, deployments.c.id == asked.c.key))
        .outerjoin(following, following.c.before < READ_BYTES)
        .order_by(following.c.last_sequence)
    )


def _app_log() -> Query:
    asked = each(Place)
    following = (
        select(*events.c["deployment_id", "last_sequence", "app_sequence", "time", "state"], *OUTCOME)
        .join_from(events, deployments)
        .where(events.c.project_id == asked.c.key, events.c.app_sequence > asked.c.after)
        .order_by(events.c.app_sequence)
        .limit(200)
        .lateral()
    )
    return (
        select(asked.c.n, apps.c.last_sequence.label("head"), following)
        .select_from(asked.join(apps, apps.c.project_id == asked.c.key))
        .outerjoin(following, true())
        .order_by(following.c.app_sequence)
    )


def _heads(table: FromClause, key: Expression) -> Query:
    asked = each(Place)
    return select(key, table.c.last_sequence).where(key == asked.c.key, table.c.last_sequence != asked.c.after)


# The head of a log, and the events that follow a sequence; one row with the head alone if none do.
LOG, APP_LOG = _log(), _app_log()
# The logs that do not end at the place given.
HEADS, APP_HEADS = _heads(deployments, deployments.c.id), _heads(apps, apps.c.project_id)

NOTIFY = select(func.pg_notify(arg("channel"), func.unnest(arg("payloads", ARRAY(Text)))))
PING = select(true())
