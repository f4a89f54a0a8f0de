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
    """What a deployment does to its app."""

    PUBLISH = "PUBLISH"
    ROLLBACK = "ROLLBACK"
    RENAME = "RENAME"
    DELETE = "DELETE"
    SUSPEND = "SUSPEND"
    RESUME = "RESUME"
    PREVIEW = "PREVIEW"
    PROMOTE = "PROMOTE"
    REMOVE_PREVIEW = "REMOVE_PREVIEW"
    ADD_DOMAIN = "ADD_DOMAIN"
    REMOVE_DOMAIN = "REMOVE_DOMAIN"
    IMPORT_DATA = "IMPORT_DATA"


# Only these have the stage BUILDING. The others begin in RELEASING.
BUILDING_OPERATIONS = (Operation.PUBLISH, Operation.PREVIEW)
# These put no release online, so the orchestrator gets a RemoveRequest for them.
OPERATIONS_WITHOUT_ARTIFACT = (
    Operation.DELETE,
    Operation.SUSPEND,
    Operation.REMOVE_PREVIEW,
    Operation.ADD_DOMAIN,
    Operation.REMOVE_DOMAIN,
    Operation.IMPORT_DATA,
)

# How messages to callers name each operation.
VERBS: dict[str, str] = {
    Operation.PUBLISH: "publish",
    Operation.ROLLBACK: "roll back",
    Operation.RENAME: "rename",
    Operation.DELETE: "delete",
    Operation.SUSPEND: "suspend",
    Operation.RESUME: "resume",
    Operation.PREVIEW: "preview",
    Operation.PROMOTE: "promote",
    Operation.REMOVE_PREVIEW: "remove the preview",
    Operation.ADD_DOMAIN: "add the domain",
    Operation.REMOVE_DOMAIN: "remove the domain",
    Operation.IMPORT_DATA: "import the data",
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
