"""The statements for what an app has apart from deployments: its registration, tenant, variables and freeze.

Each change that a caller asks for adds its own audit entry.
"""

from typing import NamedTuple

from sqlalchemy import Boolean, LargeBinary, func, null, select, update
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.lifecycle import Operation, State
from shiponce.publish.store.audit import entry_for
from shiponce.publish.store.expressions import batch_of, constant, key_to_lock, parameter
from shiponce.publish.store.schema import apps, deployments, slugs
from shiponce.publish.store.statements import SqlFile

_registered = (
    insert(apps)
    .values(project_id=key_to_lock("project_id"), slug=parameter("slug"), url=parameter("url"), fence=1)
    .on_conflict_do_update(
        index_elements=["project_id"],
        # The fence rises, so that a plan that was made before the app existed can no longer apply.
        set_={"slug": parameter("slug"), "url": parameter("url"), "fence": apps.c.fence + 1},
        where=apps.c.slug.is_(None) & apps.c.running_deployment_id.is_(None),
    )
    .returning(apps.c.project_id, apps.c.slug, apps.c.tenant)
    .cte("registered")
)
# Creates a live app and reserves its slug. It changes nothing if the app exists.
REGISTER = (
    insert(slugs)
    .from_select(["project_id", "slug"], select(_registered.c.project_id, _registered.c.slug))
    .on_conflict_do_nothing(index_elements=["project_id", "slug"])
    .add_cte(entry_for(_registered, "register"))
)

UPDATE_APP = SqlFile.load("update_app")
# Gives a project a row, so that UPDATE_APP has one to lock. An app with only this row does not exist for callers.
ADD_PROJECT = insert(apps).values(project_id=key_to_lock("project_id")).on_conflict_do_nothing()


class TenantLookup(NamedTuple):
    """An app whose tenant is to be read."""

    project_id: str


_lookup = batch_of(TenantLookup)
TENANTS = select(_lookup.c.n, apps.c.tenant).join_from(_lookup, apps, apps.c.project_id == _lookup.c.project_id)
TOKEN_GENERATION = select(apps.c.token_generation).where(apps.c.project_id == parameter("project_id"))
VARIABLES = select(apps.c.variables).where(apps.c.project_id == parameter("project_id"))
DEPLOYMENT_VARIABLES = select(*deployments.c["variables", "operation"]).where(
    deployments.c.id == parameter("deployment_id")
)

_new_variables = {name: parameter(name, LargeBinary) for name in ("variables", "variables_digest")}
_replaced = (
    insert(apps)
    .values(project_id=key_to_lock("project_id"), **_new_variables)
    .on_conflict_do_update(
        index_elements=["project_id"],
        set_=_new_variables,
        where=apps.c.variables.is_not_distinct_from(parameter("seen", LargeBinary)),
    )
    .returning(apps.c.project_id, apps.c.tenant)
    .cte("replaced")
)
# Returns no row, and changes nothing, if the stored variables are no longer those in `seen`.
REPLACE_VARIABLES = select(_replaced).add_cte(entry_for(_replaced, "update_variables", parameter("differs", Boolean)))

_the_app = update(apps).where(apps.c.project_id == key_to_lock("project_id")).returning(*apps.c["project_id", "tenant"])
_frozen = (
    _the_app.where(apps.c.freeze_reason.is_distinct_from(parameter("reason")), apps.c.slug.is_not(None))
    .values(freeze_time=func.coalesce(apps.c.freeze_time, func.now()), freeze_reason=parameter("reason"))
    .cte("frozen")
)
FREEZE = select(_frozen).add_cte(entry_for(_frozen, "freeze"))
_unfrozen = _the_app.where(apps.c.freeze_time.is_not(None)).values(freeze_time=null(), freeze_reason=null()).cte()
UNFREEZE = select(_unfrozen).add_cte(entry_for(_unfrozen, "unfreeze"))

_exported = select(*apps.c["project_id", "tenant"]).where(apps.c.project_id == key_to_lock("project_id")).cte()
# An export changes nothing, but it hands out everything that the app has stored, so it is audited too.
RECORD_EXPORT = select(_exported).add_cte(entry_for(_exported, "export_data"))

# It has no row if the project's history has no delete.
TENANT_CHANGED_SINCE_DELETE = (
    select(deployments.c.tenant.is_distinct_from(apps.c.tenant).label("has_changed"))
    .join_from(deployments, apps)
    .where(deployments.c.project_id == parameter("project_id"))
    .where(deployments.c.operation == constant(Operation.DELETE), deployments.c.state == constant(State.SUCCEEDED))
    .order_by(deployments.c.number.desc())
    .limit(1)
)
