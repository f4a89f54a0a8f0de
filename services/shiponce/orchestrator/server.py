"""Runs the orchestrator."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
import structlog

from shiponce.background import BackgroundTasks
from shiponce.orchestrator import app_admin, app_data, app_domains, app_health, app_previews, backend
from shiponce.orchestrator.service import OrchestratorService
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.tasks import failing_tasks_of
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server, stop_signal
from shiponce.v1.orchestrator_pb2_grpc import (
    add_AppAdminServiceServicer_to_server,
    add_AppDataServiceServicer_to_server,
    add_AppHealthServiceServicer_to_server,
    add_DomainServiceServicer_to_server,
    add_OrchestratorServiceServicer_to_server,
    add_PreviewServiceServicer_to_server,
)

log = structlog.get_logger()

_HEALTH_SECONDS = 1


@asynccontextmanager
async def running(
    settings: OrchestratorSettings, open_backend: backend.OpenBackend | None = None
) -> AsyncIterator[None]:
    """Serves until the block ends. It uses `open_backend` if given, and otherwise the back end named in `settings`."""
    settings.require("orchestrator_token")
    tokens = [settings.orchestrator_token, *settings.extra_orchestrator_tokens]
    async with (open_backend or backend.load(settings.backend))(settings) as opened:
        server = Server(
            "shiponce.v1.OrchestratorService",
            settings.listen_address("orchestrator"),
            settings,
            service_tokens_only(tokens, "SHIPONCE_ORCHESTRATOR_TOKEN"),
            lambda grpc_server: _add_services(opened, grpc_server),
            other_names=[each.SERVICE_NAME for each in (app_health, app_admin, app_previews, app_domains, app_data)],
        )
        await server.start()
        log.info("orchestrator is serving", address=settings.listen_address("orchestrator"), backend=settings.backend)
        try:
            async with BackgroundTasks() as tasks:
                tasks.start("health", lambda: _report_health(server, opened))
                yield
        finally:
            # A caller whose stream is cut calls again and attaches to the same work, so a short grace is enough.
            await server.stop(grace_seconds=0.2)


def _add_services(opened: backend.Backend, server: grpc.aio.Server) -> None:
    work: Any = OrchestratorService(opened)
    health: Any = app_health.AppHealthService(opened)
    admin: Any = app_admin.AppAdminService(opened)
    previews: Any = app_previews.PreviewService(opened)
    domains: Any = app_domains.DomainService(opened)
    data: Any = app_data.AppDataService(opened)
    add_OrchestratorServiceServicer_to_server(work, server)
    add_AppHealthServiceServicer_to_server(health, server)
    add_AppAdminServiceServicer_to_server(admin, server)
    add_PreviewServiceServicer_to_server(previews, server)
    add_DomainServiceServicer_to_server(domains, server)
    add_AppDataServiceServicer_to_server(data, server)


async def _report_health(server: Server, opened: backend.Backend) -> None:
    """Keeps the health check up to date. Calls are still served while a background task keeps failing."""
    reported: list[str] = []
    while True:
        failing = failing_tasks_of(opened)
        if failing and failing != reported:
            log.error("background tasks keep failing", tasks=failing)
        reported = failing
        await server.set_healthy(can_serve=True, tasks_are_failing=bool(failing))
        await asyncio.sleep(_HEALTH_SECONDS)


async def serve(settings: OrchestratorSettings) -> None:
    """Serves until SIGTERM or Ctrl-C."""
    stop = stop_signal()
    async with running(settings):
        await stop.wait()
