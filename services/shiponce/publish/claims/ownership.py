"""The claims that this replica holds: it runs them, beats for them, takes those of the dead, and hands its own over."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

import grpc
import structlog

from shiponce.publish import metrics
from shiponce.publish.deploy.event_writer import ClaimLost
from shiponce.publish.deploy.runner import DeploymentRunner, DeploymentToRun
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats
from shiponce.publish.store.connections import Unavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim
from shiponce.publish.store.statements import as_arrays
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()
HAND_OVER_SECONDS = 5


class Ownership:
    def __init__(
        self, settings: PublishSettings, database: Database, runner: DeploymentRunner, notifier: Notifier, stops: Stops
    ) -> None:
        self._database, self._runner = database, runner
        self._notifier, self._stops = notifier, stops
        self._max_running = settings.max_running
        self._working: dict[str, tuple[Claim, asyncio.Task[None]]] = {}  # by deployment id
        self._tasks: set[asyncio.Task[None]] = set()  # those that are still hanging up, too
        self._leaving = False
        self.recovery = Periodic("heartbeat", settings.heartbeat_seconds, self._beat_and_recover)
        self._last_beat = time.monotonic()
        metrics.CLAIM_TTL.set(settings.claim_ttl_seconds)
        metrics.HEARTBEAT_AGE.set_function(lambda: time.monotonic() - self._last_beat)
        metrics.RUNNING.set_function(lambda: len(self._working))

    def check_room(self) -> None:
        if len(self._working) >= self._max_running:
            message = f"This replica runs its limit of {self._max_running} deployments. Try again once some have ended."
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)

    def start(self, claim: Claim, job: DeploymentToRun | None = None) -> None:
        """Runs a claim that the database has given to this replica, unless it runs already."""
        current = self._working.get(claim.deployment_id)
        if self._leaving or (current and current[0].fence >= claim.fence):
            return
        self._hang_up(claim.deployment_id)
        task = asyncio.create_task(self._run(claim, job), name=claim.deployment_id)
        self._working[claim.deployment_id] = claim, task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def app_changed(self, project_id: str, ended_ids: Sequence[str]) -> None:
        """The app has changed other than by its runner, which has nothing more to do for these deployments."""
        self._notifier.app_changed(project_id)
        for deployment_id in ended_ids:
            self._hang_up(deployment_id)
            self._notifier.deployment_changed(deployment_id)
            self._stops.run_soon()

    def recheck_soon(self) -> None:
        """A write may have committed unheard, and have given this replica a claim or left work to stop."""
        self.recovery.run_soon()
        self._stops.run_soon()

    async def _run(self, claim: Claim, job: DeploymentToRun | None) -> None:
        try:
            if passed := await self._runner.run(claim, job):
                self.start(passed)
        except ClaimLost as lost:
            if lost.after_lost_reply:
                self.recheck_soon()
        except Exception:
            log.exception("deployment interrupted; the next heartbeat resumes it", deployment_id=claim.deployment_id)
        finally:
            if self._working.get(claim.deployment_id, (None,))[0] == claim:
                del self._working[claim.deployment_id]

    def _hang_up(self, deployment_id: str) -> None:
        if current := self._working.pop(deployment_id, None):
            current[1].cancel()

    async def _beat_and_recover(self) -> None:
        working = [claim for claim, _ in self._working.values()]
        if working:
            await self._database.run(heartbeats.HEARTBEAT, **as_arrays(working))
        taken = await self._database.run(heartbeats.TAKE_OVER)
        self._last_beat = time.monotonic()
        for reason, count in taken:
            if count:
                metrics.TAKEOVERS.labels(reason).inc(count)
                log.info("claims taken over", reason=reason, count=count)
        # The database's word settles both ways. It also names any claim that was won by a write whose reply was lost.
        mine = {Claim._make(row) for row in await self._database.run(heartbeats.MY_CLAIMS)}
        for claim in working:
            current = self._working.get(claim.deployment_id)
            if claim not in mine and current and current[0] == claim:
                log.info("claim no longer held", **claim._asdict())
                self.app_changed(claim.project_id, [claim.deployment_id])
        for claim in mine.difference(working):
            self.start(claim)

    async def hand_over(self) -> None:
        """Hangs up on all work, and asks the other replicas to resume it now. Call it once recovery has stopped."""
        self._leaving = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(Unavailable, TimeoutError):  # the claims then expire
            async with asyncio.timeout(HAND_OVER_SECONDS):
                await self._database.run(heartbeats.HAND_OVER)
                await self._notifier.announce_handover()
