"""Calls the orchestrator until it reports an outcome, and copies its output into the deployment's log on the way."""

import asyncio
import time
from contextlib import aclosing
from typing import Any, NamedTuple

import grpc
import structlog

from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.deploy.event_writer import EventWriter
from shiponce.publish.deploy.orchestrator import OrchestratorClient, WorkRequest
from shiponce.publish.deploy.read_ahead import has_outcome, in_batches
from shiponce.rpc.errors import detail_of
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2 import BuildRequest

log = structlog.get_logger()

MAX_LINE_CHARACTERS = 32_768
# A call that lasted this long before it failed counts as progress, even if the work printed nothing.
ATTACHED_SECONDS = 10
# The orchestrator has turned the call down, and sending the same call again will not help.
_REFUSAL_CODES = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


class Superseded(Exception):
    """The orchestrator has seen a higher fence than this claim's."""

    def __init__(self, current_fence: int) -> None:
        self.current_fence = current_fence


class GaveUp(Exception):
    """The orchestrator did not do the work, and the deployment must fail. The message is for its caller."""


class Outcome(NamedTuple):
    """The orchestrator's last response, and the lines that must be committed together with it."""

    response: Any
    lines: list[str]


class _FailedCall(NamedTuple):
    code: grpc.StatusCode
    details: str


class _Outage:
    """Measures how long the work has made no progress, and decides what the deployment's log says about that.

    Only progress ends an outage. An orchestrator that answers and then fails each time counts as down, and the log
    does not grow with each try.
    """

    def __init__(self) -> None:
        self._began: float | None = None
        self._log_says_down = False
        self._failed_again_without_progress = False

    @property
    def seconds(self) -> float:
        return 0 if self._began is None else time.monotonic() - self._began

    def note_answer(self, made_progress: bool) -> bool:
        """Returns whether the log should now say that the orchestrator is back."""
        if made_progress:
            self._began = None
            self._failed_again_without_progress = False
        if not self._log_says_down or self._failed_again_without_progress:
            return False
        self._log_says_down = False
        return True

    def note_failure(self, made_progress: bool) -> bool:
        """Returns whether the log should now say that the orchestrator is down."""
        should_log = not self._log_says_down
        self._log_says_down = True
        if made_progress or self._began is None:
            self._began = time.monotonic()
            self._failed_again_without_progress = False
        elif should_log:
            self._failed_again_without_progress = True
        return should_log


class Relay:
    """Has the orchestrator do one piece of work, through any number of broken calls."""

    def __init__(self, orchestrator: OrchestratorClient, build_wait_seconds: float) -> None:
        self._orchestrator = orchestrator
        self._build_wait_seconds = build_wait_seconds

    async def run(self, writer: EventWriter, request: WorkRequest) -> Outcome:
        """A build is retried for a limited time. A release or removal may have taken effect, so it has no limit."""
        waits = backoff()
        outage = _Outage()
        while True:
            began = time.monotonic()
            result = await self._call_once(writer, request, outage)
            if isinstance(result, Outcome):
                return result

            code = result.code.name
            if outage.note_failure(made_progress=time.monotonic() - began > ATTACHED_SECONDS):
                waits = backoff()
                log.warning(
                    "orchestrator call failed", deployment_id=request.deployment_id, code=code, why=result.details
                )
                await writer.add_lines([f"The orchestrator is unreachable ({code}). Retrying."])
            is_hopeless = result.code in _REFUSAL_CODES or outage.seconds > self._build_wait_seconds
            if isinstance(request, BuildRequest) and is_hopeless:
                raise GaveUp(
                    f"The orchestrator did not take the build ({code}). Nothing is wrong with the app: publish "
                    "it again, and tell the platform's operator if this lasts."
                )
            await asyncio.sleep(next(waits))

    async def _call_once(self, writer: EventWriter, request: WorkRequest, outage: _Outage) -> Outcome | _FailedCall:
        # The cursor was committed with the last lines, so the output goes on exactly where the log ends.
        request.cursor = writer.deployment.cursor or b""
        try:
            async with aclosing(in_batches(self._orchestrator.start_work(request))) as batches:
                async for responses in batches:
                    lines = [_shortened(line.text) for response in responses for line in response.lines]
                    has_ended = has_outcome(responses[-1])
                    if outage.note_answer(made_progress=bool(lines) or has_ended):
                        lines.insert(0, "The orchestrator answers again.")
                    if has_ended:
                        return Outcome(responses[-1], lines)
                    cursor = next((response.cursor for response in reversed(responses) if response.cursor), None)
                    await writer.add_lines(lines, cursor)
        except grpc.aio.AioRpcError as error:
            if stale := detail_of(error, StaleFence):
                metrics.STALE_FENCES.inc()
                raise Superseded(stale.current_fence) from None
            return _FailedCall(error.code(), error.details() or "")
        return _FailedCall(grpc.StatusCode.UNKNOWN, "the stream ended without an outcome")


def _shortened(line: str) -> str:
    """Our orchestrator sends no line this long. Another one might, and every line must fit in a watcher's message."""
    excess = len(line) - MAX_LINE_CHARACTERS
    return line if excess <= 0 else f"{line[:MAX_LINE_CHARACTERS]} [{excess} characters cut]"
