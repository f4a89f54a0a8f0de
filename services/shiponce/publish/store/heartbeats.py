"""Keeping claims, taking them from the dead, and handing them over."""

from sqlalchemy import func, null, or_, select, update

from shiponce.publish.store.claims import expired, running
from shiponce.publish.store.records import DEPLOYMENT_COLUMNS, Claim
from shiponce.publish.store.schema import apps, deployments
from shiponce.publish.store.sql import Expression, Query, arg, each, number

_mine = running & (apps.c.owner == arg("replica"))
_handed_over = running & apps.c.owner.is_(None)


def _locked(found: Query, skip_locked: bool = False) -> Expression:
    """Locks in one order, so that statements over many apps cannot deadlock."""
    in_order = found.order_by(apps.c.project_id).with_for_update(of=apps, key_share=True, skip_locked=skip_locked)
    return apps.c.project_id == in_order.cte("locked").c.project_id


_working = each(Claim)
_still_held = select(apps.c.project_id).where(
    apps.c.project_id == _working.c.project_id,
    apps.c.running_deployment_id == _working.c.deployment_id,
    apps.c.fence == _working.c.fence,
)
BEAT = update(apps).where(_locked(_still_held)).values(heartbeat_time=func.now())

TAKE_OVER = (
    update(apps)
    .where(_locked(select(apps.c.project_id).where(running, or_(expired, _handed_over)), skip_locked=True))
    .values(owner=arg("replica"), fence=apps.c.fence + 1, heartbeat_time=func.now())
)

HAND_OVER = update(apps).where(_locked(select(apps.c.project_id).where(_mine))).values(owner=null())

ANY_HANDED_OVER = select(apps.c.project_id).where(_handed_over).limit(1)

MY_CLAIMS = select(apps.c.project_id, apps.c.running_deployment_id, apps.c.fence).where(_mine)

# The deployment to run, if the claim still holds.
JOB = select(*DEPLOYMENT_COLUMNS, apps.c.slug.label("app_slug"), apps.c.url.label("app_url")).where(
    apps.c.project_id == arg("project_id"),
    apps.c.running_deployment_id == arg("deployment_id"),
    apps.c.fence == number("fence"),
    deployments.c.id == arg("deployment_id"),
)

# Stop calls that the orchestrator is owed.
STOPS_DUE = (
    select(deployments.c.project_id, deployments.c.id, deployments.c.stop_fence)
    .where(deployments.c.stop_fence.is_not(None))
    .limit(number("limit"))
)
STOPPED = update(deployments).where(deployments.c.id == arg("deployment_id")).values(stop_fence=null())
