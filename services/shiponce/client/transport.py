"""The only part of the SDK that differs between the two clients: how they wait.

The SDK's logic is written once, as ordinary `async` code that does all of its waiting through a `Transport`.
`AsyncClient` uses `AsyncioTransport`, which awaits. `Client` uses `BlockingTransport`, which blocks the calling thread
instead, so the same code runs to its end without an event loop.

For that to work, shared code must await nothing but a transport: `asyncio.sleep`, for example, would break `Client`.
It must not use asynchronous generators either, because an event loop that happens to be running in the caller's
thread would take ownership of them and close them when it stops.
"""

import asyncio
import functools
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import grpc

from shiponce.client import exit_hang
from shiponce.client.connection import Tls, open_async_channel, open_channel
from shiponce.client.errors import ConfigurationError
from shiponce.client.target import Target
from shiponce.v1.publish_pb2_grpc import PublishServiceStub

T = TypeVar("T")

_CLOSED = "The client is closed. Make a new one."


class Transport(Protocol):
    """Everything that the SDK waits for. A failed RPC raises `grpc.RpcError`, and is not retried here."""

    target: Target

    async def call(self, method: str, request: object, timeout: float | None) -> Any:
        """Calls an RPC that has one response, and returns that response."""

    def open_stream(self, method: str, request: object, timeout: float | None) -> Any:
        """Starts an RPC that streams its responses. The caller must `cancel()` the stream that is returned."""

    async def read(self, stream: Any) -> Any:
        """Returns the stream's next response, or None if the stream has ended."""

    async def sleep(self, seconds: float) -> None:
        """Pauses before a retry."""

    async def run_blocking(self, function: Callable[[], T]) -> T:
        """Runs slow local work, such as packing a folder, without stalling an event loop."""


class AsyncioTransport:
    """The transport of `AsyncClient`. It waits on the running event loop."""

    def __init__(self, target: Target, tls: Tls | None, channel: grpc.aio.Channel | None) -> None:
        self.target = target
        self._tls = tls or Tls.from_environment()
        self._owns_channel = channel is None
        self._channel = channel
        self._closed = False
        exit_hang.prevent()

    async def call(self, method: str, request: object, timeout: float | None) -> Any:
        self._require_open()
        return await getattr(self._stub, method)(request, timeout=timeout, metadata=self.target.metadata)

    def open_stream(self, method: str, request: object, timeout: float | None) -> Any:
        self._require_open()
        return getattr(self._stub, method)(request, timeout=timeout, metadata=self.target.metadata)

    async def read(self, stream: Any) -> Any:
        self._require_open()
        response = await stream.read()
        return None if response is grpc.aio.EOF else response

    async def sleep(self, seconds: float) -> None:
        self._require_open()
        await asyncio.sleep(seconds)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        self._require_open()
        return await asyncio.to_thread(function)

    async def close(self) -> None:
        self._closed = True
        if self._channel and self._owns_channel:
            await self._channel.close()

    @functools.cached_property
    def _stub(self) -> PublishServiceStub:
        # The channel is opened on first use, because it is tied to the event loop that is running when it is opened.
        try:
            self._channel = self._channel or open_async_channel(self.target.address, self._tls)
        except ValueError as error:
            raise ConfigurationError(str(error)) from error
        return PublishServiceStub(self._channel)

    def _require_open(self) -> None:
        if self._closed:
            raise ConfigurationError(_CLOSED)


class BlockingTransport:
    """The transport of `Client`. Its methods are declared `async`, but they block the thread and never suspend."""

    def __init__(self, target: Target, tls: Tls | None, channel: grpc.Channel | None) -> None:
        self.target = target
        self._owns_channel = channel is None
        try:
            self._channel = channel or open_channel(target.address, tls or Tls.from_environment())
        except ValueError as error:
            raise ConfigurationError(str(error)) from error
        self._stub = PublishServiceStub(self._channel)
        self._closed = threading.Event()

    async def call(self, method: str, request: object, timeout: float | None) -> Any:
        self._require_open()
        return getattr(self._stub, method)(request, timeout=timeout, metadata=self.target.metadata)

    def open_stream(self, method: str, request: object, timeout: float | None) -> Any:
        self._require_open()
        return getattr(self._stub, method)(request, timeout=timeout, metadata=self.target.metadata)

    async def read(self, stream: Any) -> Any:
        self._require_open()
        return next(stream, None)

    async def sleep(self, seconds: float) -> None:
        self._require_open()
        self._closed.wait(seconds)  # The pause ends early if another thread closes the client.

    async def run_blocking(self, function: Callable[[], T]) -> T:
        self._require_open()
        return function()

    def close(self) -> None:
        self._closed.set()
        if self._owns_channel:
            self._channel.close()

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise ConfigurationError(_CLOSED)
