"""Calls the orchestrator until it reports an outcome, and copies its output into the deployment's log on the way."""

import asyncio
import time
from contextlib import aclosing, closing
from typing import Any, NamedTuple

import grpc
import structlog

from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.deploy.event_writer import EventWriter
from shiponce.publish.deploy.orchestrator import OrchestratorClient, WorkRequest
from shiponce.publish.deploy.outage import FailedCall, Outage
from shiponce.publish.deploy.read_ahead import has_outcome, in_batches
from shiponce.publish.lifecycle import OPERATIONS_WITHOUT_ARTIFACT, Operation
from shiponce.publish.store.rows import DeploymentRow
from shiponce.rpc.errors import detail_of
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2 import BuildRequest, BuildResponse

log = structlog.get_logger()

MAX_LINE_CHARACTERS = 32_768
# A call that was answered, and lasted this long before it failed, counts as progress even if the work printed nothing.
ATTACHED_SECONDS = 10
# The operations whose RPCs a back end need not have. A purge is optional too.
_OPTIONAL_OPERATIONS = {Operation.PREVIEW, *OPERATIONS_WITHOUT_ARTIFACT} - {Operation.DELETE}


class Superseded(Exception):
    """The orchestrator has seen a higher fence than this claim's."""

    def __init__(self, current_fence: int) -> None:
        self.current_fence = current_fence


class GaveUp(Exception):
    """The orchestrator did not do the work, and the deployment must fail. The message is for its caller."""


class Refused(Exception):
    """The orchestrator refused the first call for a release or removal, so nothing about the app has changed."""


class FinalResponse(NamedTuple):
    """The orchestrator's last response, and the lines that must be committed together with it."""

    response: Any
    lines: list[str]


class Relay:
    """Has the orchestrator do one piece of work, through any number of broken calls."""

    def __init__(self, orchestrator: OrchestratorClient, build_wait_seconds: float) -> None:
        self._orchestrator = orchestrator
        self._build_wait_seconds = build_wait_seconds

    async def run(self, writer: EventWriter, request: WorkRequest, never_sent: bool = False) -> FinalResponse:
        """A build is retried for a limited time. A release or removal may have taken effect, so it has no limit.

        The exception is one that is refused at its very first call. `never_sent` says that no replica has made one.
        """
        waits = backoff()
        with closing(Outage(request.deployment_id)) as outage:
            while True:
                began = time.monotonic()
                outage.call_was_answered = False
                result = await self._call_once(writer, request, outage)
                if isinstance(result, FinalResponse):
                    return result
                if result.is_refusal and isinstance(request, BuildRequest):
                    raise GaveUp(_report_refusal(request, result))
                is_first_call = never_sent and not outage.call_was_answered
                if result.is_refusal and (is_first_call or _cannot_be_done(writer.deployment, result)):
                    raise Refused(_report_refusal(request, result))
                never_sent = False

                made_progress = outage.call_was_answered and time.monotonic() - began > ATTACHED_SECONDS
                if line := outage.note_failure(result, made_progress):
                    waits = backoff()
                    await writer.add_lines([line])
                if isinstance(request, BuildRequest) and outage.seconds > self._build_wait_seconds:
                    raise GaveUp(
                        f"The orchestrator could not be reached ({result.code.name}). Nothing is wrong with the app: "
                        "publish it again, and tell the platform's operator if this lasts."
                    )
                await asyncio.sleep(next(waits))

    async def _call_once(self, writer: EventWriter, request: WorkRequest, outage: Outage) -> FinalResponse | FailedCall:
        # The cursor was committed with the last lines, so the output goes on exactly where the log ends.
        request.cursor = writer.deployment.cursor or b""
        try:
            async with aclosing(in_batches(self._orchestrator.start_work(request, writer.deployment))) as batches:
                async for responses in batches:
                    lines = _lines_of(responses)
                    has_ended = has_outcome(responses[-1])
                    if outage.note_answer(made_progress=bool(lines) or has_ended):
                        lines.insert(0, "The orchestrator answers again.")
                    if has_ended:
                        return FinalResponse(responses[-1], lines)
                    cursor = next((response.cursor for response in reversed(responses) if response.cursor), None)
                    await writer.add_lines(lines, cursor, _is_waiting_for_slot(responses))
        except grpc.aio.AioRpcError as error:
            if stale := detail_of(error, StaleFence):
                metrics.STALE_FENCES.inc()
                raise Superseded(stale.current_fence) from None
            return FailedCall(error.code(), error.details() or "")
        return FailedCall(grpc.StatusCode.UNKNOWN, "the stream ended without an outcome")


def _cannot_be_done(deployment: DeploymentRow, call: FailedCall) -> bool:
    """Whether the back end lacks an optional RPC. Those are safe to fail, and retrying would never free the claim."""
    is_optional = deployment.operation in _OPTIONAL_OPERATIONS or bool(deployment.purge)
    return is_optional and call.code == grpc.StatusCode.UNIMPLEMENTED


def _report_refusal(request: WorkRequest, call: FailedCall) -> str:
    """Logs the refusal for the operator, and returns the failure message for the caller."""
    log.warning("orchestrator refused a call", deployment_id=request.deployment_id, cause=call.cause)
    return (
        f"The orchestrator refused this deployment ({call.cause}). Nothing is wrong with the app, and what is online "
        "has not changed. Tell the platform's operator, and try again once that is fixed."
    )


def _lines_of(responses: list[Any]) -> list[str]:
    """Every line must fit in a watcher's message. Our orchestrator sends none that is too long, but another might."""
    lines = [line.text for response in responses for line in response.lines]
    if max(map(len, lines), default=0) > MAX_LINE_CHARACTERS:
        return [_shortened(line) for line in lines]
    return lines


def _is_waiting_for_slot(responses: list[Any]) -> bool | None:
    """Returns `waiting_for_slot` of the last build response that has lines, or None if there is no such response."""
    with_lines = (each for each in reversed(responses) if isinstance(each, BuildResponse) and each.lines)
    return next((each.waiting_for_slot for each in with_lines), None)


def _shortened(line: str) -> str:
    excess = len(line) - MAX_LINE_CHARACTERS
    return line if excess <= 0 else f"{line[:MAX_LINE_CHARACTERS]} [{excess} characters cut]"
