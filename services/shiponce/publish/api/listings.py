"""Lists apps and deployments, a page at a time."""

from shiponce.publish.messages import to_deployment
from shiponce.publish.snapshots import get_app
from shiponce.publish.store import reads
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid
from shiponce.v1.deployment_pb2 import Deployment
from shiponce.v1.publish_pb2 import (
    App,
    ListAppsRequest,
    ListAppsResponse,
    ListDeploymentsRequest,
    ListDeploymentsResponse,
)

DEFAULT_PAGE_SIZE = 100
MAX_APPS_PER_PAGE = 1000
MAX_DEPLOYMENTS_PER_PAGE = 200
# A page ends early at this size, so that it stays under a client's default limit of 4 MiB however large its labels are.
MAX_PAGE_BYTES = 3 << 20


async def list_apps(database: Database, request: ListAppsRequest, only_project_id: str | None) -> ListAppsResponse:
    """The page token is the last project id of the previous page."""
    size = _page_size(request.page_size, MAX_APPS_PER_PAGE)
    if request.page_token:
        fields.check_id("page_token", request.page_token)
    if only_project_id:
        rows = await database.run(reads.APP, project_id=only_project_id)
    else:
        # One more row than the page holds shows whether another page follows.
        rows = await database.run(reads.APPS, after=request.page_token, limit=size + 1)
    next_token = rows[size - 1]["project_id"] if len(rows) > size else ""
    return ListAppsResponse(apps=[App(**row) for row in rows[:size]], next_page_token=next_token)


async def list_deployments(database: Database, request: ListDeploymentsRequest) -> ListDeploymentsResponse:
    """The page token is the `number` of the last deployment of the previous page."""
    size = _page_size(request.page_size, MAX_DEPLOYMENTS_PER_PAGE)
    token = request.page_token
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):  # 18 digits always fit a bigint.
        raise invalid("page_token", "is not from a page of this list. Leave it empty to start again.")
    before = int(token) if token else reads.NO_NUMBER_LIMIT
    rows = await database.run(reads.DEPLOYMENTS, project_id=request.project_id, before=before, limit=size + 1)
    if not rows and not token:
        await get_app(database, request.project_id)  # This raises NOT_FOUND if the app does not exist.

    page: list[Deployment] = []
    page_bytes = 0
    for row in rows[:size]:
        page.append(to_deployment(row))
        page_bytes += page[-1].ByteSize()
        if page_bytes > MAX_PAGE_BYTES:
            break
    next_token = str(rows[len(page) - 1]["number"]) if len(rows) > len(page) else ""
    return ListDeploymentsResponse(deployments=page, next_page_token=next_token)


def _page_size(requested: int, largest: int) -> int:
    if requested < 0:
        raise invalid("page_size", "must not be negative.")
    return min(requested or DEFAULT_PAGE_SIZE, largest)
