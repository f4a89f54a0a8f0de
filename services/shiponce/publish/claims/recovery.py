"""Moves claims from a replica that has died, frozen or shut down to one that is running.

Resuming a deployment ends nothing, and the fence makes it safe even if the old owner was only slow. So it happens
within seconds, long before the claim would expire. Each replica renews one row of its own, and takes over the claims
of any replica whose row is no longer renewed.
"""

import asyncio
import contextlib

import structlog

from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database
from shiponce.publish.watch.notifier import Notifier

log = structlog.get_logger()

# A replica counts as silent only after it has missed this many renewals in a row.
RENEWALS_UNTIL_SILENT = 5
HAND_OVER_SECONDS = 5
# With the usual backoff, this many tries take about a second.
HAND_OVER_TRIES = 8


class Recovery:
    """Shows that this replica is running, resumes the claims of others, and hands its own over when it stops."""

    def __init__(self, settings: PublishSettings, database: Database, ownership: Ownership, notifier: Notifier) -> None:
        self._resume_after_seconds = settings.resume_after_seconds
        self._database = database
        self._ownership = ownership
        self._notifier = notifier
        seconds = settings.resume_after_seconds / RENEWALS_UNTIL_SILENT
        # These are separate tasks, so that a long takeover cannot make this replica look silent itself.
        self.renewal = Periodic("replica renewal", seconds, self._renew_own_row)
        self.takeover = Periodic("takeover", min(seconds, settings.heartbeat_seconds), self._take_over)

    async def _renew_own_row(self) -> None:
        # If a connection hangs, there must still be time to renew on another one.
        try:
            async with asyncio.timeout(self._resume_after_seconds / 2):
                await self._database.run(heartbeats.RENEW_REPLICA)
        except TimeoutError as error:
            raise DatabaseUnavailable(error) from error

    async def _take_over(self) -> None:
        try:
            taken = await self._database.run(heartbeats.TAKE_OVER, max_claims=self._ownership.max_claims)
        except DatabaseUnavailable:
            self._ownership.claims_check.run_soon()  # The reply was lost, so claims may or may not have been taken.
            raise
        for row in taken:
            metrics.TAKEOVERS.labels(row["reason"]).inc(row["count"])
            log.info("claims taken over", reason=row["reason"], count=row["count"])
            self._ownership.claims_check.run_soon()

    async def hand_over(self) -> None:
        """Stops all work, and asks the other replicas to resume it now. The takeover task must have stopped first.

        A claim that cannot be handed over is resumed a few seconds later, once this replica counts as silent.
        """
        await self._ownership.stop()
        waits = backoff()
        with contextlib.suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(HAND_OVER_SECONDS):
                for _ in range(HAND_OVER_TRIES):
                    await self._database.run(heartbeats.HAND_OVER)
                    await self._notifier.announce_handover()
                    if not await self._database.run(heartbeats.MY_CLAIMS):
                        return
                    await asyncio.sleep(next(waits))
