"""The blocking client."""

import functools
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from shiponce.client import changes, queries, uploading, watching
from shiponce.client.connection import Tls, open_channel
from shiponce.client.errors import ConfigurationError
from shiponce.client.steps import Call, Emit, Items, Open, Read, Sleep, Step, Steps, Work
from shiponce.client.target import Target, find_target
from shiponce.v1.publish_pb2_grpc import PublishServiceStub

P = ParamSpec("P")
T = TypeVar("T")


def _method(operation: Callable[Concatenate[Target, P], Steps[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(operation(self._target, *args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    step = self._advance(steps, step)
            except StopIteration as stop:
                result: T = stop.value
                return result

    return method


def _iterator(
    operation: Callable[Concatenate[Target, P], Items[T]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        with closing(operation(self._target, *args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    if isinstance(step, Emit):
                        yield from step.items
                        step = next(steps)
                    else:
                        step = self._advance(steps, step)
            except StopIteration:
                return

    return method


class Client:
    """Calls the Publish service. Threads may share one.

    With no arguments it uses SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN, or else the running `shiponce dev`. A call
    is retried for `retry_seconds`, and a watch for `reconnect_seconds`. A `channel` that is passed in stays open.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        channel: grpc.Channel | None = None,
        retry_seconds: float | None = None,
        reconnect_seconds: float | None = None,
    ) -> None:
        self._target = find_target(address, token, retry_seconds, reconnect_seconds, channel is not None)
        self._owns_channel = channel is None
        try:
            self._channel = channel or open_channel(self._target.address, tls or Tls.from_environment())
        except ValueError as error:
            raise ConfigurationError(str(error)) from error
        self._stub = PublishServiceStub(self._channel)
        self._closed = threading.Event()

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

    def close(self) -> None:
        self._closed.set()
        if self._owns_channel:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _advance(self, steps: Generator[T, Any, Any], step: Step) -> T:
        try:
            result = self._perform(step)
        except grpc.RpcError as error:
            return steps.throw(error)
        return steps.send(result)

    def _perform(self, step: Step) -> Any:
        if self._closed.is_set():
            raise ConfigurationError("The client is closed. Make a new one.")
        match step:
            case Read(stream):
                return next(stream, None)
            case Call(method, request, timeout) | Open(method, request, timeout):
                return getattr(self._stub, method)(request, timeout=timeout, metadata=self._target.metadata)
            case Sleep(seconds):
                return self._closed.wait(seconds)
            case Work(function):
                return function()
