"""The gRPC handlers that describe, export and import an app's data folder."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Protocol, cast

from shiponce.orchestrator.capabilities import capabilities_of, require
from shiponce.orchestrator.service import removal_responses
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.data_pb2 import ExportDataRequest, ExportDataResponse, GetDataRequest, GetDataResponse
from shiponce.v1.deployment_pb2 import OPERATION_IMPORT_DATA

SERVICE_NAME = "shiponce.v1.AppDataService"
_MAX_CHUNK_BYTES = 1 << 20  # A gRPC client refuses a message of more than 4 MiB.


class _DataMethods(Protocol):
    """The optional methods that `Backend` describes."""

    async def get_data(self, project_id: str) -> GetDataResponse: ...

    def export_data(self, request: ExportDataRequest) -> AsyncGenerator[bytes, None]: ...

    async def import_data(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...


class AppDataService:
    """Implements the AppDataService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: object) -> None:
        self._backend = cast(_DataMethods, backend)

    async def GetData(self, request: GetDataRequest, context: object) -> GetDataResponse:
        self._require_data()
        fields.check_id("project_id", request.project_id)
        return await self._backend.get_data(request.project_id)

    async def ExportData(self, request: ExportDataRequest, context: object) -> AsyncIterator[ExportDataResponse]:
        self._require_data()
        fields.check_id("project_id", request.project_id)
        async with aclosing(self._backend.export_data(request)) as chunks:
            async for chunk in chunks:
                # An empty chunk is sent too, because it keeps the stream alive.
                for start in range(0, len(chunk) or 1, _MAX_CHUNK_BYTES):
                    yield ExportDataResponse(chunk=chunk[start : start + _MAX_CHUNK_BYTES])

    async def ImportData(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        self._require_data()
        if request.source.WhichOneof("kind") != "archive_digest":
            raise invalid("source", "must be an archive that UploadSource has stored.")
        fields.check_source(request.source)
        request.operation = OPERATION_IMPORT_DATA
        async with aclosing(removal_responses(self._backend.import_data, request)) as responses:
            async for response in responses:
                yield response

    def _require_data(self) -> None:
        require(capabilities_of(self._backend).can_keep_data, "keep apps' data")
