"""The queue of webhooks."""

from sqlalchemy import Interval, delete, func, select, update

from shiponce.publish.store.expressions import integer_parameter, parameter
from shiponce.publish.store.logs import OUTCOME_COLUMNS
from shiponce.publish.store.schema import deliveries, deployments

_due = (
    select(deliveries.c.deployment_id, deliveries.c.sequence)
    .where(deliveries.c.due_time <= func.now())
    .order_by(deliveries.c.due_time)
    .limit(integer_parameter("limit"))
    .with_for_update(skip_locked=True)
    .cte("due")
)
# Hides deliveries from other replicas for a while. If this one dies, they fall due again.
LEASE = (
    update(deliveries)
    .where(deliveries.c.deployment_id == _due.c.deployment_id, deliveries.c.sequence == _due.c.sequence)
    .where(deployments.c.id == _due.c.deployment_id)
    .values(attempts=deliveries.c.attempts + 1, due_time=func.now() + parameter("lease", Interval))
    .returning(
        deliveries, *deployments.c["project_id", "slug", "operation", "requested_by", "labels"], *OUTCOME_COLUMNS
    )
)

_this_one = (
    deliveries.c.deployment_id == parameter("deployment_id"),
    deliveries.c.sequence == integer_parameter("sequence"),
)
DELIVERED = delete(deliveries).where(*_this_one)
POSTPONE = update(deliveries).where(*_this_one).values(due_time=func.now() + parameter("delay", Interval))
