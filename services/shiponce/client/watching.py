"""Operations that follow a log across lost connections."""

import copy
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grpc

from shiponce.client.errors import LimitExceeded, LogExpired, Unavailable, translate
from shiponce.client.results import Outcome, Result
from shiponce.client.steps import CALL_SECONDS, Backoff, Call, Emit, Items, Open, Read, Step, Steps, retried
from shiponce.client.target import Target
from shiponce.client.timeline import TERMINAL_STATES, Timeline
from shiponce.v1.deployment_pb2 import Deployment, DeploymentEvent
from shiponce.v1.publish_pb2 import (
    AppEvent,
    GetDeploymentRequest,
    GetDeploymentResponse,
    WatchAppRequest,
    WatchDeploymentRequest,
)

OnEvents = Callable[[Deployment, list[DeploymentEvent]], object]
# Is given the events that are due (none, for a keep-alive), and may return a step that passes them on.
_Deliver = Callable[[list[Any]], Emit[Any] | None]


def watch(
    target: Target, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
) -> Items[DeploymentEvent]:
    """Yields a deployment's events in order, each once, up to its terminal event. It reconnects by itself.

    After `timeout` seconds it raises TimeoutError, and the deployment goes on.
    """
    request = WatchDeploymentRequest(deployment_id=deployment_id, after_sequence=after_sequence)
    return _stream(target, request, _deadline(timeout), Emit)


def watch_batches(
    target: Target, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
) -> Items[list[DeploymentEvent]]:
    """As `watch`, in lists as they arrive. An empty list is a keep-alive."""
    request = WatchDeploymentRequest(deployment_id=deployment_id, after_sequence=after_sequence)
    return _stream(target, request, _deadline(timeout), lambda events: Emit([events]))


def watch_app(
    target: Target, project_id: str, *, after_sequence: int = 0, timeout: float | None = None
) -> Items[AppEvent]:
    """Yields every state change of an app's deployments, without end. Pass `App.last_sequence` to skip past ones."""
    request = WatchAppRequest(project_id=project_id, after_sequence=after_sequence)
    return _stream(target, request, _deadline(timeout), Emit)


def follow(
    target: Target, result: Result | str, *, on_events: OnEvents | None = None, timeout: float | None = None
) -> Steps[Outcome]:
    """Waits for a result or deployment id to end, going on to whichever deployment replaces it.

    `on_events` is given each deployment as it was first seen, with each batch of its log. After `timeout` seconds this
    raises TimeoutError, and the deployment goes on.
    """
    deadline = _deadline(timeout)
    first_id, is_callers = (result, True) if isinstance(result, str) else (result.deployment_id, result.same_inputs)
    first = last = yield from _until_end(target, first_id, on_events, deadline)
    while last.replaced_by:
        last = yield from _until_end(target, last.replaced_by, on_events, deadline)
    slug_will_do = last.slug == first.slug or not (isinstance(result, str) or result.named_slug)
    return Outcome(last, is_callers and slug_will_do and _inputs(last) == _inputs(first))


def _inputs(deployment: Deployment) -> tuple[object, ...]:
    # Variables need no comparing: a replacement started later, so it has every change that was made to them before.
    return deployment.operation, deployment.source, dict(deployment.labels)


def _until_end(
    target: Target, deployment_id: str, on_events: OnEvents | None, deadline: float | None
) -> Generator[Any, Any, Deployment]:
    seen = yield from _snapshot(target, deployment_id, deadline)

    def deliver(events: list[DeploymentEvent]) -> None:
        if on_events and events:
            on_events(seen, events)

    if seen.state in TERMINAL_STATES and not on_events:
        return seen
    request = WatchDeploymentRequest(deployment_id=deployment_id, after_sequence=0 if on_events else seen.last_sequence)
    with suppress(LogExpired):  # Only the log of a deployment that has ended expires.
        yield from _stream(target, request, deadline, deliver)
    return (yield from _snapshot(target, deployment_id, deadline))


def _snapshot(target: Target, deployment_id: str, deadline: float | None) -> Steps[Deployment]:
    """The deployment is under way, so a snapshot is worth as long a wait as the stream, and no longer."""
    request = GetDeploymentRequest(deployment_id=deployment_id)
    response: GetDeploymentResponse = yield from retried(
        replace(target, retry_seconds=target.reconnect_seconds),
        lambda: Call("GetDeployment", request, min(CALL_SECONDS, _time_left(deadline) or CALL_SECONDS)),
    )
    return response.deployment


def _stream(
    target: Target, request: WatchDeploymentRequest | WatchAppRequest, deadline: float | None, deliver: _Deliver
) -> Generator[Step | Emit[Any], Any, None]:
    of_app = isinstance(request, WatchAppRequest)
    timeline: Timeline[Any] = Timeline(request.after_sequence, endless=of_app)
    backoff = Backoff(target, target.reconnect_seconds)
    start = request.after_sequence
    while True:
        request = copy.copy(request)
        request.after_sequence = timeline.applied
        stream = yield Open("WatchApp" if of_app else "WatchDeployment", request, _time_left(deadline))
        error: Exception = Unavailable("The stream stopped short of the next event.")
        try:
            while (response := (yield Read(stream))) is not None:
                due = timeline.apply(response.events)
                if due or not response.events:
                    backoff.reset()
                    if step := deliver(due):
                        yield step
                if timeline.ended:
                    return
                if timeline.has_gap:
                    break
            else:
                # A watch that starts at the terminal event has nothing to send. So may a proxy that hangs up.
                if isinstance(request, WatchDeploymentRequest) and timeline.applied == start:
                    now = yield from _snapshot(target, request.deployment_id, deadline)
                    if now.state in TERMINAL_STATES and now.last_sequence == start:
                        return
        except grpc.RpcError as failed:
            error = translate(failed)
            if isinstance(error, LimitExceeded):  # This replica is full. Another may have room, or this one soon.
                error = Unavailable(str(error))
        finally:
            stream.cancel()
        _time_left(deadline)
        yield backoff.after(error)


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _time_left(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("The time to wait is over. Nothing was cancelled: watch again to go on.")
    return seconds
