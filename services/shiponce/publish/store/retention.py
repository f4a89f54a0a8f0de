"""The statements of retention. Each handles at most `limit` rows, oldest first, and returns a row for each."""

from typing import Any

from sqlalchemy import CTE, Column, and_, case, delete, func, or_, select, update

from shiponce.publish.store.expressions import Expression, Query, ago, has_rows, integer_parameter, key_to_lock
from shiponce.publish.store.schema import (
    apps,
    audit,
    deliveries,
    deployments,
    events,
    recent_publishes,
    replicas,
    requests,
    revocations,
    routes,
    sources,
)
from shiponce.publish.store.statements import Statement

_live = deployments.alias("live")
_deployments_with_apps = deployments.join(apps).outerjoin(_live, _live.c.id == apps.c.live_deployment_id)
# A deployment is needed while it runs or waits, is live, came just before the live one, or is listed as retained.
# A back end that lists nothing keeps every artifact. That does not count here, or its history would never shrink.
_is_needed = func.coalesce(
    or_(
        deployments.c.end_time.is_(None),
        deployments.c.id == _live.c.id,
        deployments.c.id == _live.c.previous_deployment_id,
        and_(deployments.c.url.is_not(None), apps.c.retained_artifacts.has_key(deployments.c.artifact)),
    ),
    False,
)


def _lock_oldest(query: Query, time: Expression, age: str = "age") -> CTE:
    """The rows whose `time` is older than the parameter named `age`. A row that someone has locked is skipped."""
    due = query.where(time < ago(age)).order_by(time).limit(integer_parameter("limit"))
    return due.with_for_update(of=time.table, skip_locked=True).cte("due")


def _remove_oldest(time: Column[Any]) -> Statement:
    """Deletes the rows of the column's table that `_lock_oldest` finds."""
    key = list(time.table.primary_key)
    due = _lock_oldest(select(*key), time)
    return delete(time.table).where(*(column == due.c[column.name] for column in key)).returning(key[-1])


_old_logs = _lock_oldest(
    select(deployments.c.id).where(deployments.c.log_expire_time.is_(None)), deployments.c.end_time
)
REMOVE_LOGS = (
    update(deployments)
    .where(deployments.c.id == _old_logs.c.id)
    .values(log_expire_time=func.now())
    .returning(deployments.c.id)
    .add_cte(delete(events).where(events.c.deployment_id == _old_logs.c.id).cte("removed"))
)

REMOVE_REQUESTS = _remove_oldest(requests.c.create_time)
REMOVE_REPLICAS = _remove_oldest(replicas.c.resume_time)
REMOVE_AUDIT_ENTRIES = _remove_oldest(audit.c.time)
REMOVE_REVOCATIONS = _remove_oldest(revocations.c.time)
REMOVE_RECENT_PUBLISHES = _remove_oldest(recent_publishes.c.time)

_not_tried_lately = or_(routes.c.removal_time.is_(None), routes.c.removal_time < ago("retry_after"))
_older = routes.alias("older")
# A removal takes the app's claim, so only the oldest preview of each app is taken in one sweep.
_has_an_older_one = has_rows(
    select(_older.c.name).where(
        _older.c.project_id == routes.c.project_id, _older.c.is_preview, _older.c.number < routes.c.number
    )
)
_old_previews = _lock_oldest(
    select(routes.c.name).where(routes.c.is_preview, _not_tried_lately, ~_has_an_older_one), routes.c.create_time
)
# Marks the previews that this replica is going to remove, so that other replicas leave them to it.
BEGIN_PREVIEW_REMOVALS = (
    update(routes)
    .where(routes.c.name == _old_previews.c.name)
    .values(removal_time=func.now())
    .returning(routes.c.project_id, routes.c.deployment_id)
)

_its_requests = select(requests.c.request_id).where(
    requests.c.project_id == deployments.c.project_id, requests.c.deployment_id == deployments.c.id
)
_its_webhooks = select(deliveries.c.sequence).where(deliveries.c.deployment_id == deployments.c.id)
_its_preview = select(routes.c.name).where(routes.c.name == deployments.c.route, routes.c.is_preview)
_must_stay = or_(
    _is_needed, deployments.c.stop_fence.is_not(None), *map(has_rows, (_its_requests, _its_webhooks, _its_preview))
)
_old_deployments = _lock_oldest(
    select(deployments.c.id, _must_stay.label("must_stay")).select_from(_deployments_with_apps),
    deployments.c.log_expire_time,
)
_is_old = deployments.c.id == _old_deployments.c.id
# A deployment that must stay gets a new `log_expire_time`, so that the next sweeps do not have to look at it again.
REMOVE_HISTORY = select(_old_deployments.c.id).add_cte(
    update(deployments).where(_is_old, _old_deployments.c.must_stay).values(log_expire_time=func.now()).cte("kept"),
    delete(deployments).where(_is_old, ~_old_deployments.c.must_stay).cte("removed"),
)

_deployments_that_need_it = (
    select(deployments.c.id)
    .select_from(_deployments_with_apps)
    .where(deployments.c.source_digest == sources.c.digest, _is_needed)
)
_is_not_being_removed = or_(sources.c.delete_time.is_(None), sources.c.delete_time < ago("lease"))
_old_sources = _lock_oldest(
    select(sources.c.digest, has_rows(_deployments_that_need_it).label("must_stay")).where(_is_not_being_removed),
    sources.c.use_time,
    age="source_retention",
)
# Marks the sources to remove from the source store. FINISH_SOURCE_REMOVAL follows for each once it is gone.
BEGIN_SOURCE_REMOVALS = (
    update(sources)
    .where(sources.c.digest == _old_sources.c.digest)
    .values(
        use_time=case((_old_sources.c.must_stay, func.now()), else_=sources.c.use_time),
        delete_time=case((~_old_sources.c.must_stay, func.now())),
    )
    .returning(sources.c.digest, _old_sources.c.must_stay)
)
FINISH_SOURCE_REMOVAL = delete(sources).where(
    sources.c.digest == key_to_lock("digest"), sources.c.delete_time.is_not(None)
)
