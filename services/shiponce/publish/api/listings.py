"""Lists apps and deployments, a page at a time."""

from shiponce.publish.api import paging, searches
from shiponce.publish.api.callers import Caller
from shiponce.publish.messages import to_app, to_deployment
from shiponce.publish.snapshots import get_app
from shiponce.publish.store import reads
from shiponce.publish.store.database import Database
from shiponce.v1.publish_pb2 import (
    ListAppsRequest,
    ListAppsResponse,
    ListDeploymentsRequest,
    ListDeploymentsResponse,
    SearchAppsRequest,
)


async def list_apps(database: Database, request: ListAppsRequest, caller: Caller) -> ListAppsResponse:
    """The page token is the last project id of the previous page."""
    if caller.project_id or caller.tenant:
        search = SearchAppsRequest(page_size=request.page_size, page_token=request.page_token)
        found = await searches.search_apps(database, search, caller)
        return ListAppsResponse(apps=found.apps, next_page_token=found.next_page_token)
    size = paging.page_size(request.page_size)
    # One more row than the page holds shows whether another page follows.
    rows = await database.run(reads.APPS, after=paging.id_from_token(request.page_token), limit=size + 1)
    next_token = rows[size - 1]["project_id"] if len(rows) > size else ""
    return ListAppsResponse(apps=map(to_app, rows[:size]), next_page_token=next_token)


async def list_deployments(database: Database, request: ListDeploymentsRequest) -> ListDeploymentsResponse:
    """The page token is the `number` of the last deployment of the previous page."""
    size = paging.page_size(request.page_size, paging.MAX_DEPLOYMENTS_PER_PAGE)
    before = paging.number_from_token(request.page_token)
    rows = await database.run(reads.DEPLOYMENTS, project_id=request.project_id, before=before, limit=size + 1)
    if not rows and not request.page_token:
        await get_app(database, request.project_id)  # This raises NOT_FOUND if the app does not exist.
    page = paging.truncate_to_page_bytes(map(to_deployment, rows[:size]))
    next_token = str(rows[len(page) - 1]["number"]) if len(rows) > len(page) else ""
    return ListDeploymentsResponse(deployments=page, next_page_token=next_token)
