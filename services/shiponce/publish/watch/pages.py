"""Committed events, serialised once for all of their watchers."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import grpc

from shiponce.publish.api.listings import no_such_deployment, to_state_change, to_timestamp
from shiponce.publish.lifecycle import TERMINAL
from shiponce.publish.store.database import Row
from shiponce.rpc.errors import Refusal
from shiponce.v1.errors_pb2 import LogExpired
from shiponce.v1.publish_pb2 import WatchAppResponse, WatchDeploymentResponse

# What a stalled watcher holds is about one page.
PAGE_BYTES = 32 << 10
MAX_READ_BYTES = 1 << 20


class Page(NamedTuple):
    """A Watch response with the events from `after` + 1 to `last`. Joined payloads are a response too."""

    after: int
    last: int
    payload: bytes
    final: bool = False


class Reading(NamedTuple):
    pages: list[Page]
    head: int
    ended: bool = False


def event_id(deployment_id: str, sequence: int) -> str:
    return f"{deployment_id}-{sequence}"


class _Writer:
    """Fills pages with one deployment's events."""

    def __init__(self, deployment_id: str, after: int) -> None:
        self._id, self._after, self._last = deployment_id, after, after
        self._payload = bytearray()
        self.pages: list[Page] = []
        # To refill one event and join its serialised forms takes half the time of building a page of them.
        self._response = WatchDeploymentResponse()
        self._event = self._response.events.add()

    def add(self, last_sequence: int, time: datetime, lines: Sequence[str], state: str | None, outcome: Any) -> None:
        """Adds one row of `events`, less the part that lies before the first page."""
        self._event.time.CopyFrom(to_timestamp(time))
        before, log_line = last_sequence - len(lines) - bool(state), self._event.log_line
        for line in lines[self._last - before :]:
            if len(self._payload) > PAGE_BYTES:
                self.turn()
                if len(self.pages) * PAGE_BYTES > MAX_READ_BYTES:
                    return
            log_line.text = line
            self._append()
        if state:
            self._event.state_change.CopyFrom(to_state_change(state, outcome))
            self._append()
            if state in TERMINAL:
                self.turn(final=True)

    def _append(self) -> None:
        self._last += 1
        self._event.event_id, self._event.sequence = event_id(self._id, self._last), self._last
        self._payload += self._response.SerializeToString()

    def turn(self, final: bool = False) -> list[Page]:
        if self._last > self._after:
            self.pages.append(Page(self._after, self._last, bytes(self._payload), final))
            self._after, self._payload = self._last, bytearray()
        return self.pages

    def reached(self, sequence: int) -> bool:
        return self._last == sequence


def of_write(
    deployment_id: str, last_sequence: int, time: datetime, lines: Sequence[str], state: str | None, outcome: Any
) -> Reading:
    writer = _Writer(deployment_id, last_sequence - len(lines) - bool(state))
    writer.add(last_sequence, time, lines, state, outcome)
    return Reading(writer.turn(), last_sequence, state in TERMINAL)


def of_deployment(deployment_id: str, after: int, rows: list[Row]) -> Reading:
    """From the rows of reads.LOG."""
    if not rows:
        raise no_such_deployment(deployment_id)
    if rows[0]["log_expire_time"] and after < rows[0]["head"]:
        raise _expired(f"The log of {deployment_id} has expired. Its outcome is still in its snapshot: get that.")
    writer = _Writer(deployment_id, after)
    for row in rows:
        if row["last_sequence"]:
            writer.add(row["last_sequence"], row["time"], json.loads(row["lines"] or b"[]"), row["state"], row)
            if not writer.reached(row["last_sequence"]):
                break
    return Reading(writer.turn(), rows[0]["head"], rows[0]["end_time"] is not None)


def of_app(project_id: str, after: int, rows: list[Row]) -> Reading:
    """From the rows of reads.APP_LOG."""
    head = rows[0]["head"] if rows else 0
    response, last = WatchAppResponse(), after
    for row in rows:
        if row["app_sequence"] != last + 1:
            break
        last += 1
        response.events.add(
            event_id=event_id(row["deployment_id"], row["last_sequence"]),
            sequence=last,
            time=to_timestamp(row["time"]),
            deployment_id=row["deployment_id"],
            state_change=to_state_change(row["state"], row),
        )
    if last == after < head:
        raise _expired(f"The app's events after {after} have expired. Get the app, and watch from its last_sequence.")
    return Reading([Page(after, last, response.SerializeToString())] if last > after else [], head)


def _expired(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, LogExpired())
