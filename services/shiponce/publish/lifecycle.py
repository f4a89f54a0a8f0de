"""A deployment's operations and states. The database stores them under these names."""

from enum import StrEnum


class State(StrEnum):
    """How far a deployment has come."""

    QUEUED = "QUEUED"
    BUILDING = "BUILDING"
    RELEASING = "RELEASING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class Operation(StrEnum):
    """What a deployment does to its app. Only a publish builds. The others have only the RELEASING stage."""

    PUBLISH = "PUBLISH"
    ROLLBACK = "ROLLBACK"
    RENAME = "RENAME"
    DELETE = "DELETE"
    SUSPEND = "SUSPEND"
    RESUME = "RESUME"


# How messages to callers name each operation.
VERBS: dict[str, str] = {
    Operation.PUBLISH: "publish",
    Operation.ROLLBACK: "roll back",
    Operation.RENAME: "rename",
    Operation.DELETE: "delete",
    Operation.SUSPEND: "suspend",
    Operation.RESUME: "resume",
}

# The states that may follow each state. A deployment in RELEASING may be live already, so it cannot be cancelled.
NEXT_STATES: dict[str, tuple[State, ...]] = {
    State.QUEUED: (State.BUILDING, State.RELEASING, State.FAILED, State.CANCELLED),
    State.BUILDING: (State.RELEASING, State.FAILED, State.CANCELLED),
    State.RELEASING: (State.SUCCEEDED, State.FAILED),
    State.SUCCEEDED: (),
    State.FAILED: (),
    State.CANCELLED: (),
}
TERMINAL_STATES = tuple(state for state, following in NEXT_STATES.items() if not following)


def can_be_interrupted(state: str) -> bool:
    """Whether a caller may end a deployment in this state, by cancelling, replacing or abandoning it."""
    return State.CANCELLED in NEXT_STATES[state]
