"""The claims that this replica holds, each with the task that runs its deployment."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import grpc
import structlog

from shiponce.background import BackgroundTasks
from shiponce.publish import metrics
from shiponce.publish.deploy.event_writer import ClaimLost
from shiponce.publish.deploy.runner import DeploymentRunner, DeploymentToRun
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import heartbeats
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()

# How soon a deployment that met an unexpected error is started again.
RESTART_SECONDS = 5
# An attempt that lost leaves its entry in `_new_releases`, so the oldest entries are dropped past this number.
MAX_NEW_RELEASES = 10_000


class _Work(NamedTuple):
    claim: Claim
    task: asyncio.Task[None]


class Ownership:
    """Starts a task for each claim that this replica gains, and cancels it when the claim is lost."""

    def __init__(
        self,
        settings: PublishSettings,
        database: Database,
        runner: DeploymentRunner,
        notifier: Notifier,
        stops: Stops,
        background: BackgroundTasks,
    ) -> None:
        self._database = database
        self._runner = runner
        self._notifier = notifier
        self._stops = stops
        self._background = background
        self._max_running = settings.max_running
        self._work: dict[str, _Work] = {}  # The key is the deployment's id.
        self._tasks: set[asyncio.Task[None]] = set()  # This also holds the tasks that are cancelled but have not ended.
        self._callers_claiming: Counter[str] = Counter()  # The key is the project's id.
        self._new_releases: dict[Claim, bool] = {}  # This is used as a set that keeps its order.
        self._is_stopping = False
        # Logs and metrics call this task "reconcile". It has nothing to do with the Reconcile RPC.
        self.claims_check = Periodic("reconcile", settings.heartbeat_seconds, self._check_claims)
        metrics.RUNNING.set_function(lambda: len(self._work))

    @property
    def claims(self) -> list[Claim]:
        return [work.claim for work in self._work.values()]

    @property
    def max_claims(self) -> int:
        """How many claims this replica may hold, once room is left for the callers who are taking one right now."""
        return self._max_running - len(self._callers_claiming)

    def is_running(self, claim: Claim) -> bool:
        work = self._work.get(claim.deployment_id)
        return work is not None and work.claim == claim

    @contextmanager
    def room_for(self, project_id: str) -> Iterator[None]:
        """Reserves room for one more deployment while a caller tries to claim the app, or raises a Refusal.

        Only one of an app's callers can win, so they share one reservation.
        """
        if project_id not in self._callers_claiming and len(self._work) >= self.max_claims:
            message = f"This replica runs its limit of {self._max_running} deployments. Try again once some have ended."
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        self._callers_claiming[project_id] += 1
        try:
            yield
        finally:
            self._callers_claiming[project_id] -= 1
            if not self._callers_claiming[project_id]:
                del self._callers_claiming[project_id]

    def expect_new_release(self, claim: Claim) -> None:
        """Call it before trying to create a deployment that starts in RELEASING, such as a rollback.

        Its first run then knows that nobody has called the orchestrator for it, even if the claim's reply is lost.
        """
        self._new_releases[claim] = True
        if len(self._new_releases) > MAX_NEW_RELEASES:
            del self._new_releases[next(iter(self._new_releases))]

    def start(self, claim: Claim, just_created: DeploymentToRun | None = None) -> None:
        """Runs the deployment of a claim that the database has given to this replica, unless it runs already."""
        current = self._work.get(claim.deployment_id)
        if self._is_stopping or (current and current.claim.fence >= claim.fence):
            return
        self._cancel(claim.deployment_id)
        task = asyncio.create_task(self._run(claim, just_created), name=claim.deployment_id)
        self._work[claim.deployment_id] = _Work(claim, task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def app_changed(self, project_id: str, ended_ids: Sequence[str]) -> None:
        """Call it when something other than the runner has changed an app. Work on the ended deployments stops."""
        self._notifier.app_changed(project_id)
        for deployment_id in ended_ids:
            self._cancel(deployment_id)
            self._notifier.deployment_changed(deployment_id)
            self._stops.run_soon()

    def recheck_soon(self) -> None:
        """Call it when a reply was lost. The statement may have given this replica a claim, or left work to stop."""
        self.claims_check.run_soon()
        self._stops.run_soon()

    async def stop(self) -> None:
        """Cancels all tasks, and starts no more. The orchestrator goes on with their work."""
        self._is_stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, claim: Claim, just_created: DeploymentToRun | None) -> None:
        is_new_release = self._new_releases.pop(claim, False)
        try:
            if next_claim := await self._runner.run(claim, just_created, is_new_release):
                self.start(next_claim)
        except ClaimLost as lost:
            if lost.after_lost_reply:
                self.recheck_soon()
        except Exception:
            self._background.report_failure("deployments", deployment_id=claim.deployment_id)
            await asyncio.sleep(RESTART_SECONDS)
            self.claims_check.run_soon()  # The claim is still this replica's, so that starts the deployment again.
        finally:
            if self.is_running(claim):
                del self._work[claim.deployment_id]

    def _cancel(self, deployment_id: str) -> None:
        if work := self._work.pop(deployment_id, None):
            work.task.cancel()

    async def _check_claims(self) -> None:
        """Stops work on the claims that the database says we lost, and starts work on any that it says we hold."""
        # A claim that is gained during the read may be missing from its result, so only earlier ones are compared.
        running_before_read = set(self.claims)
        held = {Claim._make(row) for row in await self._database.run(heartbeats.MY_CLAIMS)}
        for claim in running_before_read - held:
            if self.is_running(claim):
                log.info("claim no longer held", **claim._asdict())
                self.app_changed(claim.project_id, [claim.deployment_id])
        for claim in held - running_before_read:
            self.start(claim)
