"""The statements by which reconcile reads apps, and brings them up to date with the orchestrator."""

from sqlalchemy import case, func, select

from shiponce.publish.lifecycle import Operation
from shiponce.publish.store.expressions import constant, integer_parameter, parameter
from shiponce.publish.store.schema import apps, deployments
from shiponce.publish.store.statements import SqlFile

# Reconcile records a release that only the orchestrator knew as a publish with a new id (see sql/catch_up.sql). The id
# that the orchestrator has for it is stored in `restored_deployment_id`, which no other publish sets.
_adopted_id = case((deployments.c.operation == constant(Operation.PUBLISH), deployments.c.restored_deployment_id))

APPS = (
    select(
        *apps.c["project_id", "fence", "last_sequence", "lost_commits", "slug", "running_deployment_id"],
        func.coalesce(_adopted_id, deployments.c.id).label("served_id"),
        deployments.c.labels,
    )
    .outerjoin_from(apps, deployments, deployments.c.id == apps.c.live_deployment_id)
    .where(apps.c.project_id > parameter("after"))
    .order_by(apps.c.project_id)
    .limit(integer_parameter("limit"))
)
FREE_SLUG = SqlFile.load("free_slug")
CATCH_UP = SqlFile.load("catch_up")
