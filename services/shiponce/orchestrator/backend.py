"""The interface between the gRPC service and a back end, and the lookup of a back end by name."""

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
    """Implements the behaviour that orchestrator.proto describes.

    The service validates every request field first, except the contents of `artifact` and `cursor`, whose format only
    the back end knows.

    `build`, `release` and `remove` each record the fence, start the work unless it exists already, and return a
    generator of responses that begins at the request's cursor. Closing the generator must leave the work running.
    A call with a higher fence for the same deployment comes from a Publish replica that has resumed it: the work must
    continue, and later calls with the old fence must be refused with `stale_fence`.

    Any method may raise a Refusal, which the caller receives as a gRPC status. Use INVALID_ARGUMENT, UNIMPLEMENTED,
    UNAUTHENTICATED or PERMISSION_DENIED only if the call has changed nothing, including the fence, because Publish may
    then end the deployment as failed without asking again. After any change, report a problem as a `failure` outcome,
    or as UNAVAILABLE to be called again.

    A back end with background tasks may add `failing_tasks(self) -> list[str]`, to report in the health check those
    that keep failing.

    To serve the other services, add `capabilities(self) -> pb.GetCapabilitiesResponse`, and the methods for what it
    declares. A call that is not declared is answered with UNIMPLEMENTED, and never reaches the back end.

    - `async suspend(self, request: pb.RemoveRequest)` and `async purge(self, request: pb.RemoveRequest)` follow the
      rules for `remove`, and return what it returns. `suspended_page` has the answer for a suspended app's visitors.
    - `async list_served_apps(self, after_project_id: str) -> list[pb.ServedApp]` returns the apps that come after that
      id, in the byte order of their ids. It may return only the first of them, but at least one if there are any. The
      service cuts the list to the size of a page.
    - For `can_preview`: `build_preview`, `serve_preview` and `remove_previews` take and return what `build`, `release`
      and `remove` do, and follow their rules. `build` and `release` never get a preview, though `release` gets a
      preview's artifact in a promote.
    - For `can_serve_domains`: `set_domains` is like `remove` too, and `async describe_domains(self, project_id: str)
      -> list[Domain]` returns the app's domains. `app_domains.own_domains` gives the capability of that name.
    - For `can_keep_data`: `import_data` is like `remove` too. `async get_data(self, project_id: str)` returns a
      GetDataResponse, and `export_data(self, request: ExportDataRequest)` is an async generator of the archive's bytes.

    The service sets every request's `operation` to fit the call, except in `release`, where an older Publish replica
    leaves it unspecified. `operations.operation_of_release` works it out then.

    Implement this for a back end that stores its own state. Otherwise it is much simpler to subclass `disk.Hosting`.
    """

    async def build(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]: ...

    async def release(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]: ...

    async def remove(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...

    async def stop(self, request: pb.StopRequest) -> None: ...

    async def get_output(self, request: pb.GetOutputRequest) -> list[str] | None:
        """Returns None if this back end does not collect what apps print."""


# The type of the function that an entry point in GROUP refers to.
OpenBackend = Callable[[OrchestratorSettings], AbstractAsyncContextManager[Backend]]


def load(name: str) -> OpenBackend:
    """Imports the back end with this name. A built-in back end wins over an installed one of the same name."""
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
    """Returns the error for a caller whose fence is lower than the app's current fence."""
    message = f"A newer claim on this app exists, with fence {current}. Stop working on it."
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, StaleFence(current_fence=current))
