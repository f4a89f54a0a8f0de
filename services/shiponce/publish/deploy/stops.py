"""Tells the orchestrator to stop the work of deployments that have ended, such as a cancelled build.

The database lists the Stop calls that are owed, so any replica can make them, and a crash loses none.
"""

import asyncio

import grpc
import structlog

from shiponce.background import BackgroundTasks
from shiponce.publish import metrics
from shiponce.publish.backoff import backoff
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.periodic import Periodic
from shiponce.publish.store import stops
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim

log = structlog.get_logger()

# Retries have a limit of their own, so that calls which keep failing or hanging cannot delay a new one.
MAX_FIRST_TRIES = 200
MAX_RETRIES = 50
FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 10


class Stops(Periodic):
    """Keeps one task for each Stop that is owed. The task tries until the orchestrator confirms it."""

    def __init__(
        self, database: Database, orchestrator: OrchestratorClient, background: BackgroundTasks, seconds: float
    ) -> None:
        super().__init__("stops", seconds, self._match_tasks_to_database)
        self._database = database
        self._orchestrator = orchestrator
        self._background = background
        self._tasks: dict[Claim, asyncio.Task[None]] = {}
        self._first_tries = asyncio.Semaphore(MAX_FIRST_TRIES)
        self._retries = asyncio.Semaphore(MAX_RETRIES)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._task_group:
            await super().run()

    async def _match_tasks_to_database(self) -> None:
        # Finished tasks are forgotten only before the read. One that finishes during the read may still be listed, and
        # must not be started again.
        self._tasks = {claim: task for claim, task in self._tasks.items() if not task.done()}
        owed = {Claim(**row) for row in await self._database.run(stops.OWED)}
        for claim in self._tasks.keys() - owed:  # Another replica has had these confirmed.
            self._tasks.pop(claim).cancel()
        for claim in owed - self._tasks.keys():
            self._tasks[claim] = self._task_group.create_task(self._stop_until_confirmed(claim))

    async def _stop_until_confirmed(self, claim: Claim) -> None:
        limit = self._first_tries
        logged_cause = None
        for seconds in backoff(LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS):
            async with limit:
                cause = await self._try_to_stop(claim)
            if cause is None:
                return
            metrics.FAILED_STOPS.inc()
            if cause != logged_cause:
                logged_cause = cause
                log.warning("stop failed and will be tried again", deployment_id=claim.deployment_id, cause=cause)
            limit = self._retries
            await asyncio.sleep(seconds)

    async def _try_to_stop(self, claim: Claim) -> str | None:
        """Returns the cause of the failure, or None once the work has stopped and the database knows it."""
        try:
            await self._orchestrator.stop(claim)
            await self._database.run(stops.CONFIRM, deployment_id=claim.deployment_id)
        except grpc.aio.AioRpcError as error:
            return f"the orchestrator answered {error.code().name}: {error.details()}"
        except DatabaseUnavailable as error:
            return f"the database did not record it: {error.cause}"
        except Exception as error:
            self._background.report_failure(self.name, deployment_id=claim.deployment_id)
            return repr(error)
        return None
