"""Tells the orchestrator which previews and custom domains an app has after a deployment.

It gets the whole list, and not only the change. So a repeated call changes nothing, and the next change removes a
route that a restored database has forgotten. The trigger `update_routes` (migration 0010) records the same result.
"""

from shiponce.publish.lifecycle import Operation
from shiponce.publish.store import routes
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import DeploymentRow
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, RemoveRequest


async def fill_in_preview(database: Database, preview: DeploymentRow, request: ReleaseRequest) -> None:
    """The preview is served under its own name. If the app then has too many previews, the oldest go."""
    assert preview.route and preview.max_previews
    request.slug, request.previous_slug = preview.route, ""
    older = await _read_names(database, preview.project_id, of_previews=True)
    request.kept_previews.extend(older[: preview.max_previews - 1])


async def fill_in_remaining_routes(database: Database, deployment: DeploymentRow, request: RemoveRequest) -> None:
    """A domain that is being added has its row already, and a route that is being removed still has one."""
    of_previews = deployment.operation == Operation.REMOVE_PREVIEW
    names = await _read_names(database, deployment.project_id, of_previews)
    if deployment.operation != Operation.ADD_DOMAIN:
        names = [name for name in names if name != deployment.route]
    (request.kept_previews if of_previews else request.domains).extend(sorted(names))


async def _read_names(database: Database, project_id: str, of_previews: bool) -> list[str]:
    """Returns the newest first. It waits for the database for as long as that takes."""
    rows = await database.read_until_answered(routes.ROUTES, project_id=project_id)
    return [row["name"] for row in rows if row["is_preview"] == of_previews]
