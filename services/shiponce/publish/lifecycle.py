"""A deployment's states, and the words for them that the database stores."""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "QUEUED"
    BUILDING = "BUILDING"
    RELEASING = "RELEASING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class Operation(StrEnum):
    PUBLISH = "PUBLISH"
    ROLLBACK = "ROLLBACK"
    RENAME = "RENAME"
    DELETE = "DELETE"


VERBS: dict[str, str] = {
    Operation.PUBLISH: "publish",
    Operation.ROLLBACK: "roll back",
    Operation.RENAME: "rename",
    Operation.DELETE: "delete",
}

# The states that may come next. RELEASING may be live already, so nothing but the orchestrator's answer ends it.
NEXT: dict[str, tuple[State, ...]] = {
    State.QUEUED: (State.BUILDING, State.FAILED, State.CANCELLED),
    State.BUILDING: (State.RELEASING, State.FAILED, State.CANCELLED),
    State.RELEASING: (State.SUCCEEDED, State.FAILED),
    State.SUCCEEDED: (),
    State.FAILED: (),
    State.CANCELLED: (),
}
TERMINAL = tuple(state for state, following in NEXT.items() if not following)


def can_be_interrupted(state: str) -> bool:
    return State.CANCELLED in NEXT[state]
