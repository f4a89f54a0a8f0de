"""The fenced write, and its parameters. The statement itself is in sql/write.sql."""

from typing import NamedTuple

from shiponce.publish.store.statements import SqlFile


class Write(NamedTuple):
    """Log lines, a change of state, or both, from the owner of a deployment."""

    # The claim that the writer holds.
    project_id: str
    deployment_id: str
    fence: int
    # The log must end at `after`, so a write that is sent twice applies once. It then ends at `last_sequence`.
    after: int
    last_sequence: int
    lines: bytes | None = None  # A JSON array in UTF-8.
    cursor: bytes | None = None  # The orchestrator's name for the place in its output that these lines reach.
    waiting_for_slot: bool | None = None  # Whether the build waits for a slot as of the last of these lines.
    state: str | None = None
    artifact: str | None = None
    # The outcome, which only a deployment's last write has.
    url: str | None = None
    retained_artifacts: str | None = None  # A JSON array.
    failure_kind: str | None = None
    failure_message: str | None = None
    release_lost: bool | None = None
    release_step_cut_off: bool | None = None
    # If this is set, the orchestrator is told to stop the work, and the app's fence rises to at least this.
    stop_fence: int | None = None


WRITE = SqlFile.load("write")
