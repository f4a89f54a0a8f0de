"""Takes one deployment from the state that it is in to its end."""

import json
from typing import Any, NamedTuple

import structlog

from shiponce import telemetry
from shiponce.publish.api.listings import to_source
from shiponce.publish.api.variables import Unreadable, Variables
from shiponce.publish.deploy.event_writer import ClaimLost, EventWriter, LogMoved, read_job
from shiponce.publish.deploy.relay import Answer, GaveUp, Relay, Superseded, storable
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.lifecycle import VERBS, Operation, State
from shiponce.publish.store.batches import Batches
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.publish.store.writes import WRITE, Write
from shiponce.publish.watch.notifier import Notifier
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_UNHEALTHY, Variable

log = structlog.get_logger()
_APPS_FAULT: dict[int, str] = {FAILURE_KIND_BUILD: "BUILD", FAILURE_KIND_UNHEALTHY: "UNHEALTHY"}


class DeploymentToRun(NamedTuple):
    deployment: DeploymentRow
    live_slug: str | None


class DeploymentRunner:
    def __init__(
        self, database: Database, relay: Relay, variables: Variables, notifier: Notifier, stops: Stops
    ) -> None:
        self._database, self._relay, self._variables, self._notifier, self._stops = (
            database,
            relay,
            variables,
            notifier,
            stops,
        )
        self.writes: Batches[Write] = Batches(database, WRITE, size=lambda write: len(write.lines or b""))

    async def run(self, claim: Claim, job: DeploymentToRun | None) -> Claim | None:
        """Returns the claim of the deployment that waited, if one did."""
        while True:
            job = job or await self._load(claim)
            writer = EventWriter(claim, job.deployment, self._database, self.writes, self._notifier)
            try:
                ids = {"shiponce.project_id": claim.project_id, "shiponce.deployment_id": claim.deployment_id}
                with telemetry.span("deployment", job.deployment.trace_parent, ids) as span:
                    await self._deploy(writer, job.live_slug)
                    span.set_attribute("shiponce.state", str(writer.deployment.state))
            except LogMoved:
                job = None
            else:
                ended = writer.deployment
                log.info("deployment ended", project_id=ended.project_id, deployment_id=ended.id, state=ended.state)
                return writer.passed

    async def _load(self, claim: Claim) -> DeploymentToRun:
        row = await read_job(self._database, claim)
        if row is None:
            raise ClaimLost
        return DeploymentToRun(DeploymentRow.of(row), row["app_slug"] if row["app_url"] else None)

    async def _deploy(self, writer: EventWriter, live_slug: str | None) -> None:
        try:
            if writer.deployment.operation == Operation.DELETE:
                return await self._remove(writer)
            if writer.deployment.state == State.QUEUED:
                await writer.enter(State.BUILDING)
            variables = await self._variables.wait_for(writer.deployment)
            if writer.deployment.state == State.BUILDING:
                await self._build(writer, variables)
            if writer.deployment.state == State.RELEASING:
                await self._release(writer, variables, live_slug)
        except Superseded as stale:
            # If this write applies, the database still confirms the claim, so it has lost commits.
            verb = VERBS[writer.deployment.operation]
            message = f"The database was behind the orchestrator, as after a restore. It has caught up: {verb} again."
            await self._abort(writer, message, stale.current_fence + 1)
        except (GaveUp, Unreadable) as error:
            if writer.deployment.state == State.RELEASING:
                raise  # it may be live, so only the orchestrator's answer ends it
            await self._abort(writer, str(error), writer.claim.fence)

    async def _build(self, writer: EventWriter, variables: list[Variable]) -> None:
        source = to_source(writer.deployment)
        answer = await self._relay.call(writer, wire.BuildRequest(**_of(writer), source=source, variables=variables))
        if not await _failed(writer, answer):
            # This write settles the race with a cancel or takeover: whichever commits first wins.
            await writer.enter(State.RELEASING, answer.lines, artifact=storable(answer.response.artifact))

    async def _release(self, writer: EventWriter, variables: list[Variable], live_slug: str | None) -> None:
        request = wire.ReleaseRequest(
            **_of(writer),
            artifact=writer.deployment.artifact or "",
            source=to_source(writer.deployment),
            variables=variables,
            previous_slug=live_slug or "",
        )
        answer = await self._relay.call(writer, request)
        if not await _failed(writer, answer):
            retained = [storable(artifact) for artifact in answer.response.retained_artifacts]
            kept = json.dumps(retained) if retained else None
            await writer.enter(
                State.SUCCEEDED, answer.lines, url=storable(answer.response.url), retained_artifacts=kept
            )

    async def _remove(self, writer: EventWriter) -> None:
        answer = await self._relay.call(writer, wire.RemoveRequest(**_of(writer)))
        if not await _failed(writer, answer):
            await writer.enter(State.SUCCEEDED, answer.lines)

    async def _abort(self, writer: EventWriter, message: str, stop_fence: int) -> None:
        await writer.fail("PLATFORM", message, stop_fence=stop_fence)
        self._stops.hurry()


def _of(writer: EventWriter) -> dict[str, Any]:
    """The fields that every request for work has."""
    deployment = writer.deployment
    return {
        "claim": wire.Claim(project_id=deployment.project_id, fence=writer.claim.fence),
        "deployment_id": deployment.id,
        "slug": deployment.slug,
        "labels": json.loads(deployment.labels),
    }


async def _failed(writer: EventWriter, answer: Answer) -> bool:
    if not answer.response.HasField("failure"):
        return False
    failure = answer.response.failure
    await writer.fail(_APPS_FAULT.get(failure.kind, "PLATFORM"), storable(failure.message, 8000), answer.lines)
    return True
