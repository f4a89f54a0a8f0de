"""Calls the orchestrator until it answers, and copies its output into the log on the way."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

import grpc
import structlog

from shiponce.publish import metrics
from shiponce.publish.deploy.event_writer import EventWriter
from shiponce.publish.deploy.orchestrator import Orchestrator
from shiponce.publish.periodic import backoff
from shiponce.rpc.errors import detail_of
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2 import BuildRequest, ReleaseRequest, RemoveRequest

log = structlog.get_logger()

MAX_LINE_CHARACTERS = 32_768
READ_AHEAD_BYTES = 256 << 10
# A call that lasted this long was attached, even if the work was silent.
ATTACHED_SECONDS = 10
_CODES = grpc.StatusCode
_HOPELESS = (_CODES.INVALID_ARGUMENT, _CODES.UNIMPLEMENTED, _CODES.UNAUTHENTICATED, _CODES.PERMISSION_DENIED)


class Superseded(Exception):
    """The orchestrator has seen a higher fence."""

    def __init__(self, current_fence: int) -> None:
        self.current_fence = current_fence


class GaveUp(Exception):
    """A build could not be had. The message is for the caller."""


class Answer(NamedTuple):
    """The response with the outcome, and the lines to commit with it."""

    response: Any
    lines: list[str]


class _Outage:
    """Only progress ends one: an orchestrator that greets and then fails each time is as good as down.

    `answered` and `failed` return whether that is news for the log.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._said_down = self._relapsed = False

    @property
    def seconds(self) -> float:
        return 0 if self._since is None else time.monotonic() - self._since

    def answered(self, progress: bool) -> bool:
        if progress:
            self._since, self._relapsed = None, False
        if self._relapsed or not self._said_down:
            return False
        self._said_down = False
        return True

    def failed(self, progress: bool) -> bool:
        news, self._said_down = not self._said_down, True
        if progress or self._since is None:
            self._since, self._relapsed = time.monotonic(), False
        elif news:
            self._relapsed = True
        return news


class Relay:
    def __init__(self, orchestrator: Orchestrator, wait_seconds: float) -> None:
        self._orchestrator, self._wait_seconds = orchestrator, wait_seconds

    async def call(self, writer: EventWriter, request: BuildRequest | ReleaseRequest | RemoveRequest) -> Answer:
        """A build is retried for a limited time. Anything else may have taken effect, and is retried for ever."""
        waits, outage = backoff(), _Outage()
        while True:
            request.cursor = writer.deployment.cursor or b""
            began = time.monotonic()
            try:
                async with aclosing(_in_batches(self._orchestrator.work(request))) as batches:
                    async for responses in batches:
                        lines = [_bounded(line.text) for response in responses for line in response.lines]
                        ended = bool(responses[-1].WhichOneof("outcome"))
                        if outage.answered(progress=bool(lines) or ended):
                            lines.insert(0, "The orchestrator answers again.")
                        if ended:
                            return Answer(responses[-1], lines)
                        await writer.add(lines, next((r.cursor for r in reversed(responses) if r.cursor), None))
                code, details = _CODES.UNKNOWN, "the stream ended without an outcome"
            except grpc.aio.AioRpcError as error:
                if stale := detail_of(error, StaleFence):
                    metrics.STALE_FENCES.inc()
                    raise Superseded(stale.current_fence) from None
                code, details = error.code(), error.details() or ""

            if outage.failed(progress=time.monotonic() - began > ATTACHED_SECONDS):
                waits = backoff()
                log.warning(
                    "orchestrator call failed", deployment_id=request.deployment_id, code=code.name, why=details
                )
                await writer.add([f"The orchestrator is unreachable ({code.name}). Retrying."])
            if isinstance(request, BuildRequest) and (code in _HOPELESS or outage.seconds > self._wait_seconds):
                raise GaveUp(
                    f"The orchestrator did not take the build ({code.name}). Nothing is wrong with the app: publish "
                    "it again, and tell the platform's operator if this lasts."
                )
            await asyncio.sleep(next(waits))


async def _in_batches(call: Any) -> AsyncGenerator[list[Any], None]:
    """Reads on while the caller commits, so a fast build's lines share a commit and a slow one's wait for none."""
    responses: list[Any] = []
    reader: asyncio.Task[None] | None = None
    committing = False

    async def read() -> None:
        size = 0
        while (response := await call.read()) is not grpc.aio.EOF:
            responses.append(response)
            size += response.ByteSize() + 64
            if not committing or size > READ_AHEAD_BYTES or response.WhichOneof("outcome"):
                return

    try:
        await read()
        while responses:
            batch, responses, committing = responses, [], True
            if (reader is None or reader.done()) and not batch[-1].WhichOneof("outcome"):
                if reader:
                    reader.result()  # raises if the call has failed; the next call reads these lines again
                reader = asyncio.create_task(read())
            yield batch
            committing = False
            if reader and not responses:
                await reader
    finally:
        call.cancel()
        if reader and not reader.cancel() and not reader.cancelled():
            reader.exception()  # nobody is left to hear of it


def _bounded(line: str) -> str:
    """Ours cuts lines shorter than this; another orchestrator's must still fit a watcher's message."""
    extra = len(line) - MAX_LINE_CHARACTERS
    return line if extra <= 0 else f"{line[:MAX_LINE_CHARACTERS]} [{extra} characters cut]"


def storable(text: str, most: int | None = None) -> str:
    """PostgreSQL's `text` refuses NUL."""
    text = text.replace("\0", "\ufffd")
    return text if most is None or len(text) <= most else f"{text[:most]} [cut]"
