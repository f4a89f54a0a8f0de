"""Routes `POST /shiponce.v1.PublishService/<Method>`, and applies the console's limits to the request."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

import grpc
from connectrpc.code import Code
from google.protobuf.descriptor import MethodDescriptor
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from shiponce.console import bodies, uploads
from shiponce.console.connect import errors
from shiponce.console.connect.relay import MAX_MESSAGE_BYTES, Relay
from shiponce.console.sessions import settings_of, token_scope
from shiponce.v1 import publish_pb2

SERVICE = publish_pb2.DESCRIPTOR.services_by_name["PublishService"]
CONNECT_PREFIX = f"/{SERVICE.full_name}/"

# An app may have 512 KiB of variables. Every other request has the console's usual limit.
_LARGER_REQUESTS = {"UpdateVariables": 1 << 20}
_JSON = "application/json"
_UNARY_TYPES = (_JSON, "application/proto")
_STREAM_TYPES = ("application/connect+json", "application/connect+proto")
# In a stream, each message follows a byte of flags and four bytes of length.
_ENVELOPE_BYTES = 5


class ConnectRoute:
    """The ASGI application of all the RPCs."""

    def __init__(self, channel: grpc.aio.Channel, stopping: asyncio.Event) -> None:
        self._relays = {method.name: Relay(method, channel, stopping) for method in SERVICE.methods}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if refusal := _refusal(request, content_type):
            return await refusal(scope, receive, send)

        method = SERVICE.methods_by_name[request.path_params["method"]]
        body = _limited_body(request, method)
        if method.server_streaming and content_type == _JSON:
            # Connect's envelopes are hard to write and read in a shell, so a watch may also be plain JSON both ways.
            MutableHeaders(scope=scope)["content-type"] = "application/connect+json"
            body, send = _in_one_envelope(body), _as_json_lines(send)
        async with aclosing(body):
            return await self._relays[method.name](scope, _receiver(body, receive), send)


def _refusal(request: Request, content_type: str) -> Response | None:
    """The library would refuse these requests too, but with an empty body."""
    method = SERVICE.methods_by_name.get(request.path_params["method"])
    if method is None:
        names = ", ".join(sorted(SERVICE.methods_by_name))
        return errors.refusal(404, Code.UNIMPLEMENTED, f"This console has no such method. It has {names}.")
    if request.method != "POST":
        refusal = errors.refusal(405, Code.INVALID_ARGUMENT, f"Call {method.name} with POST.")
        refusal.headers["allow"] = "POST"
        return refusal

    accepted: tuple[str, ...] = _UNARY_TYPES
    advice = ""
    if method.client_streaming:
        accepted, advice = _STREAM_TYPES, " To upload an archive as it is, POST its bytes to /api/sources/archive."
    elif method.server_streaming:
        accepted = (_JSON, *_STREAM_TYPES)
    if content_type in accepted:
        return None
    return errors.refusal(415, Code.INVALID_ARGUMENT, f"Set Content-Type to {' or '.join(accepted)}.{advice}")


async def _limited_body(request: Request, method: MethodDescriptor) -> AsyncGenerator[bytes, None]:
    """More than the usual limit is read only from a caller whose token the Publish service has accepted."""
    max_bytes = _LARGER_REQUESTS.get(method.name, bodies.MAX_JSON_BYTES)
    async with AsyncExitStack() as held:
        if method.client_streaming:
            await held.enter_async_context(uploads.upload_slot(request))
            # Base64 adds a third, so twice the limit leaves room for that and the envelopes. The Publish
            # service applies the exact limit.
            max_bytes = 2 * settings_of(request).max_source_bytes + MAX_MESSAGE_BYTES
        elif method.name in _LARGER_REQUESTS:
            await token_scope(request)
        async for chunk in bodies.chunks(request, max_bytes):
            yield chunk


def _receiver(body: AsyncGenerator[bytes, None], receive: Receive) -> Receive:
    """Gives the library `body`, and afterwards the caller's disconnect. An error in `body` ends the call."""
    has_ended = False

    async def receive_body() -> Message:
        nonlocal has_ended
        if has_ended:
            return await receive()
        try:
            chunk = await anext(body, b"")
        except Exception as error:
            raise errors.translate(error) from None
        has_ended = not chunk
        return {"type": "http.request", "body": chunk, "more_body": not has_ended}

    return receive_body


async def _in_one_envelope(body: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    message = b"".join([chunk async for chunk in body]) or b"{}"
    # The length fits in four bytes, so the first byte, which holds the flags, is zero.
    yield len(message).to_bytes(_ENVELOPE_BYTES, "big") + message


def _as_json_lines(send: Send) -> Send:
    """The library sends one envelope at a time. Each becomes a line, and the last is `{}` or `{"error": ...}`."""
    is_stream = False

    async def send_line(message: Message) -> None:
        nonlocal is_stream
        if message["type"] == "http.response.start":
            if is_stream := message["status"] == 200:
                MutableHeaders(scope=message)["content-type"] = "application/x-ndjson"
        elif is_stream:
            message["body"] = message["body"][_ENVELOPE_BYTES:] + b"\n"
        await send(message)

    return send_line
