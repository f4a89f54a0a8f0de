"""What every call passes through: its token is checked, and its errors become statuses."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

import grpc
import structlog
from opentelemetry.trace import Span, SpanKind, StatusCode
from prometheus_client import Counter

from shiponce import telemetry
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]
# Given a method's path, the caller's token and the request (None if requests are streamed), raises a Refusal or
# returns the seconds for which the token lasts (None for ever).
Authorize = Callable[[str, str, Any], Awaitable[float | None]]

REFUSALS = Counter("shiponce_refused_calls", "Calls that ended with a status other than OK.", ["method", "code"])
_OPEN_TO_ALL = "/grpc.health.v1.Health/"


def header(context: Context, name: str) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return ""


def bearer_token(context: Context) -> str:
    scheme, _, token = header(context, "authorization").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_one_of(token: str, accepted: Sequence[str]) -> bool:
    return bool(token) and any(hmac.compare_digest(token.encode(), known.encode()) for known in accepted)


def unauthenticated(setting: str) -> Refusal:
    message = f'The token is missing or wrong. Send "authorization: Bearer <token>" with the service\'s {setting}.'
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, message)


def service_tokens_only(accepted: Sequence[str], setting: str) -> Authorize:
    async def authorize(method: str, token: str, request: object) -> None:
        if not is_one_of(token, accepted):
            raise unauthenticated(setting)

    return authorize


def token_expired() -> Refusal:
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, "The token has expired. Get a new one and call again.")


class Guard(grpc.aio.ServerInterceptor):
    def __init__(self, authorize: Authorize) -> None:
        self._authorize = authorize
        self._guarded: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        method = details.method
        if method not in self._guarded:
            handler = await continuation(details)
            if handler is None or method.startswith(_OPEN_TO_ALL):
                return handler
            self._guarded[method] = self._guard(method, handler)
        return self._guarded[method]

    def _guard(self, method: str, handler: Any) -> Any:
        kind = ("stream_" if handler.request_streaming else "unary_") + (
            "stream" if handler.response_streaming else "unary"
        )
        behaviour = getattr(handler, kind)

        async def send_all(responses: AsyncIterator[object], context: Context) -> None:
            async for response in responses:
                await context.write(response)

        async def answer(request: object, context: Context) -> object:  # noqa: RET503 (abort raises)
            parent = header(context, telemetry.TRACE_HEADER) if telemetry.tracing() else None
            with telemetry.span(method[1:], parent, {}, SpanKind.SERVER) as span:
                try:
                    asked = None if handler.request_streaming else request
                    seconds = await self._authorize(method, bearer_token(context), asked)
                    if not handler.response_streaming:
                        answering = behaviour(request, context)
                        if seconds is not None and handler.request_streaming:
                            return await _until_expiry(answering, seconds)
                        return await answering
                    async with aclosing(behaviour(request, context)) as responses:
                        sending = send_all(responses, context)
                        await (sending if seconds is None else _until_expiry(sending, seconds))
                    return None
                except grpc.aio.BaseError:  # the call is over already
                    raise
                except Exception as error:
                    refusal = _as_refusal(method, error, span)
            await context.abort(refusal.code, refusal.message, refusal.trailers())

        def serialize(response: object) -> Any:
            # A handler that sends one message to many callers serialises it once itself.
            return response if isinstance(response, bytes) else handler.response_serializer(response)

        make_handler = getattr(grpc, f"{kind}_rpc_method_handler")
        return make_handler(answer, handler.request_deserializer, serialize)


async def _until_expiry(work: Awaitable[object], seconds: float) -> object:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise token_expired() from None
        raise


def _as_refusal(method: str, error: Exception, span: Span) -> Refusal:
    if not isinstance(error, Refusal):
        log.error("call failed", method=method, exc_info=error)
        error = Refusal(grpc.StatusCode.INTERNAL, "The service failed. Try again; if it lasts, read the service's log.")
    REFUSALS.labels(method.rpartition("/")[2], error.code.name).inc()
    span.set_attribute("rpc.response.status_code", error.code.name)
    if error.code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNAVAILABLE):
        span.set_status(StatusCode.ERROR)
    return error
