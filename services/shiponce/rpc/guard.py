"""The interceptor around every call: it parses the request, checks the token, and turns errors into statuses."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

import grpc
import structlog
from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError
from opentelemetry.trace import Span, SpanKind, StatusCode
from prometheus_client import Counter

from shiponce import telemetry
from shiponce.rpc.errors import Refusal, internal_error, malformed_request, unauthenticated

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]
# Awaits the work of a streaming call, and raises a Refusal if the call's token expires or is revoked first.
WhileAllowed = Callable[[Awaitable[object]], Awaitable[object]]
# Takes a method's path, the caller's token, and the request (None if the method takes a stream of requests).
# It raises a Refusal if the call is not allowed, and returns None if the token can neither expire nor be revoked.
Authorize = Callable[[str, str, Any], Awaitable[WhileAllowed | None]]

REFUSALS = Counter("shiponce_refused_calls", "Calls that ended with a status other than OK.", ["method", "code"])
_HEALTH_SERVICE_PREFIX = "/grpc.health.v1.Health/"


def header(context: Context, name: str) -> str:
    """The value of one entry in the call's metadata, or an empty string."""
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return ""


def bearer_token(context: Context) -> str:
    scheme, _, token = header(context, "authorization").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_one_of(token: str, accepted: Sequence[str]) -> bool:
    """Compares in constant time, so that the time of a refusal says nothing about the accepted tokens."""
    return bool(token) and any(hmac.compare_digest(token.encode(), known.encode()) for known in accepted)


def service_tokens_only(accepted: Sequence[str], setting: str) -> Authorize:
    """Allows every method to a caller who has one of these tokens. A refusal names `setting`."""

    async def authorize(method: str, token: str, request: object) -> None:
        if not is_one_of(token, accepted):
            raise unauthenticated(setting)

    return authorize


class Guard(grpc.aio.ServerInterceptor):
    """Wraps the handler of each method when it is first called, and reuses that wrapper afterwards."""

    def __init__(self, authorize: Authorize) -> None:
        self._authorize = authorize
        self._wrapped: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        method = details.method
        if method not in self._wrapped:
            handler = await continuation(details)
            if handler is None:
                return None
            if method.startswith(_HEALTH_SERVICE_PREFIX):
                self._wrapped[method] = _wrap_health_handler(method, handler)
            else:
                self._wrapped[method] = _GuardedMethod(method, handler, self._authorize).as_handler()
        return self._wrapped[method]


class _GuardedMethod:
    """Runs the calls of one method.

    gRPC answers UNKNOWN when its own parsing or serialising of a message raises. So it is given bytes to pass along,
    and both steps happen here, where an error becomes the right status.
    """

    def __init__(self, method: str, handler: Any, authorize: Authorize) -> None:
        self._method, self._authorize = method, authorize
        self._span_name = method.removeprefix("/")
        self._streams_requests, self._streams_responses = handler.request_streaming, handler.response_streaming
        self._call_type = _call_type(handler)
        self._handle = getattr(handler, self._call_type)
        self._parse = _request_parser(method, handler)
        self._serialize = handler.response_serializer

    def as_handler(self) -> Any:
        # A stream of requests is parsed as the handler reads it, so that a Refusal is raised inside the handler.
        parse_on_read = self._parse if self._streams_requests else None
        return getattr(grpc, f"{self._call_type}_rpc_method_handler")(self._answer, parse_on_read)

    async def _answer(self, received: Any, context: Context) -> bytes | None:  # noqa: RET503 (abort raises)
        parent = header(context, telemetry.TRACE_HEADER) if telemetry.tracing() else None
        with telemetry.span(self._span_name, parent, {}, SpanKind.SERVER) as span:
            try:
                if self._streams_requests:
                    request = received
                    while_allowed = await self._authorize(self._method, bearer_token(context), None)
                else:
                    request = self._parse(received)
                    while_allowed = await self._authorize(self._method, bearer_token(context), request)

                # A streaming call can outlast its token, so it ends when the token does.
                while_allowed = while_allowed or _always_allowed
                if self._streams_responses:
                    async with aclosing(self._handle(request, context)) as responses:
                        await while_allowed(self._send_all(responses, context))
                    return None
                if self._streams_requests:
                    return self._to_bytes(await while_allowed(self._handle(request, context)))
                return self._to_bytes(await self._handle(request, context))
            except grpc.aio.BaseError:
                raise  # The call has already ended, so no status can be sent.
            except asyncio.CancelledError as error:
                if _current_task_is_cancelled():
                    raise
                # The handler awaited something that was cancelled. gRPC would leave the caller without an answer.
                refusal = _record_failure(self._method, error, span)
            except Exception as error:
                refusal = _record_failure(self._method, error, span)
        await context.abort(refusal.code, refusal.message, refusal.trailers())

    async def _send_all(self, responses: AsyncIterator[object], context: Context) -> None:
        async for response in responses:
            await context.write(self._to_bytes(response))

    def _to_bytes(self, response: object) -> bytes:
        # A handler that sends one message to many callers serialises it once, and gives the bytes.
        return response if isinstance(response, bytes) else self._serialize(response)


def _wrap_health_handler(method: str, handler: Any) -> Any:
    """Health checks need no token and are not traced. Only a malformed request is refused."""
    call_type, parse = _call_type(handler), _request_parser(method, handler)

    async def answer(received: bytes, context: Context) -> object:
        try:
            request = parse(received)
        except Refusal as refusal:
            await context.abort(refusal.code, refusal.message, refusal.trailers())
        return await getattr(handler, call_type)(request, context)

    return getattr(grpc, f"{call_type}_rpc_method_handler")(answer, None, handler.response_serializer)


def _call_type(handler: Any) -> str:
    """gRPC's name for the shape of a method, such as "unary_stream"."""
    requests = "stream" if handler.request_streaming else "unary"
    responses = "stream" if handler.response_streaming else "unary"
    return f"{requests}_{responses}"


def _request_parser(method: str, handler: Any) -> Callable[[bytes], object]:
    deserialize = handler.request_deserializer

    def parse(data: bytes) -> object:
        try:
            return deserialize(data)
        except DecodeError:
            descriptor = descriptor_pool.Default().FindMethodByName(method.removeprefix("/").replace("/", "."))
            raise malformed_request(descriptor.input_type.full_name) from None

    return parse


def _always_allowed(work: Awaitable[object]) -> Awaitable[object]:
    return work


def _current_task_is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _record_failure(method: str, error: BaseException, span: Span) -> Refusal:
    """Counts a call that failed, and returns what its caller is told. Any error but a Refusal is logged as a bug."""
    if not isinstance(error, Refusal):
        log.error("call failed", method=method, exc_info=error)
        error = internal_error()
    REFUSALS.labels(method.rpartition("/")[2], error.code.name).inc()
    span.set_attribute("rpc.response.status_code", error.code.name)
    if error.code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNAVAILABLE):
        span.set_status(StatusCode.ERROR)
    return error
