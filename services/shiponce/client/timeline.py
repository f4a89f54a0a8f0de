"""Turns events and snapshots, which may arrive out of order or twice, into one ordered log and one current state."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1.publish_pb2 import AppEvent

Event = TypeVar("Event", pb.DeploymentEvent, AppEvent)

TERMINAL_STATES = frozenset({pb.DEPLOYMENT_STATE_SUCCEEDED, pb.DEPLOYMENT_STATE_FAILED, pb.DEPLOYMENT_STATE_CANCELLED})
# The most events to keep while an earlier one is missing. Any more are dropped, and are sent again when the watcher
# reconnects from `applied`.
MAX_EARLY_EVENTS = 10_000


class Timeline(Generic[Event]):
    """One watcher's view of a deployment's log or, if `endless`, of an app's. It does no I/O.

    An app's log covers many deployments, so it has no end and no single `state`.
    """

    def __init__(self, after_sequence: int = 0, *, endless: bool = False) -> None:
        # The sequence of the last event that was returned. Pass it as `after_sequence` when reconnecting.
        self.applied = after_sequence
        # The state to display. After a snapshot it may be newer than the last event that was applied.
        self.state = pb.StateChange()
        # True once the terminal event is applied. A terminal snapshot does not set it: log lines may still be unread.
        self.ended = False
        self._endless = endless
        self._state_sequence = 0
        self._early_events: dict[int, Event] = {}

    @property
    def has_gap(self) -> bool:
        """True while an event is missing. The watcher should then reconnect from `applied`."""
        return bool(self._early_events)

    def apply(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that now continue the log without a gap, in order. No event is ever returned twice."""
        in_order: list[Event] = []
        early_events = self._early_events
        for arrived in events:
            if self.ended:
                break
            sequence = arrived.sequence
            if sequence == self.applied + 1:
                # Apply this event, and then any that arrived early and were waiting for it.
                event: Event | None = arrived
                while event is not None:
                    in_order.append(event)
                    self.applied += 1
                    if not self._endless and event.HasField("state_change"):
                        self._apply_state_change(event.state_change)
                    event = early_events.pop(self.applied + 1, None) if early_events else None
            elif sequence > self.applied and len(early_events) < MAX_EARLY_EVENTS:
                early_events[sequence] = arrived
        return in_order

    def observe(self, snapshot: pb.Deployment) -> None:
        """Updates `state` if the snapshot is newer. It never changes `applied`, so no log line is skipped."""
        failure = snapshot.failure if snapshot.HasField("failure") else None
        state = pb.StateChange(
            state=snapshot.state, url=snapshot.url, failure=failure, replaced_by=snapshot.replaced_by
        )
        self._set_state_if_newer(state, snapshot.last_sequence)

    def _apply_state_change(self, change: pb.StateChange) -> None:
        self._set_state_if_newer(change, self.applied)
        if change.state in TERMINAL_STATES:
            self.ended = True
            self._early_events.clear()

    def _set_state_if_newer(self, state: pb.StateChange, sequence: int) -> None:
        if sequence > self._state_sequence and self.state.state not in TERMINAL_STATES:
            self.state, self._state_sequence = state, sequence
