"""Tells the orchestrator to stop work whose deployment has ended. The database lists it, so any replica can."""

import asyncio
import contextlib

from shiponce.publish.backoff import RETRY_SECONDS
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.periodic import Periodic
from shiponce.publish.store import stops
from shiponce.publish.store.connections import Unavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim

MAX_CALLS = 200


class Stops(Periodic):
    def __init__(self, database: Database, orchestrator: OrchestratorClient, seconds: float) -> None:
        super().__init__("stops", seconds, self._start_due)
        self._database, self._orchestrator = database, orchestrator
        self._calling: set[Claim] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._calls:
            await super().run()

    async def _start_due(self) -> None:
        for row in await self._database.run(stops.UNCONFIRMED, limit=MAX_CALLS):
            if (claim := Claim._make(row)) not in self._calling:
                self._calling.add(claim)
                self._calls.create_task(self._stop(claim))

    async def _stop(self, claim: Claim) -> None:
        stopped = await self._orchestrator.stop(claim)
        if stopped:
            with contextlib.suppress(Unavailable):  # it is then sent again
                await self._database.run(stops.CONFIRM, deployment_id=claim.deployment_id)
        else:
            await asyncio.sleep(RETRY_SECONDS)
        self._calling.discard(claim)
        self.run_soon()
