"""Keeps this replica's claims from expiring. A publish may abandon a build only once its claim has expired."""

import asyncio
import time

from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.claims.ownership import Ownership
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats, reads
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim
from shiponce.publish.store.statements import as_arrays

# The apps of one statement stay locked until its reply has been sent, so the reply is kept short.
CLAIMS_PER_STATEMENT = 1000


class Heartbeat(Periodic):
    """Renews every claim that this replica is working on, every 30 seconds by default."""

    def __init__(self, settings: PublishSettings, database: Database, ownership: Ownership) -> None:
        super().__init__("heartbeat", settings.heartbeat_seconds, self._beat)
        self._heartbeat_seconds = settings.heartbeat_seconds
        self._database = database
        self._ownership = ownership
        self._last_beat = time.monotonic()
        metrics.CLAIM_TTL.set(settings.claim_ttl_seconds)
        metrics.HEARTBEAT_AGE.set_function(lambda: time.monotonic() - self._last_beat)

    async def _beat(self) -> None:
        next_beat = time.monotonic() + self._heartbeat_seconds
        if not self._ownership.claims:
            await self._database.run(reads.PING)  # The heartbeat's age then shows an outage on an idle replica too.
        missed = await self._renew(self._ownership.claims)
        self._last_beat = time.monotonic()
        if missed:
            self._ownership.claims_check.run_soon()  # Some of these claims may have been lost.

        # A missed claim that we still hold was skipped because its row was locked, usually by its own log write.
        # A busy build could be skipped at every heartbeat, and so expire. It is therefore tried again now.
        for seconds in backoff():
            if not missed or time.monotonic() + seconds >= next_beat:
                return
            await asyncio.sleep(seconds)
            missed = await self._renew([claim for claim in missed if self._ownership.is_running(claim)])

    async def _renew(self, claims: list[Claim]) -> list[Claim]:
        """Returns the claims that were not renewed."""
        missed = []
        for start in range(0, len(claims), CLAIMS_PER_STATEMENT):
            batch = claims[start : start + CLAIMS_PER_STATEMENT]
            renewed = {row["n"] for row in await self._database.run(heartbeats.HEARTBEAT, **as_arrays(batch))}
            missed += [claim for n, claim in enumerate(batch, start=1) if n not in renewed]
        return missed
