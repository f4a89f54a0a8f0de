"""The statements that read an app's previews and custom domains, and keep its unverified domains.

No statement here adds or deletes a route. The triggers of migration 0010 do that, as deployments start and end.
"""

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.lifecycle import Operation, State
from shiponce.publish.store.audit import entry_for
from shiponce.publish.store.expressions import constant, has_rows, integer_parameter, key_to_lock, parameter
from shiponce.publish.store.reads import all_deployments
from shiponce.publish.store.schema import apps, deployments, routes, unverified_domains

_is_projects = routes.c.project_id == parameter("project_id")
# Newest first.
ROUTES = select(routes).where(_is_projects).order_by(routes.c.number.desc())
OWNER = select(routes.c.project_id).where(routes.c.name == parameter("name"))

_later, _live = deployments.alias("later"), deployments.alias("live")
_changes_the_release = [constant(each) for each in (Operation.PUBLISH, Operation.PROMOTE, Operation.ROLLBACK)]
_published_since = has_rows(
    select(_later.c.id)
    .where(_later.c.project_id == deployments.c.project_id, _later.c.end_time > deployments.c.create_time)
    .where(_later.c.state == constant(State.SUCCEEDED), _later.c.operation.in_(_changes_the_release))
    .where(_later.c.artifact.is_distinct_from(deployments.c.artifact))
).label("published_since")
_live_artifact = select(_live.c.artifact).where(_live.c.id == apps.c.live_deployment_id).scalar_subquery()
PREVIEWS = (
    all_deployments.add_columns(_published_since, (deployments.c.artifact == _live_artifact).label("promoted"))
    .join(routes, routes.c.deployment_id == deployments.c.id)
    .where(_is_projects, routes.c.is_preview)
    .order_by(routes.c.number.desc())
)
PUBLISHED_SINCE = select(_published_since).select_from(deployments).where(deployments.c.id == parameter("preview_id"))

_unverified = unverified_domains.c
_of_project = _unverified.project_id == parameter("project_id")
UNVERIFIED = select(unverified_domains).where(_of_project)

_has_room = select(func.count()).where(_of_project).scalar_subquery() < integer_parameter("limit")
_tenant = select(apps.c.tenant).where(apps.c.project_id == parameter("project_id")).scalar_subquery().label("tenant")
_added = (
    insert(unverified_domains)
    .from_select(
        ["project_id", "host", "proof"],
        select(key_to_lock("project_id"), parameter("host"), parameter("proof")).where(_has_room),
    )
    .on_conflict_do_nothing()
    .returning(_unverified.project_id, _tenant)
    .cte("added")
)
# Returns no row if the project has asked for the host already, or has `limit` unverified domains.
ADD_UNVERIFIED = select(_added).add_cte(entry_for(_added, "request_domain"))

_removed = (
    delete(unverified_domains)
    .where(_unverified.project_id == key_to_lock("project_id"), _unverified.host == parameter("host"))
    .returning(_unverified.project_id, _tenant)
    .cte("removed")
)
REMOVE_UNVERIFIED = select(_removed).add_cte(entry_for(_removed, "remove_domain"))
