"""Refusals, and their form on the wire (AIP-193)."""

import re

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from shiponce.client.errors import DETAILS_KEY
from shiponce.client.errors import detail_of as detail_of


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


def failed_precondition(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)
