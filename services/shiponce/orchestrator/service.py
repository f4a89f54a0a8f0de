"""The gRPC handlers: each checks its request and passes it to the back end."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

import grpc

from shiponce.orchestrator import messages
from shiponce.orchestrator.backend import Backend
from shiponce.rpc import fields, route_names
from shiponce.rpc.errors import Refusal, invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_DELETE, OPERATION_PREVIEW, OPERATION_PUBLISH, LogLine

Response = TypeVar("Response")

_MAX_OPAQUE_BYTES = 4096
_MAX_OUTPUT_LINES = 1000
_MAX_OUTPUT_BYTES = 900_000
# orchestrator.proto promises that a call which ends with one of these codes has changed nothing.
_CODES_FOR_NO_EFFECT = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


class OrchestratorService:
    """Implements the OrchestratorService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def Build(self, request: pb.BuildRequest, context: object) -> AsyncIterator[pb.BuildResponse]:
        _refuse_preview(request, "BuildPreview")
        request.operation = OPERATION_PUBLISH
        async with aclosing(build_responses(self._backend.build, request)) as responses:
            async for response in responses:
                yield response

    async def Release(self, request: pb.ReleaseRequest, context: object) -> AsyncIterator[pb.ReleaseResponse]:
        _refuse_preview(request, "ServePreview")
        async with aclosing(release_responses(self._backend.release, request)) as responses:
            async for response in responses:
                yield response

    async def Remove(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        request.operation = OPERATION_DELETE
        async with aclosing(removal_responses(self._backend.remove, request)) as responses:
            async for response in responses:
                yield response

    async def Stop(self, request: pb.StopRequest, context: object) -> pb.StopResponse:
        _check_claim(request.claim, request.deployment_id)
        await self._backend.stop(request)
        return pb.StopResponse()

    async def GetOutput(self, request: pb.GetOutputRequest, context: object) -> pb.GetOutputResponse:
        fields.check_id("project_id", request.project_id)
        if not 1 <= request.max_lines <= _MAX_OUTPUT_LINES:
            raise invalid("max_lines", f"must be from 1 to {_MAX_OUTPUT_LINES}.")
        output = await self._backend.get_output(request)
        if output is None:
            return pb.GetOutputResponse(not_collected=True)
        lines = output[-request.max_lines :]
        size = sum(len(line.encode()) for line in lines)
        while size > _MAX_OUTPUT_BYTES:
            size -= len(lines.pop(0).encode())
        return pb.GetOutputResponse(lines=[LogLine(text=line) for line in lines])


async def build_responses(
    start: Callable[[pb.BuildRequest], Awaitable[AsyncGenerator[pb.BuildResponse, None]]], request: pb.BuildRequest
) -> AsyncGenerator[pb.BuildResponse, None]:
    """Handles a call of Build or BuildPreview. `start` is the back end's method for it."""
    _check_common_fields(request)
    fields.check_source(request.source)
    fields.check_variables("variables", request.variables)
    async with aclosing(await start(request)) as responses:
        async for response in _with_acknowledgement(pb.BuildResponse(cursor=request.cursor), responses):
            yield response


async def release_responses(
    start: Callable[[pb.ReleaseRequest], Awaitable[AsyncGenerator[pb.ReleaseResponse, None]]],
    request: pb.ReleaseRequest,
) -> AsyncGenerator[pb.ReleaseResponse, None]:
    """Handles a call of Release or ServePreview. `start` is the back end's method for it."""
    _check_common_fields(request)
    fields.check_slug("slug", request.slug)
    fields.check_variables("variables", request.variables)
    if not 0 < len(request.artifact.encode()) <= _MAX_OPAQUE_BYTES:
        raise invalid("artifact", "must be one that Build returned.")
    if request.previous_slug:
        fields.check_slug("previous_slug", request.previous_slug)
    if request.source.WhichOneof("kind"):
        fields.check_source(request.source)
    async with aclosing(await start(request)) as responses:
        async for response in _with_acknowledgement(pb.ReleaseResponse(cursor=request.cursor), _accepted(responses)):
            yield response


async def removal_responses(
    start: Callable[[pb.RemoveRequest], Awaitable[AsyncGenerator[pb.RemoveResponse, None]]], request: pb.RemoveRequest
) -> AsyncGenerator[pb.RemoveResponse, None]:
    """Handles a call of Remove, or of other work that has no artifact. `start` is the back end's method for it."""
    _check_common_fields(request)
    async with aclosing(await start(request)) as responses:
        async for response in _with_acknowledgement(pb.RemoveResponse(cursor=request.cursor), _accepted(responses)):
            yield response


async def _with_acknowledgement(
    acknowledgement: Response, responses: AsyncIterator[Response]
) -> AsyncIterator[Response]:
    """Sends a response with no lines first, so that the caller knows it is attached even if the work prints nothing."""
    yield acknowledgement
    async for response in responses:
        yield response


async def _accepted(responses: AsyncIterator[Response]) -> AsyncIterator[Response]:
    """Passes on the responses of a release or removal that the back end has accepted, and which may have taken effect.

    An error that would tell the caller that nothing changed is turned into INTERNAL, so that the caller asks again
    and does not report a live release as failed. The built-in back ends never raise one here, but another may.
    """
    try:
        async for response in responses:
            yield response
    except Refusal as refusal:
        if refusal.code not in _CODES_FOR_NO_EFFECT:
            raise
        message = f"The back end answered {refusal.code.name} after it had accepted the call: {refusal.message}"
        raise Refusal(grpc.StatusCode.INTERNAL, message) from refusal


def _refuse_preview(request: pb.BuildRequest | pb.ReleaseRequest, right_call: str) -> None:
    """Keeps a preview from reaching the back end's `build` or `release`, which would take it for the live app."""
    if request.operation == OPERATION_PREVIEW:
        raise invalid("operation", f"is PREVIEW, which this call does not serve. Call {right_call}.")
    if route_names.is_preview_name(request.slug):
        raise invalid("slug", "has the form of a preview's name, which no app may have. Choose another slug.")


def _check_claim(claim: pb.Claim, deployment_id: str) -> None:
    fields.check_id("claim.project_id", claim.project_id)
    fields.check_id("deployment_id", deployment_id)
    if not claim.fence:
        raise invalid("claim.fence", "must be at least 1.")


def _check_common_fields(request: pb.BuildRequest | pb.ReleaseRequest | pb.RemoveRequest) -> None:
    _check_claim(request.claim, request.deployment_id)
    fields.check_labels(request.labels)
    if request.slug:
        fields.check_slug("slug", request.slug)
    if len(request.cursor) > _MAX_OPAQUE_BYTES:
        raise invalid("cursor", messages.BAD_CURSOR)
