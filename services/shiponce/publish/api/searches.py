"""Finds the apps or deployments that match a filter. The page token is the last id that has been looked at."""

import json
from datetime import timedelta
from typing import Any

from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.lifecycle import TERMINAL_STATES
from shiponce.publish.messages import to_app, to_deployment
from shiponce.publish.store import searches
from shiponce.publish.store.database import Database
from shiponce.publish.store.expressions import Query
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DeploymentState

# A search that no index narrows looks at no more than this many rows for one page.
ROWS_PER_PAGE = 100_000
# A page token with this prefix asks for the apps up to an id, instead of those after it. No id begins with it.
_UP_TO = "~"
_LONGEST_DURATION = timedelta(days=3650)


async def search_apps(database: Database, request: wire.SearchAppsRequest, caller: Caller) -> wire.SearchAppsResponse:
    size = paging.page_size(request.page_size)
    condition = _name_of("condition", request.condition, wire.AppCondition, "APP_CONDITION_")
    given = _filter_parameters(request.filter, caller, project_id="") | {"condition": condition, "limit": size + 1}
    boundary = paging.id_from_token(request.page_token.removeprefix(_UP_TO))
    if request.page_token.startswith(_UP_TO):
        return await _apps_up_to(database, given, boundary, size)
    return await _apps_after(database, given, boundary, size)


async def _apps_after(database: Database, given: dict[str, Any], after: str, size: int) -> wire.SearchAppsResponse:
    statement, find_end = _app_statements(given)
    range_end = await _range_end(database, find_end, given, after, paging.AFTER_EVERY_ID)
    rows = await database.run(statement, **given, after=after, last=range_end or paging.AFTER_EVERY_ID)
    page = paging.truncate_to_page_bytes(map(to_app, rows[:size]))
    return wire.SearchAppsResponse(
        apps=page,
        next_page_token=page[-1].project_id if len(rows) > len(page) else range_end,
        previous_page_token=after and _UP_TO + after,
    )


async def _apps_up_to(database: Database, given: dict[str, Any], last: str, size: int) -> wire.SearchAppsResponse:
    statement, find_end = _app_statements(given)
    range_end = await _range_end(database, searches.BACKWARD.get(find_end), given, "", last)
    rows = await database.run(searches.BACKWARD[statement], **given, after=range_end, last=last)
    page = paging.truncate_to_page_bytes(map(to_app, rows[:size]))
    first_left_out = rows[len(page)]["project_id"] if len(rows) > len(page) else range_end
    return wire.SearchAppsResponse(
        apps=page[::-1], next_page_token=last, previous_page_token=first_left_out and _UP_TO + first_left_out
    )


def _app_statements(given: dict[str, Any]) -> tuple[Query, Query | None]:
    """The statement that finds the apps and, if no index narrows it, the one that finds where its range ends."""
    if given["project_id"]:
        return searches.APP_OF_PROJECT, None
    if given["condition"] == "PUBLISHING" or given["longer_than"] is not None:
        return searches.RUNNING_APPS, None
    if given["condition"] in ("SUSPENDED", "FROZEN"):
        return searches.RESTRICTED_APPS, None
    if given["tenant"]:
        return searches.APPS_OF_TENANT_IN_RANGE, searches.APP_RANGE_END_OF_TENANT
    return searches.APPS_IN_RANGE, searches.APP_RANGE_END


async def _range_end(database: Database, find_end: Query | None, given: dict[str, Any], after: str, last: str) -> str:
    """The id at which this call stops looking. It is empty if the call can look at all the apps that are left."""
    if find_end is None:
        return ""
    row = await database.first_row(find_end, **given, after=after, last=last, rows=ROWS_PER_PAGE)
    return row["project_id"] if row else ""


async def search_deployments(
    database: Database, request: wire.SearchDeploymentsRequest, caller: Caller
) -> wire.SearchDeploymentsResponse:
    size = paging.page_size(request.page_size, paging.MAX_DEPLOYMENTS_PER_PAGE)
    state = _name_of("state", request.state, DeploymentState, "DEPLOYMENT_STATE_")
    before = paging.id_from_token(request.page_token) or paging.AFTER_EVERY_ID
    given = _filter_parameters(request.filter, caller, request.project_id)
    given |= {"state": state, "before": before, "limit": size + 1}

    range_end = None
    if given["project_id"]:
        statement = searches.DEPLOYMENTS_OF_PROJECT
    elif (state and state not in TERMINAL_STATES) or given["longer_than"] is not None:
        statement = searches.ACTIVE_DEPLOYMENTS
    elif given["tenant"] and not await database.first_row(searches.TENANT_HAS_MANY, **given, rows=ROWS_PER_PAGE):
        statement = searches.DEPLOYMENTS_OF_TENANT
    else:
        statement = searches.DEPLOYMENTS_IN_RANGE
        if end := await database.first_row(searches.DEPLOYMENT_RANGE_END, before=before, rows=ROWS_PER_PAGE):
            range_end = end["id"]

    rows = await database.run(statement, **given, last=range_end or "")
    page = paging.truncate_to_page_bytes(map(to_deployment, rows[:size]))
    next_token = page[-1].id if len(rows) > len(page) else range_end
    return wire.SearchDeploymentsResponse(deployments=page, next_page_token=next_token or "")


def _filter_parameters(wanted: wire.SearchFilter, caller: Caller, project_id: str) -> dict[str, Any]:
    fields.check_optional_id("project_id", project_id)
    fields.check_optional_id("filter.tenant", wanted.tenant)
    fields.check_text("filter.text", wanted.text)
    fields.check_labels(wanted.labels)
    longer_than = None
    if wanted.HasField("running_longer_than"):
        if not 0 <= wanted.running_longer_than.seconds <= _LONGEST_DURATION.total_seconds():
            raise invalid("filter.running_longer_than", "must be from zero to ten years.")
        longer_than = wanted.running_longer_than.ToTimedelta()
    only_project, only_tenant = caller.narrow(project_id, wanted.tenant)
    return {
        "project_id": only_project,
        "tenant": only_tenant,
        "text": wanted.text.lower() or None,
        "labels": json.dumps(dict(wanted.labels)) if wanted.labels else None,
        "longer_than": longer_than,
    }


def _name_of(field: str, value: int, enum: Any, prefix: str) -> str | None:
    """Returns None for the unspecified value."""
    if value not in enum.values():
        raise invalid(field, "is not a value that this service knows. Upgrade the service, or leave it out.")
    return str(enum.Name(value)).removeprefix(prefix) if value else None
