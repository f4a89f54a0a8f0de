"""The asyncio client."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from shiponce.client import changes, queries, uploading, watching
from shiponce.client.connection import Tls, open_async_channel
from shiponce.client.errors import ConfigurationError
from shiponce.client.steps import Call, Emit, Items, Open, Read, Sleep, Step, Steps, Work
from shiponce.client.target import Target, find_target
from shiponce.v1.publish_pb2_grpc import PublishServiceStub

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Target, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(operation(self._target, *args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    step = (await self._attempt(steps, step))()
            except StopIteration as stop:
                result: T = stop.value
                return result

    return method


def _iterator(
    operation: Callable[Concatenate[Target, P], Items[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T, None]:
        with closing(operation(self._target, *args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    if isinstance(step, Emit):
                        for item in step.items:
                            yield item
                        step = next(steps)
                    else:
                        step = (await self._attempt(steps, step))()
            except StopIteration:
                return

    return method


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods. It belongs to the event loop that first uses it."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        channel: grpc.aio.Channel | None = None,
        retry_seconds: float | None = None,
        reconnect_seconds: float | None = None,
    ) -> None:
        self._target = find_target(address, token, retry_seconds, reconnect_seconds, channel is not None)
        self._owns_channel = channel is None
        self._channel = channel
        self._tls = tls or Tls.from_environment()
        self._closed = False

    upload = _method(uploading.upload)
    publish = _method(changes.publish)
    rollback = _method(changes.rollback)
    rename = _method(changes.rename)
    delete = _method(changes.delete)
    cancel = _method(changes.cancel)
    register = _method(changes.register)
    update_variables = _method(changes.update_variables)
    create_token = _method(changes.create_token)
    follow = _method(watching.follow)
    watch = _iterator(watching.watch)
    watch_batches = _iterator(watching.watch_batches)
    watch_app = _iterator(watching.watch_app)
    get_app = _method(queries.get_app)
    get_deployment = _method(queries.get_deployment)
    get_output = _method(queries.get_output)
    list_apps = _method(queries.list_apps)
    list_deployments = _method(queries.list_deployments)
    list_variables = _method(queries.list_variables)
    apps = _iterator(queries.apps)
    deployments = _iterator(queries.deployments)

    async def close(self) -> None:
        self._closed = True
        if self._channel and self._owns_channel:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @functools.cached_property
    def _stub(self) -> Any:
        # Opened on first use, since a channel is tied to the loop that is running when it is made.
        try:
            self._channel = self._channel or open_async_channel(self._target.address, self._tls)
        except ValueError as error:
            raise ConfigurationError(str(error)) from error
        return PublishServiceStub(self._channel)

    async def _attempt(self, steps: Generator[T, Any, Any], step: Step) -> Callable[[], T]:
        """Performs a step, and returns what resumes the operation. StopIteration cannot pass through a coroutine."""
        try:
            return functools.partial(steps.send, await self._perform(step))
        except grpc.RpcError as error:
            return functools.partial(steps.throw, error)

    async def _perform(self, step: Step) -> Any:
        if self._closed:
            raise ConfigurationError("The client is closed. Make a new one.")
        match step:
            case Read(stream):
                response = await stream.read()
                return None if response is grpc.aio.EOF else response
            case Call(method, request, timeout):
                return await getattr(self._stub, method)(request, timeout=timeout, metadata=self._target.metadata)
            case Open(method, request, timeout):
                return getattr(self._stub, method)(request, timeout=timeout, metadata=self._target.metadata)
            case Sleep(seconds):
                return await asyncio.sleep(seconds)
            case Work(function):
                return await asyncio.to_thread(function)
