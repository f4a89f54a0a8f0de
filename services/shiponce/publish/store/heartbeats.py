"""Keeping claims, taking them from the dead, and handing them over."""

from sqlalchemy import CTE, func, null, or_, select, update

from shiponce.publish.store.claims import expired, holds, running
from shiponce.publish.store.expressions import Query, arg, each, number, word
from shiponce.publish.store.rows import DEPLOYMENT_COLUMNS, Claim
from shiponce.publish.store.schema import apps, deployments

_mine = running & (apps.c.owner == arg("replica"))
_handed_over = running & apps.c.owner.is_(None)


def _locked(found: Query, skip_locked: bool = False) -> CTE:
    """Locks in one order, so that statements over many apps cannot deadlock."""
    # By an expression: given the bare key, the planner may walk every app along its index to save the sort.
    in_order = found.order_by(apps.c.project_id.concat(word("")))
    return in_order.with_for_update(of=apps, key_share=True, skip_locked=skip_locked).cte("locked")


_working = each(Claim)
_still_held = select(apps.c.project_id).where(
    apps.c.project_id == _working.c.project_id, holds(_working.c.deployment_id, _working.c.fence)
)
BEAT = update(apps).where(apps.c.project_id == _locked(_still_held).c.project_id).values(heartbeat_time=func.now())

_ownerless = _locked(
    select(apps.c.project_id, apps.c.owner).where(running, or_(expired, _handed_over)), skip_locked=True
)
_taken = (
    update(apps)
    .where(apps.c.project_id == _ownerless.c.project_id)
    .values(owner=arg("replica"), fence=apps.c.fence + 1, heartbeat_time=func.now())
    .returning(_ownerless.c.owner)
    .cte("taken")
)
# Returns counts alone: a long reply to a frozen replica would hold up the commit, and so the locks.
TAKE_OVER = select(
    func.count(_taken.c.owner).label("expired"), func.count().filter(_taken.c.owner.is_(None)).label("handed_over")
)

_leaving = _locked(select(apps.c.project_id).where(_mine))
HAND_OVER = update(apps).where(apps.c.project_id == _leaving.c.project_id).values(owner=null())

ANY_HANDED_OVER = select(apps.c.project_id).where(_handed_over).limit(1)

MY_CLAIMS = select(apps.c.project_id, apps.c.running_deployment_id, apps.c.fence).where(_mine)

# The deployment to run, if the claim still holds.
JOB = select(*DEPLOYMENT_COLUMNS, apps.c.slug.label("app_slug"), apps.c.url.label("app_url")).where(
    apps.c.project_id == arg("project_id"),
    holds(arg("deployment_id"), number("fence")),
    deployments.c.id == arg("deployment_id"),
)

# Stop calls that the orchestrator is owed.
STOPS_DUE = (
    select(deployments.c.project_id, deployments.c.id, deployments.c.stop_fence)
    .where(deployments.c.stop_fence.is_not(None))
    .limit(number("limit"))
)
STOPPED = update(deployments).where(deployments.c.id == arg("deployment_id")).values(stop_fence=null())
