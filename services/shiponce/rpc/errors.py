"""Refusals, and their form on the wire (AIP-193)."""

import re
from typing import TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

Detail = TypeVar("Detail", bound=Message)
DETAILS_KEY = "grpc-status-details-bin"


class Refusal(Exception):
    """Raised anywhere below a handler; the server turns it into a status."""

    def __init__(self, code: grpc.StatusCode, message: str, detail: Message | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.detail = code, message, detail

    def trailers(self) -> tuple[tuple[str, bytes], ...]:
        if self.detail is None:
            return ()
        reason = re.sub(r"(?<=.)(?=[A-Z])", "_", self.detail.DESCRIPTOR.name).upper()
        status = status_pb2.Status(code=self.code.value[0], message=self.message)
        status.details.add().Pack(self.detail)
        status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="shiponce"))
        return ((DETAILS_KEY, status.SerializeToString()),)


def invalid(field: str, problem: str) -> Refusal:
    """`problem` continues a sentence that starts with the field's name."""
    violation = error_details_pb2.BadRequest.FieldViolation(field=field, description=problem)
    detail = error_details_pb2.BadRequest(field_violations=[violation])
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, f"{field} {problem}", detail)


def not_found(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.NOT_FOUND, message)


def not_now(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)


def detail_of(error: grpc.aio.AioRpcError, kind: type[Detail]) -> Detail | None:
    """The typed detail that a failed call carries, if it has one of this kind."""
    for key, value in error.trailing_metadata() or ():
        if key == DETAILS_KEY:
            for packed in status_pb2.Status.FromString(value).details:
                if packed.Unpack(detail := kind()):
                    return detail
    return None
