"""The changes to an app that are not deployments: registering it, and replacing its variables."""

from sqlalchemy import LargeBinary, select
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.expressions import key_to_lock, parameter
from shiponce.publish.store.schema import apps, deployments, slugs

_registered = (
    insert(apps)
    .values(project_id=key_to_lock("project_id"), slug=parameter("slug"), url=parameter("url"), fence=1)
    .on_conflict_do_update(
        index_elements=["project_id"],
        # The fence rises, so that a plan that was made before the app existed can no longer apply.
        set_={"slug": parameter("slug"), "url": parameter("url"), "fence": apps.c.fence + 1},
        where=apps.c.slug.is_(None) & apps.c.running_deployment_id.is_(None),
    )
    .returning(apps.c.project_id, apps.c.slug)
    .cte("registered")
)
# Creates a live app and reserves its slug. It changes nothing if the app exists.
REGISTER = (
    insert(slugs)
    .from_select(["project_id", "slug"], select(_registered))
    .on_conflict_do_nothing(index_elements=["project_id", "slug"])
)

VARIABLES = select(apps.c.variables).where(apps.c.project_id == parameter("project_id"))
DEPLOYMENT_VARIABLES = select(deployments.c.variables).where(deployments.c.id == parameter("deployment_id"))

_new_variables = {name: parameter(name, LargeBinary) for name in ("variables", "variables_digest")}
# Returns no row, and changes nothing, if the stored variables are no longer those in `seen`.
REPLACE_VARIABLES = (
    insert(apps)
    .values(project_id=key_to_lock("project_id"), **_new_variables)
    .on_conflict_do_update(
        index_elements=["project_id"],
        set_=_new_variables,
        where=apps.c.variables.is_not_distinct_from(parameter("seen", LargeBinary)),
    )
    .returning(apps.c.project_id)
)
