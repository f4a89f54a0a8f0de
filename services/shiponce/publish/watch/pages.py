"""Serialises committed events into pages, once, for all of their watchers."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import grpc

from shiponce.publish.lifecycle import TERMINAL_STATES
from shiponce.publish.messages import event_id, event_id_prefix, to_operation, to_state_change, to_timestamp
from shiponce.publish.snapshots import no_such_deployment
from shiponce.publish.store.database import Row
from shiponce.publish.store.writes import Write
from shiponce.rpc.errors import Refusal
from shiponce.v1.deployment_pb2 import StateChange
from shiponce.v1.errors_pb2 import LogExpired
from shiponce.v1.publish_pb2 import WatchAppResponse, WatchDeploymentResponse

# A watcher that has stopped reading holds about one page in memory.
PAGE_BYTES = 32 << 10
# One excerpt ends at about this size, even in the middle of a row. A watcher then reads again from there.
MAX_EXCERPT_BYTES = 1 << 20


class Page(NamedTuple):
    """A serialised Watch response, with the events from `after` + 1 to `last`.

    In protobuf, two serialised messages joined together are one message with the events of both.
    """

    after: int
    last: int
    payload: bytes
    is_final: bool = False  # It ends with the deployment's terminal event.


class Excerpt(NamedTuple):
    """Consecutive pages of one log, and how the log stood when they were read or written."""

    pages: list[Page]
    head: int  # The sequence number of the log's last event, which may lie beyond the pages.
    has_ended: bool = False


class _PageBuilder:
    """Fills pages with one deployment's events, starting with the one that follows `after`."""

    def __init__(self, deployment_id: str, after: int) -> None:
        self._deployment_id = deployment_id
        self._pages: list[Page] = []
        self._page_after = after
        self._payload = bytearray()
        self.last_added = after
        # One response with one event is refilled and serialised for each event. That takes half the time of building a
        # response with all the events of a page.
        self._response = WatchDeploymentResponse()
        self._event = self._response.events.add()

    def add_row(
        self, last_sequence: int, time: datetime, lines: Sequence[str], state: str | None, outcome: Any
    ) -> None:
        """Adds the events of one row of `events`, except those that come before the first page."""
        self._event.time.CopyFrom(to_timestamp(time))
        row_after = last_sequence - len(lines) - (1 if state else 0)
        if self._add_lines(lines[self.last_added - row_after :]) and state:
            self._add_state_change(to_state_change(state, outcome))
            if state in TERMINAL_STATES:
                self._close_page(is_final=True)

    def finish(self) -> list[Page]:
        self._close_page()
        return self._pages

    def _add_lines(self, lines: Sequence[str]) -> bool:
        """Returns False if the excerpt became full. The loop runs for every line of every log, so it uses locals."""
        event, log_line, payload = self._event, self._event.log_line, self._payload
        serialize, id_prefix = self._response.SerializeToString, event_id_prefix(self._deployment_id)
        for sequence, line in enumerate(lines, start=self.last_added + 1):
            if len(payload) > PAGE_BYTES:
                self._close_page()
                if len(self._pages) * PAGE_BYTES > MAX_EXCERPT_BYTES:
                    return False
            event.event_id = f"{id_prefix}{sequence}"
            event.sequence = self.last_added = sequence
            log_line.text = line
            payload += serialize()
        return True

    def _add_state_change(self, change: StateChange) -> None:
        self._event.state_change.CopyFrom(change)
        self.last_added += 1
        self._event.event_id = event_id(self._deployment_id, self.last_added)
        self._event.sequence = self.last_added
        self._payload += self._response.SerializeToString()

    def _close_page(self, is_final: bool = False) -> None:
        if self.last_added > self._page_after:
            self._pages.append(Page(self._page_after, self.last_added, bytes(self._payload), is_final))
            self._page_after = self.last_added
            self._payload.clear()


def from_write(write: Write, lines: Sequence[str], time: datetime) -> Excerpt:
    """The events of a write that this replica has just committed."""
    builder = _PageBuilder(write.deployment_id, write.after)
    outcome = write._asdict() | {"replaced_by": None}  # Only the claim statement replaces a deployment.
    builder.add_row(write.last_sequence, time, lines, write.state, outcome)
    return Excerpt(builder.finish(), head=write.last_sequence, has_ended=write.state in TERMINAL_STATES)


def from_deployment_rows(deployment_id: str, after: int, rows: list[Row]) -> Excerpt:
    """The events in the rows of `logs.DEPLOYMENT_EVENTS`."""
    if not rows:
        raise no_such_deployment(deployment_id)
    head = rows[0]["head"]
    if rows[0]["log_expire_time"] and after < head:
        raise _expired(f"The log of {deployment_id} has expired. Its outcome is still in its snapshot: get that.")
    builder = _PageBuilder(deployment_id, after)
    for row in rows:
        if row["last_sequence"] is None:  # No event follows `after`, and this row only gives the head.
            continue
        builder.add_row(row["last_sequence"], row["time"], json.loads(row["lines"] or b"[]"), row["state"], row)
        if builder.last_added != row["last_sequence"]:  # The excerpt is full.
            break
    return Excerpt(builder.finish(), head, has_ended=rows[0]["end_time"] is not None)


def from_app_rows(project_id: str, after: int, rows: list[Row]) -> Excerpt:
    """The events in the rows of `logs.APP_EVENTS`."""
    head = rows[0]["head"] if rows else 0
    response = WatchAppResponse()
    last = after
    for row in rows:
        if row["app_sequence"] != last + 1:  # No event follows, or retention has removed the next one.
            break
        last += 1
        response.events.add(
            event_id=event_id(row["deployment_id"], row["last_sequence"]),
            sequence=last,
            time=to_timestamp(row["time"]),
            deployment_id=row["deployment_id"],
            state_change=to_state_change(row["state"], row),
            operation=to_operation(row["operation"]),
        )
    if last > after:
        return Excerpt([Page(after, last, response.SerializeToString())], head)
    if after < head:
        raise _expired(f"The app's events after {after} have expired. Get the app, and watch from its last_sequence.")
    return Excerpt([], head)


def _expired(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, LogExpired())
