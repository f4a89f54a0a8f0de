"""An owner's writes to one deployment's log and state.

Each write is fenced, applies once however often it is sent, and is shown to watchers only after it has committed.
"""

import asyncio
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.lifecycle import NEXT_STATES, TERMINAL_STATES, State
from shiponce.publish.store import reads
from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database, Row
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.publish.store.writes import Write
from shiponce.publish.watch import pages
from shiponce.publish.watch.notifier import Notifier


class ClaimLost(Exception):
    """This replica no longer holds the claim, so it must stop working on the deployment."""

    def __init__(self, after_lost_reply: bool = False) -> None:
        # If a reply was lost, it may be this replica's own write that ended the deployment.
        self.after_lost_reply = after_lost_reply


class LogMoved(Exception):
    """The log does not end where its owner believed, because a write whose reply was lost has committed."""


async def read_claimed_deployment(database: Database, claim: Claim) -> Row | None:
    """Returns None if the claim has been lost. It waits for the database for as long as that takes."""
    rows = await database.read_until_answered(reads.CLAIMED_DEPLOYMENT, **claim._asdict())
    return rows[0] if rows else None


class EventWriter:
    """Writes under one claim. Any of its methods may raise ClaimLost or LogMoved."""

    def __init__(
        self, claim: Claim, deployment: DeploymentRow, database: Database, writes: Batcher[Write], notifier: Notifier
    ) -> None:
        self._database = database
        self._writes = writes
        self._notifier = notifier
        self.claim = claim
        self.deployment = deployment  # The deployment as of the last commit.
        # Once the deployment has ended, this is the claim of the one that waited behind it, if one did.
        self.next_claim: Claim | None = None
        # When the deployment entered its present state. That is not known for one that is being resumed.
        self._state_entered_time = deployment.create_time if deployment.last_sequence == 1 else None

    async def add_lines(
        self, lines: Sequence[str], cursor: bytes | None = None, waiting_for_slot: bool | None = None
    ) -> None:
        if lines:
            await self._commit(lines, cursor=cursor, waiting_for_slot=waiting_for_slot)

    async def change_state(self, state: State, lines: Sequence[str] = (), **columns: Any) -> None:
        """Adds the lines and then the change of state, in one commit. `columns` are further fields of `Write`."""
        assert state in NEXT_STATES[self.deployment.state]
        # The cursor is cleared, so that the next call to the orchestrator reads its output from the first line.
        await self._commit(lines, state=state, cursor=b"", **columns)

    async def fail(self, kind: str, message: str, lines: Sequence[str] = (), **columns: Any) -> None:
        await self.change_state(State.FAILED, lines, failure_kind=kind, failure_message=message, **columns)

    async def _commit(self, lines: Sequence[str], **columns: Any) -> None:
        before = self.deployment
        event_count = len(lines) + (1 if "state" in columns else 0)
        write = Write(
            *self.claim,
            after=before.last_sequence,
            last_sequence=before.last_sequence + event_count,
            lines=json.dumps(lines, ensure_ascii=False, separators=(",", ":")).encode() if lines else None,
            **columns,
        )
        row = await self._send_until_applied(write)

        self.deployment = before._replace(
            last_sequence=write.last_sequence,
            slug=row["slug"],
            state=write.state or before.state,
            cursor=before.cursor if write.cursor is None else write.cursor,
            artifact=before.artifact if write.artifact is None else write.artifact,
        )
        self._notifier.deployment_changed(before.id, lambda: pages.from_write(write, lines, row["time"]))
        if write.state:
            self._notifier.app_changed(before.project_id)
            self._measure_stage(before.state, ended=row["time"])
        if write.state in TERMINAL_STATES:
            metrics.ENDED.labels(write.state, write.failure_kind or "").inc()
            if row["running_deployment_id"]:
                self.next_claim = Claim(before.project_id, row["running_deployment_id"], row["new_fence"])

    async def _send_until_applied(self, write: Write) -> Row:
        waits = backoff()
        reply_was_lost = False
        while True:
            try:
                if rows := await self._writes.submit(write):
                    return rows[0]
            except DatabaseUnavailable:
                reply_was_lost = True

            # The write did not apply, or we do not know whether it did. The stored deployment says why.
            stored = await read_claimed_deployment(self._database, self.claim)
            if reply_was_lost:
                self._notifier.deployment_changed(write.deployment_id)
            if stored is None:
                raise ClaimLost(after_lost_reply=reply_was_lost)
            if stored["last_sequence"] != write.after:
                raise LogMoved
            # Nothing has changed: the app was locked, or the write never arrived.
            await asyncio.sleep(next(waits))

    def _measure_stage(self, state: str, ended: datetime) -> None:
        if self._state_entered_time:
            metrics.STAGES.labels(state).observe((ended - self._state_entered_time).total_seconds())
        self._state_entered_time = ended
