"""Publish's client for the orchestrator."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

import grpc

from shiponce import telemetry
from shiponce.client import connection
from shiponce.problems import SetupError
from shiponce.publish.lifecycle import Operation
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.rpc.errors import Refusal, detail_of, failed_precondition
from shiponce.v1 import data_pb2
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.deployment_pb2 import AppHealth
from shiponce.v1.domains_pb2 import Domain
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2_grpc import (
    AppAdminServiceStub,
    AppDataServiceStub,
    AppHealthServiceStub,
    DomainServiceStub,
    OrchestratorServiceStub,
    PreviewServiceStub,
)

MAX_RESPONSE_BYTES = 64 << 20
CALL_SECONDS = 30
_QUICK_CALL_SECONDS = 3
# With these codes, the orchestrator's message says what the user has to do, so it is passed on.
_CODES_FOR_THE_CALLER = (
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.ABORTED,
)

WorkRequest = wire.BuildRequest | wire.ReleaseRequest | wire.RemoveRequest


class OrchestratorClient:
    """Makes single calls to the orchestrator. It does not retry them."""

    def __init__(self, settings: PublishSettings) -> None:
        try:
            tls = connection.Tls.from_environment()
            self._channel = connection.open_async_channel(settings.orchestrator_address, tls, MAX_RESPONSE_BYTES)
        except ValueError as error:
            raise SetupError(str(error)) from error
        self._stub = OrchestratorServiceStub(self._channel)
        self._health_stub = AppHealthServiceStub(self._channel)
        self._admin_stub = AppAdminServiceStub(self._channel)
        self._preview_stub = PreviewServiceStub(self._channel)
        self._domain_stub = DomainServiceStub(self._channel)
        self._data_stub = AppDataServiceStub(self._channel)
        self._metadata = (("authorization", f"Bearer {settings.orchestrator_token}"),)

    async def close(self) -> None:
        await self._channel.close()

    def start_work(
        self, request: WorkRequest, deployment: DeploymentRow | None = None
    ) -> grpc.aio.UnaryStreamCall[Any, Any]:
        """Starts a build, release or removal, or attaches to it if it has started. The stream carries its output."""
        parent = telemetry.trace_parent()
        metadata = (*self._metadata, (telemetry.TRACE_HEADER, parent)) if parent else self._metadata
        return self._method_for(request, deployment)(request, metadata=metadata)

    def _method_for(
        self, request: WorkRequest, deployment: DeploymentRow | None
    ) -> Callable[..., grpc.aio.UnaryStreamCall[Any, Any]]:
        operation = deployment.operation if deployment else None
        if isinstance(request, wire.BuildRequest):
            return self._preview_stub.BuildPreview if operation == Operation.PREVIEW else self._stub.Build
        if isinstance(request, wire.ReleaseRequest):
            return self._preview_stub.ServePreview if operation == Operation.PREVIEW else self._stub.Release
        match operation:
            case Operation.SUSPEND:
                return self._admin_stub.Suspend
            case Operation.REMOVE_PREVIEW:
                return self._preview_stub.RemovePreviews
            case Operation.ADD_DOMAIN | Operation.REMOVE_DOMAIN:
                return self._domain_stub.SetDomains
            case Operation.IMPORT_DATA:
                return self._data_stub.ImportData
        return self._admin_stub.Purge if deployment and deployment.purge else self._stub.Remove

    async def stop(self, claim: Claim) -> None:
        """Returns once the work is known to have stopped. Otherwise it raises the call's AioRpcError."""
        request = wire.StopRequest(
            claim=wire.Claim(project_id=claim.project_id, fence=claim.fence), deployment_id=claim.deployment_id
        )
        try:
            await self._stub.Stop(request, metadata=self._metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            # A stale fence means that work under a newer claim has begun, and the orchestrator has stopped this first.
            if detail_of(error, StaleFence) is None:
                raise

    async def get_health(self, project_id: str, slug: str) -> AppHealth | None:
        """Returns None if the orchestrator does not report health. An outage gives a health whose state is unknown."""
        request = wire.GetHealthRequest(project_id=project_id, slug=slug)
        try:
            response = await self._health_stub.GetHealth(request, metadata=self._metadata, timeout=_QUICK_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                return None
            return AppHealth(detail=f"The orchestrator did not answer ({error.code().name}).")
        return response.health if response.HasField("health") else None

    async def get_output(self, project_id: str, max_lines: int) -> wire.GetOutputResponse:
        """What the running app has printed. Raises a Refusal that is worded for Publish's own caller."""
        request = wire.GetOutputRequest(project_id=project_id, max_lines=max_lines)
        try:
            return await self._stub.GetOutput(request, metadata=self._metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                message = "This platform keeps its apps' output elsewhere. Ask its operator."
                raise Refusal(grpc.StatusCode.UNIMPLEMENTED, message) from None
            raise _no_answer(error) from None

    async def get_capabilities(self) -> wire.GetCapabilitiesResponse | None:
        """Returns None if the orchestrator does not answer soon."""
        request = wire.GetCapabilitiesRequest()
        try:
            return await self._admin_stub.GetCapabilities(request, metadata=self._metadata, timeout=_QUICK_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            return wire.GetCapabilitiesResponse() if error.code() == grpc.StatusCode.UNIMPLEMENTED else None

    async def list_served_apps(self, after_project_id: str) -> list[wire.ServedApp]:
        """One page. Raises a Refusal that is worded for Publish's own caller."""
        request = wire.ListServedAppsRequest(after_project_id=after_project_id)
        try:
            response = await self._admin_stub.ListServedApps(request, metadata=self._metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise failed_precondition(
                    "The orchestrator cannot list what it serves. Upgrade it and its back end, or publish every app."
                ) from None
            if error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.DATA_LOSS):
                raise failed_precondition(f"The orchestrator cannot list its apps. {error.details()}") from None
            raise _no_answer(error) from None
        return list(response.apps)

    async def describe_domains(self, project_id: str) -> list[Domain] | None:
        """Returns None if the orchestrator does not answer soon."""
        request = wire.DescribeDomainsRequest(project_id=project_id)
        try:
            call = self._domain_stub.DescribeDomains(request, metadata=self._metadata, timeout=_QUICK_CALL_SECONDS)
            return list((await call).domains)
        except grpc.aio.AioRpcError:
            return None

    async def get_data(self, request: data_pb2.GetDataRequest) -> data_pb2.GetDataResponse:
        """Raises a Refusal that is worded for Publish's own caller."""
        try:
            return await self._data_stub.GetData(request, metadata=self._metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                return data_pb2.GetDataResponse()
            raise _no_answer(error) from None

    async def export_data(
        self, request: data_pb2.ExportDataRequest
    ) -> AsyncGenerator[data_pb2.ExportDataResponse, None]:
        """Raises a Refusal that is worded for Publish's own caller. Closing the generator cancels the call."""
        call = self._data_stub.ExportData(request, metadata=self._metadata)
        try:
            async for response in call:
                yield response
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise keeps_no_data() from None
            if error.code() in _CODES_FOR_THE_CALLER:
                raise Refusal(error.code(), error.details() or "") from None
            raise _no_answer(error) from None
        finally:
            call.cancel()


def keeps_no_data() -> Refusal:
    return failed_precondition("This platform's back end keeps no data folders. Only the local back end does.")


def _no_answer(error: grpc.aio.AioRpcError) -> Refusal:
    message = f"The orchestrator did not answer ({error.code().name}). Try again shortly."
    return Refusal(grpc.StatusCode.UNAVAILABLE, message)
