"""Takes one deployment from the state that it is in to its end."""

import json
from typing import Any, NamedTuple

import structlog

from shiponce import telemetry
from shiponce.publish.api.listings import to_source
from shiponce.publish.api.variables import Unreadable, Variables
from shiponce.publish.deploy.event_writer import ClaimLost, Journal, LogMoved, read_job
from shiponce.publish.deploy.relay import Answer, GaveUp, Relay, Superseded, storable
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.lifecycle import VERBS, Operation, State
from shiponce.publish.store.batches import Batches
from shiponce.publish.store.database import Database
from shiponce.publish.store.records import Claim, DeploymentRecord
from shiponce.publish.store.writes import WRITE, Write
from shiponce.publish.watch.notifier import News
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_UNHEALTHY, Variable

log = structlog.get_logger()
_APPS_FAULT: dict[int, str] = {FAILURE_KIND_BUILD: "BUILD", FAILURE_KIND_UNHEALTHY: "UNHEALTHY"}


class Job(NamedTuple):
    deployment: DeploymentRecord
    live_slug: str | None


class Runner:
    def __init__(self, database: Database, relay: Relay, variables: Variables, news: News, stops: Stops) -> None:
        self._database, self._relay, self._variables, self._news, self._stops = database, relay, variables, news, stops
        self.writes: Batches[Write] = Batches(database, WRITE, size=lambda write: len(write.lines or b""))

    async def run(self, claim: Claim, job: Job | None) -> Claim | None:
        """Returns the claim of the deployment that waited, if one did."""
        while True:
            job = job or await self._load(claim)
            journal = Journal(claim, job.deployment, self._database, self.writes, self._news)
            try:
                ids = {"shiponce.project_id": claim.project_id, "shiponce.deployment_id": claim.deployment_id}
                with telemetry.span("deployment", job.deployment.trace_parent, ids) as span:
                    await self._deploy(journal, job.live_slug)
                    span.set_attribute("shiponce.state", str(journal.deployment.state))
            except LogMoved:
                job = None
            else:
                ended = journal.deployment
                log.info("deployment ended", project_id=ended.project_id, deployment_id=ended.id, state=ended.state)
                return journal.passed

    async def _load(self, claim: Claim) -> Job:
        row = await read_job(self._database, claim)
        if row is None:
            raise ClaimLost
        return Job(DeploymentRecord.of(row), row["app_slug"] if row["app_url"] else None)

    async def _deploy(self, journal: Journal, live_slug: str | None) -> None:
        try:
            if journal.deployment.operation == Operation.DELETE:
                return await self._remove(journal)
            if journal.deployment.state == State.QUEUED:
                await journal.enter(State.BUILDING)
            variables = await self._variables.wait_for(journal.deployment)
            if journal.deployment.state == State.BUILDING:
                await self._build(journal, variables)
            if journal.deployment.state == State.RELEASING:
                await self._release(journal, variables, live_slug)
        except Superseded as stale:
            # If this write applies, the database still confirms the claim, so it has lost commits.
            verb = VERBS[journal.deployment.operation]
            message = f"The database was behind the orchestrator, as after a restore. It has caught up: {verb} again."
            await self._abort(journal, message, stale.current_fence + 1)
        except (GaveUp, Unreadable) as error:
            if journal.deployment.state == State.RELEASING:
                raise  # it may be live, so only the orchestrator's answer ends it
            await self._abort(journal, str(error), journal.claim.fence)

    async def _build(self, journal: Journal, variables: list[Variable]) -> None:
        source = to_source(journal.deployment)
        answer = await self._relay.call(journal, wire.BuildRequest(**_of(journal), source=source, variables=variables))
        if not await _failed(journal, answer):
            # This write settles the race with a cancel or takeover: whichever commits first wins.
            await journal.enter(State.RELEASING, answer.lines, artifact=storable(answer.response.artifact))

    async def _release(self, journal: Journal, variables: list[Variable], live_slug: str | None) -> None:
        request = wire.ReleaseRequest(
            **_of(journal),
            artifact=journal.deployment.artifact or "",
            source=to_source(journal.deployment),
            variables=variables,
            previous_slug=live_slug or "",
        )
        answer = await self._relay.call(journal, request)
        if not await _failed(journal, answer):
            retained = [storable(artifact) for artifact in answer.response.retained_artifacts]
            kept = json.dumps(retained) if retained else None
            await journal.enter(
                State.SUCCEEDED, answer.lines, url=storable(answer.response.url), retained_artifacts=kept
            )

    async def _remove(self, journal: Journal) -> None:
        answer = await self._relay.call(journal, wire.RemoveRequest(**_of(journal)))
        if not await _failed(journal, answer):
            await journal.enter(State.SUCCEEDED, answer.lines)

    async def _abort(self, journal: Journal, message: str, stop_fence: int) -> None:
        await journal.fail("PLATFORM", message, stop_fence=stop_fence)
        self._stops.hurry()


def _of(journal: Journal) -> dict[str, Any]:
    """The fields that every request for work has."""
    deployment = journal.deployment
    return {
        "claim": wire.Claim(project_id=deployment.project_id, fence=journal.claim.fence),
        "deployment_id": deployment.id,
        "slug": deployment.slug,
        "labels": json.loads(deployment.labels),
    }


async def _failed(journal: Journal, answer: Answer) -> bool:
    if not answer.response.HasField("failure"):
        return False
    failure = answer.response.failure
    await journal.fail(_APPS_FAULT.get(failure.kind, "PLATFORM"), storable(failure.message, 8000), answer.lines)
    return True
