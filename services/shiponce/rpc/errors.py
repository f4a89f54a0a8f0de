"""The errors that end a call, and the status details that carry them to the caller (Google's AIP-193)."""

import functools
import re

import grpc
from google.protobuf.any_pb2 import Any as PackedMessage
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from shiponce.client.errors import DETAILS_KEY
from shiponce.client.errors import detail_of as detail_of

_DOMAIN = "shiponce"


class Refusal(Exception):
    """Ends the current call with a status other than OK. Any code that a handler calls may raise it."""

    def __init__(self, code: grpc.StatusCode, message: str, detail: Message | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.detail = code, message, detail

    def trailers(self) -> tuple[tuple[str, bytes], ...]:
        """The trailing metadata that holds the detail, and an ErrorInfo with a stable reason."""
        if self.detail is None:
            return ()
        status = status_pb2.Status(code=self.code.value[0], message=self.message)
        status.details.add().Pack(self.detail)
        if not isinstance(self.detail, error_details_pb2.ErrorInfo):
            status.details.append(_error_info_for(self.detail.DESCRIPTOR.name))
        return ((DETAILS_KEY, status.SerializeToString()),)


@functools.cache
def _error_info_for(detail_name: str) -> PackedMessage:
    """The reason is the name of the detail's type in upper case: SlugTaken gives SLUG_TAKEN."""
    reason = re.sub(r"(?<=.)(?=[A-Z])", "_", detail_name).upper()
    packed = PackedMessage()
    packed.Pack(error_details_pb2.ErrorInfo(reason=reason, domain=_DOMAIN))
    return packed


def invalid(field: str, problem: str) -> Refusal:
    """INVALID_ARGUMENT for one field. `problem` continues a sentence that starts with the field's name."""
    violation = error_details_pb2.BadRequest.FieldViolation(field=field, description=problem)
    detail = error_details_pb2.BadRequest(field_violations=[violation])
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, f"{field} {problem}", detail)


def not_found(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.NOT_FOUND, message)


def failed_precondition(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)


def permission_denied(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.PERMISSION_DENIED, message)


def unauthenticated(setting: str) -> Refusal:
    message = f'The token is missing or wrong. Send "authorization: Bearer <token>" with the service\'s {setting}.'
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, message)


def token_expired() -> Refusal:
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, "The token has expired. Get a new one and call again.")


def credential_revoked() -> Refusal:
    message = "This token or key is wrong, has expired or has been revoked. Ask for a new one."
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, message)


def app_outside_tenant(tenant: str) -> Refusal:
    """PERMISSION_DENIED for a tenant's key that names an app outside that tenant.

    The message is the same whether the app is another tenant's, has no tenant or does not exist.
    """
    return permission_denied(f"This key is for the apps of {tenant}. Check the project, or get another key.")


def malformed_request(message_type: str) -> Refusal:
    """INVALID_ARGUMENT for bytes that do not parse as the method's request."""
    message = (
        f"The request is not a valid {message_type} message. "
        "Encode it as binary protobuf, with code generated from this service's .proto files, and its strings in UTF-8."
    )
    detail = error_details_pb2.ErrorInfo(reason="MALFORMED_REQUEST", domain=_DOMAIN)
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, message, detail)


def internal_error() -> Refusal:
    """INTERNAL for a bug in the server.

    gRPC itself also reports some broken connections as INTERNAL. The reason lets a caller tell the two apart, so that
    it can report a bug at once instead of retrying it as an outage.
    """
    message = "The service hit an unexpected error, which is a bug. Its log has the cause, under 'call failed'."
    detail = error_details_pb2.ErrorInfo(reason="INTERNAL_ERROR", domain=_DOMAIN)
    return Refusal(grpc.StatusCode.INTERNAL, message, detail)
