"""The statements by which rekey finds stored variables, and replaces them with the same ones under another key."""

from sqlalchemy import Column, LargeBinary, Table, func, insert, select, true, update
from sqlalchemy.dialects.postgresql import JSONB

from shiponce.publish.store.expressions import Query, constant, integer_parameter, key_to_lock, parameter
from shiponce.publish.store.schema import apps, audit, deployments, replicas


def _page(table: Table, key: Column[str]) -> Query:
    """Every row counts towards the limit, so that the work is limited even if few rows have variables."""
    rows = select(key.label("key"), table.c.project_id, table.c.variables).where(key > parameter("after"))
    return rows.order_by(key).limit(integer_parameter("limit"))


def _replace(table: Table, key: Column[str]) -> Query:
    """Returns no row, and changes nothing, if the stored variables are no longer those in `seen`."""
    # Without this, the trigger of migration 0008 would refuse to change a suspended app's variables.
    is_maintenance = func.set_config(constant("shiponce_statement.is_maintenance"), constant("on"), true())
    replaced = (
        update(table)
        .where(key == key_to_lock(str(key.name)), table.c.variables == parameter("seen", LargeBinary))
        .values({name: parameter(name, LargeBinary) for name in ("variables", "variables_digest")})
        .returning(is_maintenance.label("setting"))
        .cte("replaced")
    )
    return select(replaced)


APPS = _page(apps, apps.c.project_id)
REPLACE_APPS = _replace(apps, apps.c.project_id)
DEPLOYMENTS = _page(deployments, deployments.c.id)
REPLACE_DEPLOYMENTS = _replace(deployments, deployments.c.id)

# The running replicas that encrypt with another key than this one does.
OTHER_REPLICAS = select(replicas.c.name).where(
    replicas.c.resume_time > func.now(),
    replicas.c.secret_key_id.is_distinct_from(parameter("secret_key_id", LargeBinary)),
)
RECORD = insert(audit).values(
    action=constant("rekey"), credential=key_to_lock("credential"), details=parameter("details", JSONB)
)
