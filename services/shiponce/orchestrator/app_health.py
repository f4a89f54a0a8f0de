"""Reports how a live app is doing, for the back ends that know."""

from typing import Protocol, runtime_checkable

from shiponce.rpc import fields
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import AppHealth

SERVICE_NAME = "shiponce.v1.AppHealthService"


@runtime_checkable
class ReportsAppHealth(Protocol):
    """A Backend or a Hosting may have this method."""

    async def app_health(self, project_id: str, slug: str) -> AppHealth | None:
        """Returns the health of the app's live release within a second, or None if this back end does not know it."""


async def app_health_of(backend_or_hosting: object, project_id: str, slug: str) -> AppHealth | None:
    if isinstance(backend_or_hosting, ReportsAppHealth):
        return await backend_or_hosting.app_health(project_id, slug)
    return None


class AppHealthService:
    """Implements the AppHealthService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: object) -> None:
        self._backend = backend

    async def GetHealth(self, request: pb.GetHealthRequest, context: object) -> pb.GetHealthResponse:
        fields.check_id("project_id", request.project_id)
        fields.check_slug("slug", request.slug)
        return pb.GetHealthResponse(health=await app_health_of(self._backend, request.project_id, request.slug))
