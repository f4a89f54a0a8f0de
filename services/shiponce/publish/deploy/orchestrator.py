"""The channel to the orchestrator."""

from typing import Any

import grpc

from shiponce import telemetry
from shiponce.client import connection
from shiponce.problems import SetupError
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.rows import Claim
from shiponce.rpc.errors import Refusal, detail_of
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2_grpc import OrchestratorServiceStub

MAX_RESPONSE_BYTES = 64 << 20
CALL_SECONDS = 30


class Orchestrator:
    def __init__(self, settings: PublishSettings) -> None:
        try:
            tls = connection.Tls.from_environment()
            self._channel = connection.open_async_channel(settings.orchestrator_address, tls, MAX_RESPONSE_BYTES)
        except ValueError as error:
            raise SetupError(str(error)) from error
        self._stub = OrchestratorServiceStub(self._channel)
        self._token = (("authorization", f"Bearer {settings.orchestrator_token}"),)

    async def close(self) -> None:
        await self._channel.close()

    def work(
        self, request: wire.BuildRequest | wire.ReleaseRequest | wire.RemoveRequest
    ) -> grpc.aio.UnaryStreamCall[Any, Any]:
        parent = telemetry.trace_parent()
        metadata = (*self._token, (telemetry.TRACE_HEADER, parent)) if parent else self._token
        if isinstance(request, wire.BuildRequest):
            return self._stub.Build(request, metadata=metadata)
        if isinstance(request, wire.ReleaseRequest):
            return self._stub.Release(request, metadata=metadata)
        return self._stub.Remove(request, metadata=metadata)

    async def stop(self, claim: Claim) -> bool:
        """True once the work is known to have stopped."""
        fence = wire.Claim(project_id=claim.project_id, fence=claim.fence)
        request = wire.StopRequest(claim=fence, deployment_id=claim.deployment_id)
        try:
            await self._stub.Stop(request, metadata=self._token, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            return detail_of(error, StaleFence) is not None  # the newer claim's work has stopped it
        return True

    async def output(self, project_id: str, max_lines: int) -> wire.GetOutputResponse:
        request = wire.GetOutputRequest(project_id=project_id, max_lines=max_lines)
        try:
            return await self._stub.GetOutput(request, metadata=self._token, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise Refusal(
                    error.code(), "This platform keeps its apps' output elsewhere. Ask its operator."
                ) from None
            message = f"The orchestrator did not answer ({error.code().name}). Try again shortly."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message) from None
