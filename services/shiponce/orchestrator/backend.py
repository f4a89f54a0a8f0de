"""What the gRPC service asks of a back end, and how one is found by name."""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import EntryPoint, entry_points
from typing import Protocol

import grpc

from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.rpc.errors import Refusal
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.errors_pb2 import StaleFence

GROUP = "shiponce.backends"
_BUILT_IN = {
    "command": "shiponce.orchestrator.command:open_backend",
    "kubernetes": "shiponce.orchestrator.kubernetes.backend:open_backend",
    "local": "shiponce.orchestrator.local:open_backend",
}


class Backend(Protocol):
    """The promises of orchestrator.proto, for requests whose fields have been checked, but for artifact and cursor.

    `build`, `release` and `remove` record the fence, start the work or find it, and return its responses from the
    request's cursor on. Closing those responses leaves the work running. Any method may raise a Refusal.

    This is for back ends that keep their state elsewhere. Most are far simpler as a `disk.Hosting`.
    """

    async def build(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]: ...

    async def release(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]: ...

    async def remove(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...

    async def stop(self, request: pb.StopRequest) -> None: ...

    async def get_output(self, request: pb.GetOutputRequest) -> list[str]: ...


# What an entry point names.
OpenBackend = Callable[[OrchestratorSettings], AbstractAsyncContextManager[Backend]]


def load(name: str) -> OpenBackend:
    known = {point.name: point for point in entry_points(group=GROUP)}
    known |= {name: EntryPoint(name, target, GROUP) for name, target in _BUILT_IN.items()}
    if name not in known:
        raise SetupError(
            f"SHIPONCE_BACKEND is {name!r}. Choose one of {', '.join(sorted(known))}, or install a package that "
            f"has it in the entry-point group {GROUP}."
        )
    try:
        open_backend: OpenBackend = known[name].load()
    except (ImportError, AttributeError) as error:
        raise SetupError(f"Cannot load the back end {name!r}: {error}. Install what it needs.") from error
    return open_backend


def stale_fence(current: int) -> Refusal:
    message = f"A newer claim on this app exists, with fence {current}. Stop working on it."
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, StaleFence(current_fence=current))
