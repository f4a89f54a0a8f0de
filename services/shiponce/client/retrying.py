"""Retries a call while the service is unavailable."""

import logging
import random
import time
from typing import Any

import grpc

from shiponce.client.errors import InternalError, Unavailable, translate
from shiponce.client.transport import Transport

log = logging.getLogger("shiponce.client")

# The deadline of one try of a call. Uploads and watches have none.
CALL_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 2.0


async def call_with_retries(transport: Transport, method: str, request: object) -> Any:
    """Calls an RPC and returns its response.

    Every RPC is safe to repeat, because it only reads, is idempotent, or carries a request id. The exception is
    CreateKey, whose repeat may leave a key that nobody has the secret of.
    """
    backoff = Backoff(transport.target.address, transport.target.retry_seconds)
    while True:
        try:
            return await transport.call(method, request, CALL_SECONDS)
        except grpc.RpcError as failed:
            error = translate(failed)
        await transport.sleep(backoff.pause_or_raise(error))


class Backoff:
    """Decides whether to try again after an error, and how long to pause first."""

    def __init__(self, address: str, give_up_seconds: float) -> None:
        self._address = address
        self._give_up_seconds = give_up_seconds
        self.reset()

    def reset(self) -> None:
        """Forgets earlier failures. A watch calls this whenever it makes progress."""
        self._next_pause = FIRST_PAUSE_SECONDS
        self._first_failure_time: float | None = None

    def pause_or_raise(self, error: Exception) -> float:
        """Returns the seconds to pause before the next try.

        Raises `error` if it is not an outage, or if the outage has lasted for `give_up_seconds`.
        """
        is_outage = isinstance(error, Unavailable) and not isinstance(error, InternalError)
        if not is_outage:
            raise error
        if self._first_failure_time is None:
            self._first_failure_time = time.monotonic()
        failing_seconds = time.monotonic() - self._first_failure_time
        if failing_seconds >= self._give_up_seconds:
            error.args = (
                f"The Publish service at {self._address} is unavailable, after {failing_seconds:.0f} s of trying. "
                "Check that it is running, and that the address and any SHIPONCE_TLS_* settings are right. "
                f"The last error was: {error}",
            )
            raise error
        log.info("Trying %s again: %s", self._address, error, extra={"failing_seconds": failing_seconds})
        # The random factor keeps clients that failed together from all retrying at the same moment.
        pause = self._next_pause * random.uniform(0.5, 1)
        self._next_pause = min(self._next_pause * 2, MAX_PAUSE_SECONDS)
        return min(pause, self._give_up_seconds - failing_seconds)
