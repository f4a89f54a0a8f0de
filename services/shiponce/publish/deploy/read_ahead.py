"""Reads a stream of the orchestrator's responses while the earlier ones are being committed."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import grpc

READ_AHEAD_BYTES = 256 << 10
# Each response counts for this much more than its size, so that a flood of empty ones is bounded too.
_RESPONSE_OVERHEAD_BYTES = 64


def has_outcome(response: Any) -> bool:
    """Whether this is the last response of a build, release or removal."""
    return response.WhichOneof("outcome") is not None


async def in_batches(call: grpc.aio.UnaryStreamCall[Any, Any]) -> AsyncGenerator[list[Any], None]:
    """Yields the call's responses in lists. Closing the generator cancels the call.

    While the consumer commits one list, a task reads the next. So the lines of a fast build share a commit, and the
    line of a slow build is committed as soon as it arrives.
    """
    unyielded: list[Any] = []
    reader: asyncio.Task[None] | None = None
    consumer_is_busy = False

    async def read() -> None:
        """Reads one response, and more for as long as the consumer is busy."""
        size = 0
        response: Any
        while (response := await call.read()) is not grpc.aio.EOF:
            unyielded.append(response)
            size += response.ByteSize() + _RESPONSE_OVERHEAD_BYTES
            if not consumer_is_busy or size > READ_AHEAD_BYTES or has_outcome(response):
                return

    try:
        await read()
        while unyielded:
            batch, unyielded = unyielded, []
            consumer_is_busy = True
            if (reader is None or reader.done()) and not has_outcome(batch[-1]):
                if reader:
                    # This raises if the call has failed. The next call then reads the lines of this batch again.
                    reader.result()
                reader = asyncio.create_task(read())
            yield batch
            consumer_is_busy = False
            if reader and not unyielded:
                await reader
    finally:
        call.cancel()
        if reader and not reader.done():
            reader.cancel()
        elif reader and not reader.cancelled():
            reader.exception()  # An error that nobody fetches makes asyncio log a warning.
