"""How each operation is written once for both clients.

An operation is a generator that yields the steps below, and is sent each step's result or thrown its error.
`Client` performs the steps by blocking, and `AsyncClient` by awaiting.
"""

import logging
import random
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import grpc

from shiponce.client.errors import Unavailable, translate
from shiponce.client.target import Target

T = TypeVar("T")
log = logging.getLogger("shiponce.client")

CALL_SECONDS = 30.0


@dataclass
class Call:
    """Calls an RPC, and gives its one response."""

    method: str
    request: Any
    timeout: float | None = CALL_SECONDS


@dataclass
class Open:
    """Starts a streaming RPC, and gives the stream, which the operation must `cancel()`."""

    method: str
    request: Any
    timeout: float | None


@dataclass
class Read:
    """Gives a stream's next response, or None at its end."""

    stream: Any


@dataclass
class Sleep:
    seconds: float


@dataclass
class Work:
    """Runs slow local work, off the event loop if there is one, and gives its result."""

    function: Callable[[], Any]


@dataclass
class Emit(Generic[T]):
    """Hands items to the caller of an operation that is iterated."""

    items: list[T]


Step: TypeAlias = Call | Open | Read | Sleep | Work
Steps: TypeAlias = Generator[Step, Any, T]
Items: TypeAlias = Generator[Step | Emit[T], Any, None]


class Backoff:
    """Pauses between tries, and gives up once they have failed for `seconds` on end."""

    def __init__(self, target: Target, seconds: float) -> None:
        self._address, self._seconds = target.address, seconds
        self.reset()

    def reset(self) -> None:
        self._pause = 0.05
        self._first_failure: float | None = None

    def after(self, error: Exception) -> Sleep:
        """Raises the error unless it may pass."""
        if not isinstance(error, Unavailable):
            raise error
        if self._first_failure is None:
            self._first_failure = time.monotonic()
        failing = time.monotonic() - self._first_failure
        if failing >= self._seconds:
            error.args = (
                f"The Publish service at {self._address} is unavailable, after {failing:.0f} s of trying. "
                "Check that it is running, and that the address and any SHIPONCE_TLS_* settings are right. "
                f"The last error was: {error}",
            )
            raise error
        log.info("Trying %s again: %s", self._address, error, extra={"failing_seconds": failing})
        self._pause = min(self._pause * 2, 2.0)
        return Sleep(min(self._pause * random.uniform(0.5, 1), self._seconds - failing))


def retried(target: Target, make_call: Callable[[], Call]) -> Steps[Any]:
    """Every RPC is safe to repeat: it reads, is idempotent, or carries a request id."""
    backoff = Backoff(target, target.retry_seconds)
    while True:
        try:
            return (yield make_call())
        except grpc.RpcError as failed:
            error = translate(failed)
        yield backoff.after(error)


def call(target: Target, method: str, request: object) -> Steps[Any]:
    return retried(target, lambda: Call(method, request))
