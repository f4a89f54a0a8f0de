"""The JSON routes that each make one SDK call."""

from typing import Literal

from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import AsyncClient, InvalidArgument, Source, safe_text
from shiponce.client.naming import slug_for
from shiponce.console import bodies, to_json
from shiponce.console.sessions import client_for

APPS_PER_PAGE = 500
DEPLOYMENTS_PER_PAGE = 20
OUTPUT_LINES = 1000


class _SourceBody(bodies.Body):
    archive_digest: str | None = None
    reference: str | None = None


class _StartBody(bodies.Body):
    request_id: str = ""
    requested_by: str = "console"


class _PublishBody(_StartBody):
    source: _SourceBody
    slug: str = ""
    on_conflict: Literal["reject", "queue", "replace"] = "reject"
    labels: dict[str, str] | None = None  # Without this field, the app keeps its labels.
    no_cache: bool = False


class _RollbackBody(_StartBody):
    deployment_id: str = ""
    current_variables: bool = False


async def list_apps(request: Request) -> JSONResponse:
    token = request.query_params.get("pageToken", "")
    page = await client_for(request).list_apps(page_size=APPS_PER_PAGE, page_token=token)
    return JSONResponse({"apps": [to_json.app(app) for app in page.apps], "nextPageToken": page.next_page_token})


async def get_app(request: Request) -> JSONResponse:
    return JSONResponse(to_json.app(await client_for(request).get_app(request.path_params["project"])))


async def history_page(client: AsyncClient, project_id: str, page_token: str = "") -> to_json.Json:
    page = await client.list_deployments(project_id, page_size=DEPLOYMENTS_PER_PAGE, page_token=page_token)
    return {"deployments": list(map(to_json.deployment, page.deployments)), "nextPageToken": page.next_page_token}


async def list_deployments(request: Request) -> JSONResponse:
    token = request.query_params.get("pageToken", "")
    return JSONResponse(await history_page(client_for(request), request.path_params["project"], token))


async def get_output(request: Request) -> JSONResponse:
    lines = await client_for(request).get_collected_output(request.path_params["project"], max_lines=OUTPUT_LINES)
    if lines is None:
        return JSONResponse({"lines": [], "notCollected": True})
    return JSONResponse({"lines": list(map(safe_text, lines))})


async def publish(request: Request) -> JSONResponse:
    client, project_id = client_for(request), request.path_params["project"]
    body = await bodies.read(request, _PublishBody)
    if body.source.archive_digest and body.source.reference:
        raise InvalidArgument("source has both archiveDigest and reference. Send one.")
    result = await client.publish(
        project_id,
        Source(**body.source.model_dump(exclude_defaults=True)),
        slug=body.slug,
        default_slug=slug_for(project_id),
        on_conflict=body.on_conflict,
        labels=body.labels,
        keep_labels=body.labels is None,
        no_cache=body.no_cache,
        request_id=body.request_id,
        requested_by=body.requested_by,
    )
    return JSONResponse(to_json.result(result))


async def rollback(request: Request) -> JSONResponse:
    client, body = client_for(request), await bodies.read(request, _RollbackBody)
    result = await client.rollback(
        request.path_params["project"],
        body.deployment_id,
        current_variables=body.current_variables,
        request_id=body.request_id,
        requested_by=body.requested_by,
    )
    return JSONResponse(to_json.result(result))


async def cancel(request: Request) -> JSONResponse:
    return JSONResponse(to_json.deployment(await client_for(request).cancel(request.path_params["deployment"])))
