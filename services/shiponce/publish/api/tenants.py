"""Sets and reads tenants' limits, and reports their usage."""

import json
from datetime import date

from shiponce.client.operator_methods import LIMIT_NAMES
from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.store import tenants
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.refusals import UNASSIGNED_PREFIX
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid
from shiponce.v1 import tenants_pb2 as wire

LARGEST_LIMIT = 10**18


async def set_limits(database: Database, request: wire.SetLimitsRequest, caller: Caller) -> wire.SetLimitsResponse:
    fields.check_optional_id("tenant", request.tenant)
    fields.check_text("reason", request.reason)
    maximums = {field.name: maximum for field, maximum in request.set.ListFields()}
    if max(maximums.values(), default=0) > LARGEST_LIMIT:
        raise invalid("set", f"has a limit over {LARGEST_LIMIT:,}. For no limit, set 0.")
    if not set(request.unset) <= set(LIMIT_NAMES) - maximums.keys():
        raise invalid("unset", f"may name only limits that are not also being set, from {', '.join(LIMIT_NAMES)}.")

    changes = {name: str(maximum) for name, maximum in maximums.items()} | dict.fromkeys(request.unset, "unset")
    await database.run(
        tenants.SET_LIMITS,
        tenant=request.tenant,
        maximums=json.dumps(maximums),
        unset=list(request.unset),
        **entry_parameters(caller.credential, reason=request.reason, **changes),
    )
    limits = await get_limits(database, request.tenant)
    return wire.SetLimitsResponse(own=limits.own, effective=limits.effective)


async def get_limits(database: Database, tenant: str) -> wire.GetLimitsResponse:
    fields.check_optional_id("tenant", tenant)
    rows = [row for row in await database.run(tenants.LIMITS, tenant=tenant) if row["name"] in LIMIT_NAMES]
    defaults = {row["name"]: row["maximum"] for row in rows if not row["tenant"]}
    own = {row["name"]: row["maximum"] for row in rows if row["tenant"] == tenant}
    return wire.GetLimitsResponse(own=wire.Limits(**own), effective=wire.Limits(**defaults | own))


async def list_usage(database: Database, request: wire.ListUsageRequest) -> wire.ListUsageResponse:
    """The page token is the first account of the page."""
    fields.check_optional_id("tenant", request.tenant)
    paging.id_from_token(request.page_token.removeprefix(UNASSIGNED_PREFIX))
    first_day = _day("first_day", request.first_day) or date.min
    last_day = _day("last_day", request.last_day) or date.max
    if last_day < first_day:
        raise invalid("last_day", "is before first_day. Swap them.")
    size = paging.page_size(request.page_size)
    rows = await database.run(
        tenants.USAGE,
        first=request.tenant or request.page_token,
        last=request.tenant or paging.AFTER_EVERY_ID,
        first_day=first_day,
        last_day=last_day,
        limit=size + 1,
    )
    next_token = rows[size]["account"] if len(rows) > size else ""
    return wire.ListUsageResponse(usage=map(_to_usage, rows[:size]), next_page_token=next_token)


def _day(field: str, text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise invalid(field, "must be a day in the form 2026-01-31.") from None


def _to_usage(row: Row) -> wire.Usage:
    return wire.Usage(
        tenant=row["account"].removeprefix(UNASSIGNED_PREFIX),
        is_unassigned_app=row["account"].startswith(UNASSIGNED_PREFIX),
        builds=row["builds"],
        build_seconds=round(row["build_seconds"], 3),
        stored_bytes=row["stored_bytes"],
    )
