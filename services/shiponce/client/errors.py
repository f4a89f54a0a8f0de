"""The SDK's exceptions, and the only place where a gRPC status is translated into one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from shiponce.client import proxy_answers
from shiponce.v1 import errors_pb2
from shiponce.v1.domains_pb2 import DnsRecord

Detail = TypeVar("Detail", bound=Message)
DETAILS_KEY = "grpc-status-details-bin"

# The first version attaches no details to an internal error, so this exact message is the only way to recognise one.
_FIRST_VERSION_INTERNAL_ERROR = "The service failed. Try again; if it lasts, read the service's log."
# Publish itself answers UNIMPLEMENTED with this message. Any other comes from a server that does not know the call.
_OUTPUT_IS_ELSEWHERE = "This platform keeps its apps' output elsewhere. Ask its operator."


class ShiponceError(Exception):
    """The base class of the SDK's errors. Its message says what to do, and may quote text from the server."""

    # The gRPC status of the call, or None if the error arose in the client.
    code: grpc.StatusCode | None = None


class ConfigurationError(ShiponceError):
    """The client's address, token or TLS files are missing or malformed, or the address leads to the wrong server."""

    # True if the server answered that it does not know the call, as one that is older than this client does.
    is_unknown_call = False


class BadSource(ShiponceError):
    """The folder or archive cannot be read, or holds nothing to publish."""


class FileNotWritten(ShiponceError):
    """An export could not be saved, because its file exists already or cannot be written."""


class Unavailable(ShiponceError):
    """The service gave no answer within the time for retries. The call may have taken effect."""

    # Set if the call starts a deployment. Repeating the call with this id cannot start a second one.
    request_id = ""


class InternalError(Unavailable):
    """The service answered that it failed with an unexpected error. The call may have taken effect.

    Do not retry it: report it to whoever runs the service. It is a subclass of `Unavailable` because its outcome is
    just as unknown. Once the cause is fixed, it is safe to repeat the call with the same `request_id`.
    """


class NoService(Unavailable):
    """The client was given no address, and no `shiponce dev` is running. Callers catch it as `Unavailable`."""


class Unauthenticated(ShiponceError):
    """The token or key is wrong, has expired or has been revoked."""


class PermissionDenied(ShiponceError):
    """The token is for another project, or its scope is too narrow."""


class InvalidArgument(ShiponceError):
    """A field of the request is malformed."""

    field = ""


class NotFound(ShiponceError):
    """There is no such app, deployment, uploaded source, preview, domain or data."""


class AlreadyExists(ShiponceError):
    """The project is registered with another slug or URL."""


class SlugTaken(AlreadyExists):
    """Another project has the slug."""

    slug = ""


class DomainTaken(AlreadyExists):
    """Another project has the custom domain."""

    host = ""


class FailedPrecondition(ShiponceError):
    """The app's state does not allow this. For example, it is too late to cancel, or there is no earlier release."""


class LogExpired(FailedPrecondition):
    """The log is too old and has been deleted. Read a snapshot of the deployment or app instead."""


class AppSuspended(FailedPrecondition):
    """An operator has taken the app offline. Until it is resumed, it can only be read or deleted."""

    reason = ""


class AppFrozen(FailedPrecondition):
    """An operator has stopped the app from being published. It stays online."""

    reason = ""


class DomainNotVerified(FailedPrecondition):
    """The caller has yet to prove that it controls the domain. Create `record` in DNS, and then add it again."""

    host = ""
    record = DnsRecord()


class OutOfRange(ShiponceError):
    """`after_sequence` is beyond the end of the log."""


class LimitExceeded(ShiponceError):
    """The request exceeds a limit of the service or of a proxy in front of it, such as the size of an upload."""


class TenantLimitReached(LimitExceeded):
    """The request would take the app's tenant past one of its limits. Nothing has changed."""

    limit = ""  # Such as "publishes_per_hour".
    maximum = 0
    retry_seconds: float | None = None  # It is None if waiting alone does not help.


class PublishInProgress(Exception):
    """Another deployment of the app is running. Callers never see this: the SDK returns `AlreadyPublishing` instead."""

    def __init__(self, detail: errors_pb2.PublishInProgress) -> None:
        self.detail = detail


_BY_CODE: dict[grpc.StatusCode, type[ShiponceError]] = {
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDenied,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgument,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.ALREADY_EXISTS: AlreadyExists,
    grpc.StatusCode.FAILED_PRECONDITION: FailedPrecondition,
    grpc.StatusCode.OUT_OF_RANGE: OutOfRange,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitExceeded,
    # gRPC or a proxy may report a broken connection with any of these five codes.
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.CANCELLED: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unavailable,
    grpc.StatusCode.INTERNAL: Unavailable,
    grpc.StatusCode.UNKNOWN: Unavailable,
}
_BY_HTTP_STATUS: dict[int, type[ShiponceError]] = {401: Unauthenticated, 403: PermissionDenied, 413: LimitExceeded}


def translate(failed: grpc.RpcError) -> ShiponceError | PublishInProgress:
    """Returns the exception for a failed call. The status's typed details decide first, and then its code."""
    code, message = failed.code(), failed.details() or failed.code().name
    if running := detail_of(failed, errors_pb2.PublishInProgress):
        return PublishInProgress(running)

    error: ShiponceError
    if taken := detail_of(failed, errors_pb2.SlugTaken):
        error = SlugTaken(message)
        error.slug = taken.slug
    elif domain_taken := detail_of(failed, errors_pb2.DomainTaken):
        error = DomainTaken(message)
        error.host = domain_taken.host
    elif unverified := detail_of(failed, errors_pb2.DomainNotVerified):
        error = DomainNotVerified(message)
        error.host, error.record = unverified.host, unverified.record
    elif detail_of(failed, errors_pb2.LogExpired):
        error = LogExpired(message)
    elif suspended := detail_of(failed, errors_pb2.AppSuspended):
        error = AppSuspended(message)
        error.reason = suspended.reason
    elif frozen := detail_of(failed, errors_pb2.AppFrozen):
        error = AppFrozen(message)
        error.reason = frozen.reason
    elif reached := detail_of(failed, errors_pb2.TenantLimitReached):
        error = TenantLimitReached(message)
        error.limit, error.maximum = reached.limit, reached.maximum
        error.retry_seconds = reached.retry_delay.seconds if reached.HasField("retry_delay") else None
    elif bad_request := detail_of(failed, error_details_pb2.BadRequest):
        error = invalid_argument(next((violation.field for violation in bad_request.field_violations), ""), message)
    elif _is_internal_error(failed):
        error = InternalError(
            "The Publish service had an internal error. Ask whoever runs it to read its log, and try again once the "
            f"cause is fixed. The service said: {message}"
        )
    elif (status := proxy_answers.http_status(message)) is not None:
        kind = Unavailable if proxy_answers.is_outage(status) else _BY_HTTP_STATUS.get(status, ConfigurationError)
        error = kind(proxy_answers.describe(status))
    elif code == grpc.StatusCode.UNAVAILABLE and proxy_answers.is_http1_server(message):
        error = ConfigurationError(f"{proxy_answers.HTTP1_PROBLEM} gRPC said: {message}")
    elif code == grpc.StatusCode.UNIMPLEMENTED and message == _OUTPUT_IS_ELSEWHERE:
        error = ConfigurationError(message)
    elif code == grpc.StatusCode.UNIMPLEMENTED:
        error = ConfigurationError(
            f"The server does not offer this call ({message}). "
            "Check that the address is that of the Publish service, and that it is no older than this client."
        )
        error.is_unknown_call = True
    else:
        error = _BY_CODE.get(code, ShiponceError)(message)
    error.code = code
    return error


def invalid_argument(field: str, message: str) -> InvalidArgument:
    """Returns an InvalidArgument that names the field to correct."""
    error = InvalidArgument(message)
    error.field = field
    return error


@contextmanager
def explaining_old_server(feature: str) -> Iterator[None]:
    """Names the missing feature in the error from a server that does not know a call."""
    try:
        yield
    except ConfigurationError as error:
        if error.is_unknown_call:
            error.args = (
                f"Nothing was done, because the server is too old to have {feature}. Ask whoever runs it to upgrade "
                "every replica. If it is up to date, check that the address is that of the Publish service.",
            )
        raise


def _is_internal_error(failed: grpc.RpcError) -> bool:
    """Whether the service itself sent INTERNAL. gRPC and proxies also use that code, for a stream that was reset."""
    if failed.code() != grpc.StatusCode.INTERNAL:
        return False
    if info := detail_of(failed, error_details_pb2.ErrorInfo):
        return bool(info.domain == "shiponce" and info.reason == "INTERNAL_ERROR")
    return failed.details() == _FIRST_VERSION_INTERNAL_ERROR


def detail_of(failed: grpc.RpcError, kind: type[Detail]) -> Detail | None:
    """Returns the failed call's typed detail of this kind, or None if it has none."""
    trailers: Any = failed.trailing_metadata() or ()
    for key, value in trailers:
        if key == DETAILS_KEY:
            for packed in status_pb2.Status.FromString(value).details:
                if packed.Unpack(detail := kind()):
                    return detail
    return None
