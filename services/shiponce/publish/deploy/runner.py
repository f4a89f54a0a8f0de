"""Takes one deployment from the state that it is in to its end."""

import asyncio
import json
from typing import Any, NamedTuple

import structlog

from shiponce import telemetry
from shiponce.publish.backoff import backoff
from shiponce.publish.deploy import route_changes
from shiponce.publish.deploy.erasure import Eraser
from shiponce.publish.deploy.event_writer import ClaimLost, EventWriter, LogMoved, read_claimed_deployment
from shiponce.publish.deploy.relay import FinalResponse, GaveUp, Refused, Relay, Superseded
from shiponce.publish.deploy.stops import Stops
from shiponce.publish.lifecycle import BUILDING_OPERATIONS, OPERATIONS_WITHOUT_ARTIFACT, VERBS, Operation, State
from shiponce.publish.messages import to_operation, to_source
from shiponce.publish.store import writes
from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim, DeploymentRow
from shiponce.publish.store.variables import MissingSecretKey, VariableStore
from shiponce.publish.watch.notifier import Notifier
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_UNHEALTHY, Variable

log = structlog.get_logger()

MAX_FAILURE_CHARACTERS = 8000
# The failures that are the app's own fault. Any other that the orchestrator reports is the platform's.
_APP_FAILURE_KINDS: dict[int, str] = {FAILURE_KIND_BUILD: "BUILD", FAILURE_KIND_UNHEALTHY: "UNHEALTHY"}
# Its caller could not know of the cut-off step, so nobody has asked for that step to be run again.
_NOT_STARTED_AFTER_CUT_OFF_STEP = (
    "This publish was not started, because the release step of the deployment before it was cut off, and may have left "
    "a migration half done. Have a person check the app's data, and then publish again."
)


class DeploymentToRun(NamedTuple):
    """A deployment whose claim this replica holds."""

    deployment: DeploymentRow
    live_slug: str | None  # The slug under which the app is served now, if it is live.
    waited_behind_cut_off_step: bool = False


class DeploymentRunner:
    """Runs deployments. It keeps nothing that the database does not have, so any replica can resume any of them."""

    def __init__(
        self,
        database: Database,
        relay: Relay,
        variables: VariableStore,
        notifier: Notifier,
        stops: Stops,
        eraser: Eraser,
    ) -> None:
        self._database = database
        self._relay = relay
        self._variables = variables
        self._notifier = notifier
        self._stops = stops
        self._eraser = eraser
        self.writes: Batcher[writes.Write] = Batcher(
            database, writes.WRITE, size_of=lambda write: len(write.lines or b"")
        )

    async def run(self, claim: Claim, just_created: DeploymentToRun | None, is_new_release: bool) -> Claim | None:
        """Returns the claim of the deployment that waited behind this one, if one did. May raise ClaimLost.

        If the claim statement has just created the deployment, its caller passes it in, which saves a read.
        `is_new_release` says that this replica created it in RELEASING, under this claim, and has not run it before.
        """
        to_run = just_created or await self._load(claim)
        # This is true only if no replica can have called Release or Remove yet, which holds if this replica is the one
        # that writes RELEASING. A refusal of that first call proves that nothing has gone live.
        release_never_sent = is_new_release or to_run.deployment.state != State.RELEASING
        span_attributes = {"shiponce.project_id": claim.project_id, "shiponce.deployment_id": claim.deployment_id}
        while True:
            writer = EventWriter(claim, to_run.deployment, self._database, self.writes, self._notifier)
            try:
                with telemetry.span("deployment", to_run.deployment.trace_parent, span_attributes) as span:
                    await self._run_to_end(writer, to_run, release_never_sent)
                    span.set_attribute("shiponce.state", str(writer.deployment.state))
            except LogMoved:
                if writer.deployment.state == State.RELEASING:
                    release_never_sent = False  # This replica may have made the call since.
                to_run = await self._load(claim)
                continue
            ended = writer.deployment
            log.info("deployment ended", project_id=ended.project_id, deployment_id=ended.id, state=ended.state)
            return writer.next_claim

    async def _load(self, claim: Claim) -> DeploymentToRun:
        row = await read_claimed_deployment(self._database, claim)
        if row is None:
            raise ClaimLost
        live_slug = row["app_slug"] if row["app_url"] else None
        return DeploymentToRun(DeploymentRow.from_row(row), live_slug, bool(row["waited_behind_cut_off_step"]))

    async def _run_to_end(self, writer: EventWriter, to_run: DeploymentToRun, release_never_sent: bool) -> None:
        is_waiting_publish = (writer.deployment.operation, writer.deployment.state) == (Operation.PUBLISH, State.QUEUED)
        if is_waiting_publish and to_run.waited_behind_cut_off_step:
            await writer.fail("PLATFORM", _NOT_STARTED_AFTER_CUT_OFF_STEP, release_step_cut_off=True)
            return
        try:
            await self._run_remaining_steps(writer, to_run.live_slug, release_never_sent)
        except Refused as refused:
            await writer.fail("PLATFORM", str(refused))  # No work has begun, so there is none to stop.
        except Superseded as superseded:
            # Usually another replica has taken the claim, and then the fence refuses this write. If the write applies,
            # the database believes in a claim that the orchestrator knows to be old, so the database has lost commits.
            verb = "purge" if writer.deployment.purge else VERBS[writer.deployment.operation]
            message = f"The database was behind the orchestrator, as after a restore. It has caught up: {verb} again."
            # The Stop must carry a fence above any that the lost commits used. The app's fence rises to it too.
            await self._fail_and_stop(writer, message, stop_fence=superseded.current_fence + 1)
        except (GaveUp, MissingSecretKey) as error:
            # Both are raised only before RELEASING, so nothing of this deployment can be live.
            await self._fail_and_stop(writer, str(error), stop_fence=writer.claim.fence)

    async def _run_remaining_steps(self, writer: EventWriter, live_slug: str | None, release_never_sent: bool) -> None:
        """Each step moves the deployment to its next state, so a resumed deployment skips the steps that are done."""
        operation = writer.deployment.operation
        if writer.deployment.state == State.QUEUED:
            await writer.change_state(State.BUILDING if operation in BUILDING_OPERATIONS else State.RELEASING)
        if operation in OPERATIONS_WITHOUT_ARTIFACT:
            await self._change_without_artifact(writer, live_slug, release_never_sent)
            return
        if operation == Operation.RESUME and not writer.deployment.restored_deployment_id:
            await writer.change_state(State.SUCCEEDED, ["The suspension is over. No release is kept: publish the app."])
            return
        variables = await self._read_variables(writer)
        if writer.deployment.state == State.BUILDING:
            await self._build(writer, variables)
        if writer.deployment.state == State.RELEASING:
            await self._release(writer, variables, live_slug, release_never_sent)

    async def _read_variables(self, writer: EventWriter) -> list[Variable]:
        """Waits for the database for as long as that takes."""
        waits = backoff()
        has_reported_key = False
        while True:
            try:
                return await self._variables.of_deployment(writer.deployment)
            except DatabaseUnavailable:
                pass
            except MissingSecretKey as error:
                if writer.deployment.state != State.RELEASING:
                    raise
                # The release may be live, so only an outcome from the orchestrator may end it. It waits until the
                # operator restarts this replica with the key, or clears the variables as the runbook describes.
                if not has_reported_key:
                    has_reported_key = True
                    log.error("a release waits for a secret key", deployment_id=writer.deployment.id)
                    await writer.add_lines([f"The release cannot go on. {error}"])
            await asyncio.sleep(next(waits))

    async def _build(self, writer: EventWriter, variables: list[Variable]) -> None:
        request = wire.BuildRequest(
            **_common_fields(writer),
            source=to_source(writer.deployment),
            variables=variables,
            no_cache=bool(writer.deployment.no_cache),
            tenant=writer.deployment.tenant or "",
        )
        if writer.deployment.operation == Operation.PREVIEW:
            request.slug = writer.deployment.route or ""  # A build script must not take it for the live app's build.
        outcome = await self._relay.run(writer, request)
        if outcome.response.HasField("failure"):
            await _record_failure(writer, outcome)
            return
        # This write decides the race with a cancel: whichever commits first wins.
        await writer.change_state(State.RELEASING, outcome.lines, artifact=_without_nul(outcome.response.artifact))

    async def _release(
        self, writer: EventWriter, variables: list[Variable], live_slug: str | None, never_sent: bool
    ) -> None:
        request = wire.ReleaseRequest(
            **_common_fields(writer),
            artifact=writer.deployment.artifact or "",
            source=to_source(writer.deployment),
            variables=variables,
            previous_slug=live_slug or "",
            no_cache=bool(writer.deployment.no_cache),
            tenant=writer.deployment.tenant or "",
        )
        if writer.deployment.operation == Operation.PREVIEW:
            await route_changes.fill_in_preview(self._database, writer.deployment, request)
        outcome = await self._relay.run(writer, request, never_sent)
        if outcome.response.HasField("failure"):
            await _record_failure(writer, outcome)
            return
        retained = [_without_nul(artifact) for artifact in outcome.response.retained_artifacts]
        await writer.change_state(
            State.SUCCEEDED,
            outcome.lines,
            url=_without_nul(outcome.response.url),
            retained_artifacts=json.dumps(retained) if retained else None,
        )

    async def _change_without_artifact(self, writer: EventWriter, live_slug: str | None, never_sent: bool) -> None:
        request = wire.RemoveRequest(**_common_fields(writer), source=to_source(writer.deployment))
        if writer.deployment.route:
            await route_changes.fill_in_remaining_routes(self._database, writer.deployment, request)
        if writer.deployment.operation in (Operation.SUSPEND, Operation.ADD_DOMAIN, Operation.REMOVE_DOMAIN):
            # The orchestrator may keep using this slug until the app's next release. An app that is not live can give
            # its slug up without one, so none is sent for it.
            request.slug = live_slug or ""
        outcome = await self._relay.run(writer, request, never_sent)
        if outcome.response.HasField("failure"):
            await _record_failure(writer, outcome)
            return
        if writer.deployment.purge:
            await self._eraser.erase(writer)
        await writer.change_state(State.SUCCEEDED, outcome.lines)

    async def _fail_and_stop(self, writer: EventWriter, message: str, stop_fence: int) -> None:
        await writer.fail("PLATFORM", message, stop_fence=stop_fence)
        self._stops.run_soon()


def _common_fields(writer: EventWriter) -> dict[str, Any]:
    """The fields that a build, a release and a removal all have."""
    deployment = writer.deployment
    return {
        "claim": wire.Claim(project_id=deployment.project_id, fence=writer.claim.fence),
        "deployment_id": deployment.id,
        "slug": deployment.slug,
        "labels": json.loads(deployment.labels),
        "operation": to_operation(deployment.operation),
    }


async def _record_failure(writer: EventWriter, outcome: FinalResponse) -> None:
    failure = outcome.response.failure
    message = _without_nul(failure.message)
    if len(message) > MAX_FAILURE_CHARACTERS:
        message = f"{message[:MAX_FAILURE_CHARACTERS]} [cut]"
    kind = _APP_FAILURE_KINDS.get(failure.kind, "PLATFORM")
    await writer.fail(
        kind,
        message,
        outcome.lines,
        release_lost=failure.release_lost,
        release_step_cut_off=failure.release_step_cut_off,
    )


def _without_nul(text: str) -> str:
    """PostgreSQL's `text` type cannot hold the character NUL."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")
