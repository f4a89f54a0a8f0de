"""The routes that are one SDK call each."""

from typing import Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import AsyncClient, InvalidArgument, Source, safe_text
from shiponce.client.naming import slug_for
from shiponce.console import bodies, shapes
from shiponce.console.callers import client_for

APPS_PER_PAGE = 500
DEPLOYMENTS_PER_PAGE = 20
OUTPUT_LINES = 1000


class _Source(bodies.Body):
    archive_digest: str | None = None
    reference: str | None = None


class _Change(bodies.Body):
    request_id: str = ""
    requested_by: str = "console"


class _Publish(_Change):
    source: _Source
    slug: str = ""
    on_conflict: Literal["reject", "queue", "replace"] = "reject"
    labels: dict[str, str] = Field({})


class _Rollback(_Change):
    deployment_id: str = ""


async def list_apps(request: Request) -> JSONResponse:
    token = request.query_params.get("pageToken", "")
    page = await client_for(request).list_apps(page_size=APPS_PER_PAGE, page_token=token)
    return JSONResponse({"apps": [shapes.app(app) for app in page.apps], "nextPageToken": page.next_page_token})


async def get_app(request: Request) -> JSONResponse:
    return JSONResponse(shapes.app(await client_for(request).get_app(request.path_params["project"])))


async def history(client: AsyncClient, project_id: str, page_token: str = "") -> shapes.Json:
    page = await client.list_deployments(project_id, page_size=DEPLOYMENTS_PER_PAGE, page_token=page_token)
    return {"deployments": list(map(shapes.deployment, page.deployments)), "nextPageToken": page.next_page_token}


async def list_deployments(request: Request) -> JSONResponse:
    token = request.query_params.get("pageToken", "")
    return JSONResponse(await history(client_for(request), request.path_params["project"], token))


async def get_output(request: Request) -> JSONResponse:
    lines = await client_for(request).get_output(request.path_params["project"], max_lines=OUTPUT_LINES)
    return JSONResponse({"lines": list(map(safe_text, lines))})


async def publish(request: Request) -> JSONResponse:
    client, project_id = client_for(request), request.path_params["project"]
    asked = await bodies.read(request, _Publish)
    if asked.source.archive_digest and asked.source.reference:
        raise InvalidArgument("source has both archiveDigest and reference. Send one.")
    result = await client.publish(
        project_id,
        Source(**asked.source.model_dump(exclude_defaults=True)),
        slug=asked.slug,
        default_slug=slug_for(project_id),
        on_conflict=asked.on_conflict,
        labels=asked.labels,
        request_id=asked.request_id,
        requested_by=asked.requested_by,
    )
    return JSONResponse(shapes.result(result))


async def rollback(request: Request) -> JSONResponse:
    client, asked = client_for(request), await bodies.read(request, _Rollback)
    result = await client.rollback(
        request.path_params["project"],
        asked.deployment_id,
        request_id=asked.request_id,
        requested_by=asked.requested_by,
    )
    return JSONResponse(shapes.result(result))


async def cancel(request: Request) -> JSONResponse:
    return JSONResponse(shapes.deployment(await client_for(request).cancel(request.path_params["deployment"])))
