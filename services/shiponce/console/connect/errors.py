"""Turns the errors of the Publish service, and the console's own, into Connect errors."""

import grpc
import structlog
from connectrpc.code import Code
from connectrpc.errors import ConnectError, ErrorDetail
from google.protobuf import any_pb2, descriptor_pool, json_format, message_factory
from google.rpc import error_details_pb2, status_pb2
from protobuf import wkt  # connectrpc has a protobuf library of its own, and takes error details in its types.
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from shiponce.client import errors
from shiponce.console import error_responses

log = structlog.get_logger()

_CODES: dict[type[Exception], Code] = {
    errors.Unauthenticated: Code.UNAUTHENTICATED,
    errors.PermissionDenied: Code.PERMISSION_DENIED,
    errors.InvalidArgument: Code.INVALID_ARGUMENT,
    errors.LimitExceeded: Code.RESOURCE_EXHAUSTED,
    errors.Unavailable: Code.UNAVAILABLE,
}


def translate(error: Exception) -> ConnectError:
    """What the caller is told. The cause of an unexpected error goes only to the log."""
    if isinstance(error, ConnectError):
        return error
    if isinstance(error, grpc.aio.AioRpcError):
        return _from_status(error)
    if isinstance(error, ClientDisconnect):
        return ConnectError(Code.CANCELED, "The request was cut off. Send it again.")
    if type(error) in _CODES:  # The exact type counts, because InternalError is a subclass of Unavailable.
        return ConnectError(_CODES[type(error)], str(error))
    if not isinstance(error, errors.InternalError):
        log.error("call failed", exc_info=error)
        error = error_responses.console_bug()
    reason = any_pb2.Any()
    reason.Pack(error_details_pb2.ErrorInfo(reason="INTERNAL_ERROR", domain="shiponce"))
    return ConnectError(Code.INTERNAL, str(error), [_Detail(reason)])


def refusal(status: int, code: Code, message: str) -> JSONResponse:
    """The answer to a request that is refused before it reaches an RPC."""
    return JSONResponse({"code": code.value, "message": message}, status)


def _from_status(failed: grpc.aio.AioRpcError) -> ConnectError:
    code = Code.CANCELED if failed.code() == grpc.StatusCode.CANCELLED else Code[failed.code().name]
    trailer = (failed.trailing_metadata() or grpc.aio.Metadata()).get(errors.DETAILS_KEY)
    details = status_pb2.Status.FromString(trailer).details if trailer else []
    if code == Code.INTERNAL and not details:
        # gRPC reports a broken connection in this way. It may also do so, and lose the service's reason, if the
        # service refuses an upload at the moment of a write.
        return ConnectError(Code.UNAVAILABLE, f"The call was cut off ({failed.details()}). Send it again.")
    return ConnectError(code, failed.details() or code.value, map(_Detail, details))


class _Detail(ErrorDetail):
    """A detail that is passed on as it came. It is also shown as JSON under `debug`, which curl's users can read."""

    def __init__(self, packed: any_pb2.Any) -> None:
        super().__init__(wkt.Any(type_url=packed.type_url, value=packed.value))

    def value(self, *_: object) -> wkt.Struct | None:  # type: ignore[override]
        try:
            descriptor = descriptor_pool.Default().FindMessageTypeByName(self.type_name)
        except KeyError:
            return None  # The Publish service is newer than this console.
        detail = message_factory.GetMessageClass(descriptor).FromString(self.message_bytes)
        return wkt.Struct.from_json(json_format.MessageToJson(detail, always_print_fields_with_no_presence=True))
