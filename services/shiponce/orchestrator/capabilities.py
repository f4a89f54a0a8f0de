"""What a back end declares that it can do, and the refusal of everything else."""

from typing import Protocol, runtime_checkable

import grpc

from shiponce.rpc.errors import Refusal
from shiponce.v1 import orchestrator_pb2 as pb


@runtime_checkable
class DeclaresCapabilities(Protocol):
    """A back end that says which of the optional calls it supports. One without this method supports none."""

    def capabilities(self) -> pb.GetCapabilitiesResponse: ...


def capabilities_of(backend: object) -> pb.GetCapabilitiesResponse:
    return backend.capabilities() if isinstance(backend, DeclaresCapabilities) else pb.GetCapabilitiesResponse()


def require(is_declared: bool, action: str) -> None:
    if not is_declared:
        message = (
            f"This platform's back end cannot {action}. Its operator can see docs/own-hosting.md for what it needs."
        )
        raise Refusal(grpc.StatusCode.UNIMPLEMENTED, message)
