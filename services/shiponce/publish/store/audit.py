"""The statements of the audit log. The claim statement adds the entries for deployments."""

import json
from typing import Any

from sqlalchemy import CTE, insert, null, select
from sqlalchemy.dialects.postgresql import JSONB

from shiponce.publish.store.expressions import Expression, Query, constant, integer_parameter, parameter
from shiponce.publish.store.schema import audit


def entry_for(changed: CTE, action: str, *conditions: Expression) -> CTE:
    """A CTE that adds an audit entry for each row of `changed`, which has a project id, a tenant or both.

    Its statement takes the parameters that `entry_parameters` returns.
    """
    subject = [changed.c.get(name, null()) for name in ("project_id", "tenant")]
    entry = select(constant(action), parameter("credential"), *subject, parameter("details", JSONB))
    columns = ["action", "credential", "project_id", "tenant", "details"]
    return insert(audit).from_select(columns, entry.select_from(changed).where(*conditions)).cte("audited")


def entry_parameters(credential: str, /, **details: str) -> dict[str, Any]:
    """Returns the statement parameters for an audit entry. Empty details are left out."""
    return {"credential": credential, "details": json.dumps({name: text for name, text in details.items() if text})}


def _newest_first(*conditions: Expression) -> Query:
    page = select(audit).where(audit.c.id < integer_parameter("before"), *conditions)
    return page.order_by(audit.c.id.desc()).limit(integer_parameter("limit"))


ENTRIES = _newest_first()
ENTRIES_OF_PROJECT = _newest_first(audit.c.project_id == parameter("project_id"))
ENTRIES_OF_TENANT = _newest_first(audit.c.tenant == parameter("tenant"))
