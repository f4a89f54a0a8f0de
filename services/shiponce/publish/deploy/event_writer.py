"""An owner's writes to one deployment. Each is fenced, applies once, and reaches watchers only after its commit."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from shiponce.publish import metrics
from shiponce.publish.lifecycle import NEXT, TERMINAL, State
from shiponce.publish.periodic import backoff
from shiponce.publish.store import heartbeats
from shiponce.publish.store.batches import Batches
from shiponce.publish.store.database import Database, Row, Unavailable
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.publish.store.writes import Write
from shiponce.publish.watch import pages
from shiponce.publish.watch.notifier import Notifier


class ClaimLost(Exception):
    def __init__(self, in_doubt: bool = False) -> None:
        self.in_doubt = in_doubt


class LogMoved(Exception):
    """The log does not end where its owner thought: a write whose reply was lost has committed. Read it again."""


async def read_job(database: Database, claim: Claim) -> Row | None:
    """The claim's deployment, or None if the claim is lost. Waits for the database as long as it takes."""
    for seconds in backoff():
        try:
            return await database.one(heartbeats.JOB, **claim._asdict())
        except Unavailable:
            await asyncio.sleep(seconds)
    return None


class EventWriter:
    def __init__(
        self, claim: Claim, deployment: DeploymentRow, database: Database, writes: Batches[Write], notifier: Notifier
    ) -> None:
        self._database, self._writes, self._notifier = database, writes, notifier
        self.claim = claim
        self.deployment = deployment  # as committed
        self._entered = deployment.create_time if deployment.last_sequence == 1 else None  # its present state
        self.passed: Claim | None = None  # to the deployment that waited, once this one has ended

    async def add(self, lines: Sequence[str], cursor: bytes | None = None) -> None:
        if lines:
            await self._commit(lines, cursor=cursor)

    async def enter(self, state: State, lines: Sequence[str] = (), **columns: Any) -> None:
        """Adds the lines and then the state change. The next call to the orchestrator starts from its first line."""
        assert state in NEXT[self.deployment.state]
        await self._commit(lines, state=state, cursor=b"", **columns)

    async def fail(self, kind: str, message: str, lines: Sequence[str] = (), stop_fence: int | None = None) -> None:
        await self.enter(State.FAILED, lines, failure_kind=kind, failure_message=message, stop_fence=stop_fence)

    async def _commit(self, lines: Sequence[str], **columns: Any) -> None:
        before = self.deployment
        last_sequence = before.last_sequence + len(lines) + ("state" in columns)
        encoded = json.dumps(lines, ensure_ascii=False, separators=(",", ":")).encode() if lines else None
        write = Write(*self.claim, before.last_sequence, last_sequence, encoded, **columns)
        row = await self._until_applied(write)
        self.deployment = before._replace(
            last_sequence=last_sequence,
            slug=row["slug"],
            state=write.state or before.state,
            cursor=before.cursor if write.cursor is None else write.cursor,
            artifact=before.artifact if write.artifact is None else write.artifact,
        )
        outcome = {"replaced_by": None, **write._asdict()}
        self._notifier.deployment_changed(
            before.id, lambda: pages.of_write(before.id, last_sequence, row["time"], lines, write.state, outcome)
        )
        if write.state:
            self._notifier.app_changed(before.project_id)
            if self._entered:
                metrics.STAGES.labels(before.state).observe((row["time"] - self._entered).total_seconds())
            self._entered = row["time"]
        if write.state in TERMINAL:
            metrics.ENDED.labels(write.state, write.failure_kind or "").inc()
            if row["running_deployment_id"]:
                self.passed = Claim(before.project_id, row["running_deployment_id"], row["fence"])

    async def _until_applied(self, write: Write) -> Row:
        waits, in_doubt = backoff(), False
        while True:
            try:
                if applied := await self._writes.submit(write):
                    return applied[0]
            except Unavailable:
                in_doubt = True
            job = await read_job(self._database, self.claim)
            if in_doubt:
                self._notifier.deployment_changed(write.deployment_id)
            if job is None:
                raise ClaimLost(in_doubt)
            if job["last_sequence"] != write.after:
                raise LogMoved
            await asyncio.sleep(next(waits))
