"""Changes to an app that are no deployment: registering it, and its variables."""

from sqlalchemy import LargeBinary, select
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.claims import running
from shiponce.publish.store.expressions import arg, insert_from
from shiponce.publish.store.schema import apps, deployments, slugs

_registered = (
    insert(apps)
    .values(project_id=arg("project_id"), slug=arg("slug"), url=arg("url"), fence=1)
    .on_conflict_do_update(
        index_elements=["project_id"],
        # A higher fence voids any plan that was made before the app existed.
        set_={"slug": arg("slug"), "url": arg("url"), "fence": apps.c.fence + 1},
        where=apps.c.slug.is_(None) & ~running,
    )
    .returning(apps.c.project_id, apps.c.slug)
    .cte("registered")
)
REGISTER = insert_from(slugs, select(_registered)).on_conflict_do_nothing(index_elements=["project_id", "slug"])

VARIABLES = select(apps.c.variables).where(apps.c.project_id == arg("project_id"))
DEPLOYMENT_VARIABLES = select(deployments.c.variables).where(deployments.c.id == arg("deployment_id"))

_variables = {name: arg(name, LargeBinary) for name in ("variables", "variables_digest")}
# Returns no row if another caller changed them since they were read.
REPLACE_VARIABLES = (
    insert(apps)
    .values(project_id=arg("project_id"), **_variables)
    .on_conflict_do_update(
        index_elements=["project_id"],
        set_=_variables,
        where=apps.c.variables.is_not_distinct_from(arg("seen", LargeBinary)),
    )
    .returning(apps.c.project_id)
)
