"""The gRPC handlers for what an operator may ask of a back end: suspending, purging and listing apps."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Protocol, cast

from shiponce.orchestrator.capabilities import capabilities_of, require
from shiponce.orchestrator.service import removal_responses
from shiponce.rpc import fields
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_DELETE, OPERATION_SUSPEND

SERVICE_NAME = "shiponce.v1.AppAdminService"
MAX_PAGE_APPS = 1000
_MAX_PAGE_BYTES = 3 << 20


class _AdminMethods(Protocol):
    """The optional methods that `Backend` describes. A back end needs only those that it declares."""

    async def suspend(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...

    async def purge(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...

    async def list_served_apps(self, after_project_id: str) -> list[pb.ServedApp]: ...


class AppAdminService:
    """Implements the AppAdminService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: object) -> None:
        self._backend = cast(_AdminMethods, backend)

    async def GetCapabilities(self, request: pb.GetCapabilitiesRequest, context: object) -> pb.GetCapabilitiesResponse:
        return capabilities_of(self._backend)

    async def Suspend(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        require(capabilities_of(self._backend).can_suspend, "suspend apps")
        request.operation = OPERATION_SUSPEND
        async with aclosing(removal_responses(self._backend.suspend, request)) as responses:
            async for response in responses:
                yield response

    async def Purge(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        require(capabilities_of(self._backend).can_purge, "purge apps")
        request.operation = OPERATION_DELETE
        async with aclosing(removal_responses(self._backend.purge, request)) as responses:
            async for response in responses:
                yield response

    async def ListServedApps(self, request: pb.ListServedAppsRequest, context: object) -> pb.ListServedAppsResponse:
        require(capabilities_of(self._backend).can_list_served_apps, "list its apps")
        if request.after_project_id:
            fields.check_id("after_project_id", request.after_project_id)
        return _first_page(await self._backend.list_served_apps(request.after_project_id))


def _first_page(apps: list[pb.ServedApp]) -> pb.ListServedAppsResponse:
    """An empty page ends the listing, so the first app is included whatever its size."""
    page, size = pb.ListServedAppsResponse(), 0
    for app in apps[:MAX_PAGE_APPS]:
        size += pb.ListServedAppsResponse(apps=[app]).ByteSize()
        if page.apps and size > _MAX_PAGE_BYTES:
            break
        page.apps.append(app)
    return page
