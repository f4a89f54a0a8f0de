"""The statements that filter apps and deployments.

Each filter's parameter is NULL if the caller sets no such condition. There is a statement for each index that can
narrow a search. A search that no index can narrow reads only a range of primary keys, so that its work is limited. A
`*_RANGE_END` statement first finds where that range ends.
"""

from sqlalchemy import Interval, Text, and_, case, func, or_, select
from sqlalchemy.dialects.postgresql import JSONB, array
from sqlalchemy.sql.selectable import FromClause

from shiponce.publish.lifecycle import State
from shiponce.publish.store.expressions import Expression, Query, ago, constant, integer_parameter, parameter
from shiponce.publish.store.reads import all_apps, all_deployments, last_ended
from shiponce.publish.store.schema import apps, deployments

_is_tenants = apps.c.tenant == parameter("tenant")
_is_project = apps.c.project_id == parameter("project_id")
_has_claim = apps.c.running_deployment_id.is_not(None)
_is_restricted = or_(apps.c.suspend_time.is_not(None), apps.c.freeze_time.is_not(None))


def _if_given(name: str, condition: Expression, sql_type: object = Text) -> Expression:
    return or_(parameter(name, sql_type).is_(None), condition)


def _has_text(table: FromClause) -> Expression:
    """The caller passes the text in lower case."""
    names = func.lower(table.c.project_id).concat(constant(" ")).concat(func.coalesce(table.c.slug, constant("")))
    return _if_given("text", func.strpos(names, parameter("text")) > 0)


def _of_deployment(deployment_id: Expression, column: str) -> Expression:
    other = deployments.alias()
    return select(other.c[column]).where(other.c.id == deployment_id).scalar_subquery()


def _apps_where(*conditions: Expression) -> Query:
    is_live = and_(apps.c.url.is_not(None), apps.c.offline.is_not(True))
    by_condition = {
        "LIVE": is_live,
        "NOT_LIVE": ~is_live,
        "PUBLISHING": _has_claim,
        "FAILED": last_ended("state").scalar_subquery() == constant(State.FAILED),
        "SUSPENDED": apps.c.suspend_time.is_not(None),
        "FROZEN": apps.c.freeze_time.is_not(None),
    }
    has_condition = case(*((parameter("condition") == constant(name), holds) for name, holds in by_condition.items()))
    has_labels = _of_deployment(apps.c.live_deployment_id, "labels").op("@>", is_comparison=True)
    is_slow = _of_deployment(apps.c.running_deployment_id, "create_time") < ago("longer_than")
    return (
        all_apps.where(*conditions, _has_text(apps))
        .where(apps.c.project_id > parameter("after"), apps.c.project_id <= parameter("last"))
        .where(_if_given("tenant", _is_tenants), _if_given("condition", has_condition))
        .where(_if_given("labels", has_labels(parameter("labels", JSONB)), JSONB))
        .where(_if_given("longer_than", is_slow, Interval))
        .order_by(apps.c.project_id)
        .limit(integer_parameter("limit"))
    )


def _ids_of(column: Expression, *conditions: Expression) -> Expression:
    """The values as one array, so that the planner finds them first, and then looks each up by key."""
    return func.any(func.array(select(column).where(*conditions).correlate(None).scalar_subquery()))


APP_RANGE_END = (
    select(apps.c.project_id)
    .where(apps.c.project_id > parameter("after"), apps.c.project_id <= parameter("last"))
    .order_by(apps.c.project_id)
    .offset(integer_parameter("rows"))
    .limit(1)
)
APPS_IN_RANGE = _apps_where()
APP_RANGE_END_OF_TENANT = APP_RANGE_END.where(_is_tenants)
APPS_OF_TENANT_IN_RANGE = _apps_where(_is_tenants)
RUNNING_APPS = _apps_where(apps.c.project_id == _ids_of(apps.c.project_id, _has_claim))
RESTRICTED_APPS = _apps_where(_is_restricted)
APP_OF_PROJECT = _apps_where(_is_project)
# For each of those statements, the one that reads from the highest project id downwards.
BACKWARD: dict[Query | None, Query] = {
    statement: statement.order_by(None).order_by(apps.c.project_id.desc())
    for statement in (
        *(APP_RANGE_END, APP_RANGE_END_OF_TENANT, APPS_IN_RANGE, APPS_OF_TENANT_IN_RANGE),
        *(RUNNING_APPS, RESTRICTED_APPS, APP_OF_PROJECT),
    )
}


def _deployments_where(*conditions: Expression) -> Query:
    is_slow = and_(deployments.c.end_time.is_(None), deployments.c.create_time < ago("longer_than"))
    return (
        all_deployments.where(*conditions, deployments.c.id < parameter("before"), _has_text(deployments))
        .where(_if_given("tenant", _is_tenants), _if_given("state", deployments.c.state == parameter("state")))
        .where(_if_given("labels", deployments.c.labels.contains(parameter("labels", JSONB)), JSONB))
        .where(_if_given("longer_than", is_slow, Interval))
        .order_by(deployments.c.id.desc())  # An id starts with the time.
        .limit(integer_parameter("limit"))
    )


DEPLOYMENT_RANGE_END = (
    select(deployments.c.id)
    .where(deployments.c.id < parameter("before"))
    .order_by(deployments.c.id.desc())
    .offset(integer_parameter("rows"))
    .limit(1)
)
DEPLOYMENTS_IN_RANGE = _deployments_where(deployments.c.id >= parameter("last"))
_active_id = func.unnest(array([apps.c.running_deployment_id, apps.c.waiting_deployment_id]))
ACTIVE_DEPLOYMENTS = _deployments_where(deployments.c.id == _ids_of(_active_id, _has_claim))
_of_its_app = deployments.c.project_id == apps.c.project_id
DEPLOYMENTS_OF_TENANT = _deployments_where(deployments.c.id == _ids_of(deployments.c.id, _of_its_app, _is_tenants))
DEPLOYMENTS_OF_PROJECT = _deployments_where(deployments.c.id == _ids_of(deployments.c.id, _of_its_app, _is_project))
# It returns a row if the tenant has more than `rows` deployments.
TENANT_HAS_MANY = select(deployments.c.id).where(_of_its_app, _is_tenants).offset(integer_parameter("rows")).limit(1)
