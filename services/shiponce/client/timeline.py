"""The client rules: how events and snapshots, in whatever order they arrive, become one log and one state."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1.publish_pb2 import AppEvent

Event = TypeVar("Event", pb.DeploymentEvent, AppEvent)

TERMINAL_STATES = frozenset({pb.DEPLOYMENT_STATE_SUCCEEDED, pb.DEPLOYMENT_STATE_FAILED, pb.DEPLOYMENT_STATE_CANCELLED})
# Early events past this many are dropped. Asking again from `applied` brings them back.
MAX_HELD = 10_000


class Timeline(Generic[Event]):
    """One watcher's view of a deployment's log or, if `endless`, of an app's. It does no I/O.

    An app's log tells of many deployments, so it has no end and no single `state`.
    """

    def __init__(self, after_sequence: int = 0, *, endless: bool = False) -> None:
        # The place in the log. Ask for what comes after it.
        self.applied = after_sequence
        # What to show. A snapshot may put it ahead of the log.
        self.state = pb.StateChange()
        # True once the terminal event is applied. A terminal snapshot is not enough: lines may still be due.
        self.ended = False
        self._endless = endless
        self._state_sequence = 0
        self._held: dict[int, Event] = {}

    @property
    def has_gap(self) -> bool:
        """True while an event is missing: ask again from `applied`."""
        return bool(self._held)

    def apply(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that are now due, in order. None is ever returned twice."""
        due: list[Event] = []
        held = self._held
        for arrived in events:
            if self.ended:
                break
            sequence = arrived.sequence
            if sequence == self.applied + 1:
                event: Event | None = arrived
                while event is not None:
                    due.append(event)
                    self.applied += 1
                    if not self._endless and event.HasField("state_change"):
                        self._enter(event.state_change)
                    event = held.pop(self.applied + 1, None) if held else None
            elif sequence > self.applied and len(held) < MAX_HELD:
                held[sequence] = arrived
        return due

    def observe(self, snapshot: pb.Deployment) -> None:
        """A newer snapshot advances `state`, and never the place in the log."""
        failure = snapshot.failure if snapshot.HasField("failure") else None
        state = pb.StateChange(
            state=snapshot.state, url=snapshot.url, failure=failure, replaced_by=snapshot.replaced_by
        )
        self._show(state, snapshot.last_sequence)

    def _enter(self, change: pb.StateChange) -> None:
        self._show(change, self.applied)
        if change.state in TERMINAL_STATES:
            self.ended = True
            self._held.clear()

    def _show(self, state: pb.StateChange, sequence: int) -> None:
        if sequence > self._state_sequence and self.state.state not in TERMINAL_STATES:
            self.state, self._state_sequence = state, sequence
