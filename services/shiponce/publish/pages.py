"""Committed events, serialised once for all of their watchers."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import grpc
from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.publish.lifecycle import TERMINAL
from shiponce.publish.snapshots import no_such_deployment, to_state_change, to_timestamp
from shiponce.publish.store.database import Row
from shiponce.rpc.errors import Refusal
from shiponce.v1.errors_pb2 import LogExpired
from shiponce.v1.publish_pb2 import WatchAppResponse, WatchDeploymentResponse

# What a stalled watcher holds is about one page.
PAGE_BYTES = 32 << 10
EVENT_OVERHEAD_BYTES = 70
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
        self._response, self._size = WatchDeploymentResponse(), 0
        self.pages: list[Page] = []

    def add(self, last_sequence: int, time: datetime, lines: Sequence[str], state: str | None, outcome: Any) -> None:
        """Adds one row of `events`, less the part that lies before the first page."""
        stamp = to_timestamp(time)
        before = last_sequence - len(lines) - bool(state)
        for line in lines[self._last - before :]:
            if self._size > PAGE_BYTES:
                self.turn()
                if len(self.pages) * PAGE_BYTES > MAX_READ_BYTES:
                    return
            self._event(stamp).log_line.text = line
            self._size += len(line) + EVENT_OVERHEAD_BYTES
        if state:
            self._event(stamp).state_change.CopyFrom(to_state_change(state, outcome))
            if state in TERMINAL:
                self.turn(final=True)

    def _event(self, stamp: Timestamp) -> Any:
        self._last += 1
        return self._response.events.add(event_id=event_id(self._id, self._last), sequence=self._last, time=stamp)

    def turn(self, final: bool = False) -> list[Page]:
        if self._last > self._after:
            self.pages.append(Page(self._after, self._last, self._response.SerializeToString(), final))
            self._after, self._response, self._size = self._last, WatchDeploymentResponse(), 0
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
