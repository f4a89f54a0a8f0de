"""Every route of the console."""

import asyncio
from pathlib import Path

import grpc
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from shiponce.client import ShiponceError
from shiponce.console import api, env_files, error_responses, event_streams, sessions, uploads
from shiponce.console.connect.route import CONNECT_PREFIX, ConnectRoute
from shiponce.console.cross_site import CrossSiteProtection
from shiponce.console.mcp_route import MCP_PATH, McpRoute
from shiponce.console.settings import ConsoleSettings

STATIC = Path(__file__).with_name("static")
_CONNECT_HEADERS = ("connect-protocol-version", "connect-timeout-ms")
_MCP_HEADERS = ("mcp-protocol-version", "mcp-session-id", "mcp-method", "mcp-name")


async def _page(_: Request) -> FileResponse:
    return FileResponse(STATIC / "index.html")


async def _health(_: Request) -> PlainTextResponse:
    return PlainTextResponse("ok\n")


ROUTES = [
    Route("/", _page),
    Route("/apps/{project}", _page),
    Route("/apps/{project}/{section}", _page),
    Route("/keys", _page),
    Route("/audit", _page),
    Route("/healthz", _health),
    Route("/api/sign-in", sessions.sign_in, methods=["POST"]),
    Route("/api/session", sessions.get_session),
    Route("/api/apps", api.list_apps),
    Route("/api/apps/{project}", api.get_app),
    Route("/api/apps/{project}/deployments", api.list_deployments),
    Route("/api/apps/{project}/output", api.get_output),
    Route("/api/apps/{project}/events", event_streams.watch_app),
    Route("/api/apps/{project}/publish", api.publish, methods=["POST"]),
    Route("/api/apps/{project}/rollback", api.rollback, methods=["POST"]),
    Route("/api/deployments/{deployment}/events", event_streams.watch_deployment),
    Route("/api/deployments/{deployment}/cancel", api.cancel, methods=["POST"]),
    Route("/api/env-files", env_files.parse, methods=["POST"]),
    Route("/api/sources/select", uploads.select_files, methods=["POST"]),
    Route("/api/sources/folder", uploads.upload_folder, methods=["POST"]),
    Route("/api/sources/archive", uploads.upload_archive, methods=["POST"]),
]


def create_app(settings: ConsoleSettings, channel: grpc.aio.Channel, stopping: asyncio.Event) -> Starlette:
    mcp_route = McpRoute(stopping)
    app = Starlette(
        routes=[
            *ROUTES,
            Route(CONNECT_PREFIX + "{method}", ConnectRoute(channel, stopping)),
            Route(MCP_PATH, mcp_route),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        middleware=[
            Middleware(CrossSiteProtection, settings),
            Middleware(
                CORSMiddleware,
                allow_origins=settings.console_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["authorization", "last-event-id", *_CONNECT_HEADERS, *_MCP_HEADERS],
            ),
        ],
        lifespan=lambda _: mcp_route.running(),
        exception_handlers={
            ShiponceError: error_responses.on_error,
            HTTPException: error_responses.on_error,
            ClientDisconnect: error_responses.on_error,
            Exception: error_responses.on_unexpected_error,
        },
    )
    app.state.settings, app.state.channel, app.state.stopping = settings, channel, stopping
    app.state.upload_slots = asyncio.Semaphore(uploads.MAX_UPLOADS)
    return app
