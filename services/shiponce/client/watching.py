"""Reads the log of a deployment or an app, and resumes from the last event whenever the connection is lost."""

import time
from abc import ABC, abstractmethod
from typing import Any, Generic

import grpc

from shiponce.client import proxy_answers
from shiponce.client.errors import LimitExceeded, Unavailable, translate
from shiponce.client.retrying import CALL_SECONDS, Backoff
from shiponce.client.timeline import TERMINAL_STATES, Event, Timeline
from shiponce.client.transport import Transport
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import Deployment, DeploymentEvent


class Deadline:
    """The moment at which a caller's `timeout` runs out. A timeout of None never does."""

    def __init__(self, timeout: float | None) -> None:
        self._end_time = None if timeout is None else time.monotonic() + timeout

    def check(self) -> float | None:
        """Returns the seconds that are left, or raises TimeoutError if there are none."""
        if self._end_time is None:
            return None
        seconds_left = self._end_time - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError("The timeout has passed. Nothing was cancelled: watch again to continue.")
        return seconds_left


class Watch(ABC, Generic[Event]):
    """One caller's read of a log, over as many gRPC streams as it takes. The caller must `close` it."""

    def __init__(self, transport: Transport, timeline: Timeline[Event], deadline: Deadline) -> None:
        self._transport = transport
        self._timeline: Timeline[Event] = timeline
        self._deadline = deadline
        self._backoff = Backoff(transport.target.address, transport.target.reconnect_seconds)
        self._stream: Any = None
        self._has_had_response = False

    async def next_batch(self) -> list[Event] | None:
        """Returns the next events in order, an empty list for a keep-alive, or None once the log has ended."""
        while not self._timeline.ended:
            if self._stream is None:
                self._stream = self._open_stream()
            elif self._timeline.has_gap:
                await self._close_and_pause(Unavailable("The stream skipped an event."))
                continue

            try:
                response = await self._transport.read(self._stream)
            except grpc.RpcError as failed:
                await self._close_and_pause(_translate_stream_error(failed, self._has_had_response))
                continue
            if response is None:
                if await self._started_at_end_of_log():
                    return None
                await self._close_and_pause(Unavailable("The stream ended before the log did."))
                continue

            self._has_had_response = True
            events = self._timeline.apply(response.events)
            is_keep_alive = not response.events
            if events or is_keep_alive:
                self._backoff.reset()
                return events
        return None

    def close(self) -> None:
        """Cancels the current stream, if there is one."""
        if self._stream is not None:
            self._stream.cancel()
            self._stream = None

    async def _close_and_pause(self, error: Exception) -> None:
        """Prepares to reconnect. Raises if the caller's timeout has passed, or if `error` is not worth a retry."""
        self.close()
        self._deadline.check()
        await self._transport.sleep(self._backoff.pause_or_raise(error))

    @abstractmethod
    def _open_stream(self) -> Any:
        """Asks for the events after the last one that was applied."""

    @abstractmethod
    async def _started_at_end_of_log(self) -> bool:
        """Whether a stream that ended without an error did so because the log has nothing more to send."""


class DeploymentWatch(Watch[DeploymentEvent]):
    """Reads one deployment's log, which ends with its terminal event."""

    def __init__(self, transport: Transport, deployment_id: str, after_sequence: int, deadline: Deadline) -> None:
        super().__init__(transport, Timeline(after_sequence), deadline)
        self._deployment_id = deployment_id
        self._start_sequence = after_sequence

    def _open_stream(self) -> Any:
        request = pb.WatchDeploymentRequest(deployment_id=self._deployment_id, after_sequence=self._timeline.applied)
        return self._transport.open_stream("WatchDeployment", request, self._deadline.check())

    async def _started_at_end_of_log(self) -> bool:
        # A watch that starts after the terminal event gets an empty stream. A proxy that closes the stream early looks
        # the same, so a snapshot has to tell the two apart.
        if self._timeline.applied != self._start_sequence:
            return False
        deployment = await get_snapshot(self._transport, self._deployment_id, self._deadline)
        return deployment.state in TERMINAL_STATES and deployment.last_sequence == self._start_sequence


class AppWatch(Watch[pb.AppEvent]):
    """Reads an app's log of state changes, which never ends."""

    def __init__(self, transport: Transport, project_id: str, after_sequence: int, deadline: Deadline) -> None:
        super().__init__(transport, Timeline(after_sequence, endless=True), deadline)
        self._project_id = project_id

    def _open_stream(self) -> Any:
        request = pb.WatchAppRequest(project_id=self._project_id, after_sequence=self._timeline.applied)
        return self._transport.open_stream("WatchApp", request, self._deadline.check())

    async def _started_at_end_of_log(self) -> bool:
        return False


async def get_snapshot(transport: Transport, deployment_id: str, deadline: Deadline) -> Deployment:
    """Reads a deployment on behalf of a watch, so it is retried for as long as a watch is, and within its deadline."""
    request = pb.GetDeploymentRequest(deployment_id=deployment_id)
    backoff = Backoff(transport.target.address, transport.target.reconnect_seconds)
    while True:
        timeout = min(deadline.check() or CALL_SECONDS, CALL_SECONDS)
        try:
            response: pb.GetDeploymentResponse = await transport.call("GetDeployment", request, timeout)
            return response.deployment
        except grpc.RpcError as failed:
            error = translate(failed)
        await transport.sleep(backoff.pause_or_raise(error))


def _translate_stream_error(failed: grpc.RpcError, has_had_response: bool) -> Exception:
    error = translate(failed)
    if isinstance(error, LimitExceeded):
        # The replica has as many watchers as it allows. Retry, since another replica may have room, or this one later.
        return Unavailable(str(error))
    if has_had_response and proxy_answers.http_status(failed.details() or "") == 404:
        # The route worked earlier. Traefik has no route while it starts, or while the service's container is down.
        return Unavailable(str(error))
    return error
