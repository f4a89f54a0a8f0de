"""Checks a request for a preview or a custom domain against the app's routes.

The routes change only when a deployment starts or ends. The claim statement fails if one has done so since the app was
read, so what is checked here still holds when the request wins.
"""

import grpc

from shiponce.publish.claims.plans import Request
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store import routes
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import DeploymentRow
from shiponce.rpc import route_names
from shiponce.rpc.errors import Refusal, failed_precondition, not_found
from shiponce.v1.errors_pb2 import DomainTaken


async def route_of(database: Database, request: Request) -> str | None:
    """The name of the route that the request adds or removes, if it changes one. Raises a Refusal if it cannot."""
    match request.operation:
        case Operation.PREVIEW:
            return route_names.new_preview_name()
        case Operation.REMOVE_PREVIEW:
            return (await _find_preview(database, request)).route
        case Operation.ADD_DOMAIN:
            if not await has_domain(database, request.project_id, request.host):
                if not request.may_claim_host:  # The app had the host when its handler looked, and has just lost it.
                    raise failed_precondition(f"{request.host} has just been removed from this app. Add it again.")
                await _check_room_for_domain(database, request.project_id)
            return request.host
        case Operation.REMOVE_DOMAIN:
            if await owner_of(database, request.host) != request.project_id:
                raise not_found(f"This app has no domain {request.host}. List its domains, and name one of them.")
            return request.host
    return None


async def preview_to_promote(database: Database, request: Request) -> DeploymentRow:
    preview = await _find_preview(database, request)
    if preview.artifact is None:
        raise failed_precondition("The preview's files are lost. Make a new preview of its source, or publish that.")
    return preview


async def has_domain(database: Database, project_id: str, host: str) -> bool:
    """Returns False if the host is free, and raises a Refusal if another project has it."""
    owner = await owner_of(database, host)
    if owner not in (None, project_id):
        message = f"Another project has the domain {host}. Remove it there first, or ask the platform's operator."
        raise Refusal(grpc.StatusCode.ALREADY_EXISTS, message, DomainTaken(host=host))
    return owner is not None


async def owner_of(database: Database, host: str) -> str | None:
    row = await database.first_row(routes.OWNER, name=host)
    return row["project_id"] if row else None


async def _check_room_for_domain(database: Database, project_id: str) -> None:
    rows = await database.run(routes.ROUTES, project_id=project_id)
    if sum(not row["is_preview"] for row in rows) >= route_names.MAX_DOMAINS:
        raise failed_precondition(f"An app can have at most {route_names.MAX_DOMAINS} domains. Remove one first.")


async def _find_preview(database: Database, request: Request) -> DeploymentRow:
    for row in await database.run(routes.PREVIEWS, project_id=request.project_id):
        if row["id"] == request.preview_id:
            return DeploymentRow.from_row(row)
    raise not_found(
        f"This app has no preview {request.preview_id}. It may have failed, expired or been removed. "
        "List the app's previews, or make a new one."
    )
