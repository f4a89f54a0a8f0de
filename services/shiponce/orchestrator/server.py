"""Runs the orchestrator."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import structlog

from shiponce.orchestrator import backend
from shiponce.orchestrator.service import OrchestratorService
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server, stop_signal
from shiponce.v1.orchestrator_pb2_grpc import add_OrchestratorServiceServicer_to_server

log = structlog.get_logger()


@asynccontextmanager
async def running(
    settings: OrchestratorSettings, open_backend: backend.OpenBackend | None = None
) -> AsyncIterator[None]:
    """Serves until the block ends. It uses `open_backend` if given, and otherwise the back end named in `settings`."""
    settings.require("orchestrator_token")
    tokens = [settings.orchestrator_token, *settings.extra_orchestrator_tokens]
    async with (open_backend or backend.load(settings.backend))(settings) as opened:
        service: Any = OrchestratorService(opened)
        server = Server(
            "shiponce.v1.OrchestratorService",
            settings.orchestrator_address,
            settings,
            service_tokens_only(tokens, "SHIPONCE_ORCHESTRATOR_TOKEN"),
            lambda grpc_server: add_OrchestratorServiceServicer_to_server(service, grpc_server),
        )
        await server.start()
        log.info("orchestrator is serving", address=settings.orchestrator_address, backend=settings.backend)
        try:
            yield
        finally:
            # A caller whose stream is cut calls again and attaches to the same work, so a short grace is enough.
            await server.stop(grace_seconds=0.2)


async def serve(settings: OrchestratorSettings) -> None:
    """Serves until SIGTERM or Ctrl-C."""
    stop = stop_signal()
    async with running(settings):
        await stop.wait()
