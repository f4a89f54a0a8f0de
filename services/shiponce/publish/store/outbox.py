"""The queue of webhooks. The statement that commits a change of state also adds its row to `deliveries`."""

from sqlalchemy import Interval, Text, all_, delete, func, select, update
from sqlalchemy.dialects.postgresql import ARRAY, distinct_on

from shiponce.publish.store.expressions import integer_parameter, key_to_lock, parameter
from shiponce.publish.store.logs import OUTCOME_COLUMNS
from shiponce.publish.store.schema import deliveries, deployments

# As a subquery, this is looked up by key for each delivery, and the deliveries are read in the order of their index.
_project_id = select(deployments.c.project_id).where(deployments.c.id == deliveries.c.deployment_id).scalar_subquery()

_longest_due = (
    select(deliveries, _project_id.label("project_id"))
    .where(deliveries.c.due_time <= func.now())
    .where(_project_id != all_(parameter("busy_projects", ARRAY(Text))))
    .order_by(deliveries.c.due_time)
    .limit(integer_parameter("limit"))
    .with_for_update(skip_locked=True)
    .cte("longest_due")
)
_one_per_project = (
    select(_longest_due.c.deployment_id, _longest_due.c.sequence)
    .ext(distinct_on(_longest_due.c.project_id))
    .order_by(_longest_due.c.project_id, _longest_due.c.due_time, _longest_due.c.app_sequence)
    .cte("one_per_project")
)
# Takes up to `limit` due deliveries, each of a different project that is not busy. It may take fewer though more are
# due, so repeat it until it takes none. They fall due again after `lease`, so another replica sends them if this one
# dies.
LEASE = (
    update(deliveries)
    .where(deliveries.c.deployment_id == _one_per_project.c.deployment_id)
    .where(deliveries.c.sequence == _one_per_project.c.sequence)
    .where(deployments.c.id == _one_per_project.c.deployment_id)
    .values(attempts=deliveries.c.attempts + 1, due_time=func.now() + parameter("lease", Interval))
    .returning(
        deliveries,
        *deployments.c["project_id", "slug", "operation", "route", "requested_by", "labels"],
        *OUTCOME_COLUMNS,
    )
)

_is_given_delivery = (
    deliveries.c.deployment_id == key_to_lock("deployment_id"),
    deliveries.c.sequence == integer_parameter("sequence"),
)
REMOVE = delete(deliveries).where(*_is_given_delivery)
POSTPONE = update(deliveries).where(*_is_given_delivery).values(due_time=func.now() + parameter("delay", Interval))
