"""What retention removes. Each statement takes a bounded number of rows, and returns one for each."""

from sqlalchemy import CTE, and_, case, delete, func, or_, select, update

from shiponce.publish.store.expressions import Expression, Query, ago, arg, number
from shiponce.publish.store.schema import apps, deliveries, deployments, events, requests, sources

_live = deployments.alias("live")
_with_app = deployments.join(apps).outerjoin(_live, _live.c.id == apps.c.live_deployment_id)
# Running, waiting, live, the one before the live one, or open to a rollback.
_needed = func.coalesce(
    or_(
        deployments.c.end_time.is_(None),
        deployments.c.id == _live.c.id,
        deployments.c.id == _live.c.previous_deployment_id,
        and_(deployments.c.url.is_not(None), apps.c.retained_artifacts.has_key(deployments.c.artifact)),
    ),
    False,
)


def _any(found: Query) -> Expression:
    """EXISTS, looked up for each row. Without the OFFSET, the planner may read the whole table into a hash."""
    return found.offset(0).exists()


def _oldest(found: Query, time: Expression, age: str = "age") -> CTE:
    due = found.where(time < ago(age)).order_by(time).limit(number("limit"))
    return due.with_for_update(of=time.table, skip_locked=True).cte("due")


_logs = _oldest(select(deployments.c.id).where(deployments.c.log_expire_time.is_(None)), deployments.c.end_time)
LOGS = (
    update(deployments)
    .where(deployments.c.id == _logs.c.id)
    .values(log_expire_time=func.now())
    .returning(deployments.c.id)
    .add_cte(delete(events).where(events.c.deployment_id == _logs.c.id).cte("removed"))
)

_requests = _oldest(select(requests.c.project_id, requests.c.request_id), requests.c.create_time)
REQUESTS = (
    delete(requests)
    .where(requests.c.project_id == _requests.c.project_id, requests.c.request_id == _requests.c.request_id)
    .returning(requests.c.request_id)
)

_its_requests = select(requests.c.request_id).where(requests.c.project_id == deployments.c.project_id)
# What must stay has its clock set back to zero, so that no later sweep has to step over it.
_stays = or_(
    _needed,
    deployments.c.stop_fence.is_not(None),
    _any(_its_requests.where(requests.c.deployment_id == deployments.c.id)),
    _any(select(deliveries.c.sequence).where(deliveries.c.deployment_id == deployments.c.id)),
)
_old = _oldest(select(deployments.c.id, _stays.label("stays")).select_from(_with_app), deployments.c.log_expire_time)
_is_old = deployments.c.id == _old.c.id
HISTORY = select(_old.c.id).add_cte(
    update(deployments).where(_is_old, _old.c.stays).values(log_expire_time=func.now()).cte("kept"),
    delete(deployments).where(_is_old, ~_old.c.stays).cte("removed"),
)

_in_use = (
    select(deployments.c.id).select_from(_with_app).where(deployments.c.source_digest == sources.c.digest, _needed)
)
_unclaimed = or_(sources.c.delete_time.is_(None), sources.c.delete_time < ago("lease"))
_sources = _oldest(
    select(sources.c.digest, _any(_in_use).label("stays")).where(_unclaimed), sources.c.use_time, "source_retention"
)
# Marks the sources to remove from the source store; SOURCE_REMOVED follows for each.
SOURCES = (
    update(sources)
    .where(sources.c.digest == _sources.c.digest)
    .values(
        use_time=case((_sources.c.stays, func.now()), else_=sources.c.use_time),
        delete_time=case((~_sources.c.stays, func.now())),
    )
    .returning(sources.c.digest, _sources.c.stays)
)
SOURCE_REMOVED = delete(sources).where(sources.c.digest == arg("digest"), sources.c.delete_time.is_not(None))
