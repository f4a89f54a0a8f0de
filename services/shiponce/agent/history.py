"""Finds deployments in an app's history. Previews, domains and imports are there too, among the releases."""

from collections.abc import Callable
from contextlib import suppress

from shiponce.client import AsyncClient, Deployment, NotFound
from shiponce.v1 import deployment_pb2 as pb

# These neither change the live release nor build any files, so they say nothing about the agent's code.
SIDE_OPERATIONS = (
    pb.OPERATION_REMOVE_PREVIEW,
    pb.OPERATION_ADD_DOMAIN,
    pb.OPERATION_REMOVE_DOMAIN,
    pb.OPERATION_IMPORT_DATA,
)
# A search reads these pages in turn, and gives up after the last. The first is nearly always enough.
_PAGE_SIZES = (10, 200, 200, 200, 200, 200)


async def get_history(client: AsyncClient, project_id: str, count: int) -> list[Deployment]:
    """Returns the newest deployments, newest first."""
    with suppress(NotFound):
        return list((await client.list_deployments(project_id, page_size=count)).deployments)
    return []


async def find_newest(
    client: AsyncClient, project_id: str, matches: Callable[[Deployment], bool] = lambda _: True
) -> Deployment:
    """Returns the newest deployment that matches, or an empty message if there is none."""
    page_token = ""
    with suppress(NotFound):
        for page_size in _PAGE_SIZES:
            page = await client.list_deployments(project_id, page_size=page_size, page_token=page_token)
            if found := next(filter(matches, page.deployments), None):
                return found
            if not (page_token := page.next_page_token):
                break
    return Deployment()


def is_build_or_release(deployment: Deployment) -> bool:
    return deployment.operation not in SIDE_OPERATIONS


def changes_what_is_live(deployment: Deployment) -> bool:
    return is_build_or_release(deployment) and deployment.operation != pb.OPERATION_PREVIEW
