"""Passes one Connect call on to the Publish service. It uses the RPC's descriptor, so a new RPC needs no code here.

It does not retry. The caller's token goes with the call, and the Publish service checks it.
"""

import asyncio
import codecs
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from shiponce.client.retrying import CALL_SECONDS
from shiponce.console.connect import errors
from shiponce.console.sessions import bearer_token

# As in gRPC. Only a message of a client stream can be this large: `route.py` has lower limits for whole requests.
MAX_MESSAGE_BYTES = 4 << 20

Context = RequestContext[Any, Any]


class Relay(ConnectASGIApplication[None]):
    """The ASGI application of one RPC."""

    def __init__(self, method: MethodDescriptor, channel: grpc.aio.Channel, stopping: asyncio.Event) -> None:
        self._method, self._stopping = method, stopping
        self._request_type = message_factory.GetMessageClass(method.input_type)
        self._response_type = message_factory.GetMessageClass(method.output_type)
        shape = "_".join("stream" if side else "unary" for side in (method.client_streaming, method.server_streaming))
        self._start = getattr(channel, shape)(
            self.path, self._request_type.SerializeToString, self._response_type.FromString
        )
        super().__init__(
            service=None,
            endpoints=lambda _: {self.path: self._endpoint()},
            read_max_bytes=MAX_MESSAGE_BYTES,
            compressions=[],
            codecs=[google_protobuf_binary_codec(), _JsonCodec()],
        )

    @property
    def path(self) -> str:
        return f"/{self._method.containing_service.full_name}/{self._method.name}"

    def _endpoint(self) -> Any:
        if self._method.client_streaming:
            return Endpoint.client_stream(self._info(StreamType.CLIENT_STREAM), self._client_stream)
        if self._method.server_streaming:
            return Endpoint.server_stream(self._info(StreamType.SERVER_STREAM), self._server_stream)
        return Endpoint.unary(self._info(StreamType.UNARY), self._unary)

    def _info(self, stream_type: StreamType) -> MethodInfo[Any, Any]:
        return MethodInfo(
            name=self._method.name,
            service_name=self._method.containing_service.full_name,
            input=self._request_type,
            output=self._response_type,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=stream_type,
        )

    async def _unary(self, request: Message, context: Context) -> Any:
        try:
            return await self._start(request, metadata=_metadata(context), timeout=CALL_SECONDS)
        except Exception as error:
            raise errors.translate(error) from None

    async def _server_stream(self, request: Message, context: Context) -> AsyncIterator[Any]:
        # This header stops nginx from holding events back.
        context.response_headers["x-accel-buffering"] = "no"
        try:
            call = self._start(request, metadata=_metadata(context))
            stop = asyncio.create_task(self._stopping.wait())
            stop.add_done_callback(lambda _: call.cancel())
            try:
                async for response in call:
                    yield response
            except asyncio.CancelledError:
                if not self._stopping.is_set():
                    raise
                raise ConnectError(Code.UNAVAILABLE, "The console is stopping. Watch again.") from None
            finally:
                stop.cancel()
        except Exception as error:
            raise errors.translate(error) from None

    async def _client_stream(self, requests: AsyncIterator[Message], context: Context) -> Any:
        try:
            call = self._start(metadata=_metadata(context))
            try:
                # A write fails if the service has ended the call, but may say only "Internal error from Core".
                # Awaiting the call then raises the service's own error.
                with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                    async for request in requests:
                        await call.write(request)
                    # This is reached only after the whole body, so the service never stores a part of an upload.
                    await call.done_writing()
                return await call
            finally:
                call.cancel()
        except Exception as error:
            raise errors.translate(error) from None


def _metadata(context: Context) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {bearer_token(context.request_headers)}"),)


class _JsonCodec:
    """Unlike the library's codec, it writes a message on one line, and refuses a misspelt field or enum value."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Message) -> bytes:
        fields = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
        return json.dumps(fields, separators=(",", ":")).encode()

    def decode(self, data: bytes | bytearray, message_class: type[Message]) -> Message:
        try:
            text = bytes(data).removeprefix(codecs.BOM_UTF8).decode().strip() or "{}"
            if not text.startswith("{"):
                raise ValueError("It must be an object")
            return json_format.Parse(text, message_class())
        except (json_format.ParseError, ValueError) as error:
            problem = " ".join(str(error).split())[:500].rstrip(".")
            message = f"The body is not a {message_class.DESCRIPTOR.name} as JSON in UTF-8. {problem}."
            raise ConnectError(Code.INVALID_ARGUMENT, message) from None
