"""The gRPC handlers that build, serve and remove previews."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Protocol, cast

from shiponce.orchestrator.capabilities import capabilities_of, require
from shiponce.orchestrator.service import build_responses, release_responses, removal_responses
from shiponce.rpc import route_names
from shiponce.rpc.errors import invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, OPERATION_REMOVE_PREVIEW

SERVICE_NAME = "shiponce.v1.PreviewService"


class _PreviewMethods(Protocol):
    """The optional methods that `Backend` describes."""

    async def build_preview(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]: ...

    async def serve_preview(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]: ...

    async def remove_previews(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...


class PreviewService:
    """Implements the PreviewService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: object) -> None:
        self._backend = cast(_PreviewMethods, backend)

    async def BuildPreview(self, request: pb.BuildRequest, context: object) -> AsyncIterator[pb.BuildResponse]:
        self._require_previews()
        request.operation = OPERATION_PREVIEW
        async with aclosing(build_responses(self._backend.build_preview, request)) as responses:
            async for response in responses:
                yield response

    async def ServePreview(self, request: pb.ReleaseRequest, context: object) -> AsyncIterator[pb.ReleaseResponse]:
        self._require_previews()
        route_names.check_preview_name("slug", request.slug)
        _check_kept_previews(request.kept_previews)
        request.operation = OPERATION_PREVIEW
        request.previous_slug = ""  # A back end removes the route of a previous slug, which is the live app's.
        async with aclosing(release_responses(self._backend.serve_preview, request)) as responses:
            async for response in responses:
                yield response

    async def RemovePreviews(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        self._require_previews()
        _check_kept_previews(request.kept_previews)
        request.operation = OPERATION_REMOVE_PREVIEW
        async with aclosing(removal_responses(self._backend.remove_previews, request)) as responses:
            async for response in responses:
                yield response

    def _require_previews(self) -> None:
        require(capabilities_of(self._backend).can_preview, "serve previews")


def _check_kept_previews(names: Sequence[str]) -> None:
    if len(names) > route_names.MAX_PREVIEWS:
        raise invalid("kept_previews", f"has {len(names)} entries. Send at most {route_names.MAX_PREVIEWS}.")
    for name in names:
        route_names.check_preview_name("kept_previews", name)
