"""The logic of the agent's tools. It does not depend on MCP."""

import asyncio
import time
from asyncio import FIRST_COMPLETED
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Literal

import grpc

from shiponce.agent import outcomes, repeats
from shiponce.agent.answers import (
    MAX_MESSAGE_CHARACTERS,
    Answer,
    describe_already_publishing,
    describe_deployment,
    history_entry,
)
from shiponce.agent.excerpts import make_excerpt, read_log_excerpt, shorten
from shiponce.agent.history import changes_what_is_live, find_newest, get_history, is_build_or_release
from shiponce.agent.memory import Change, Memory
from shiponce.agent.release_steps import refusal_after_cut_off
from shiponce.client import (
    TERMINAL_STATES,
    Action,
    AlreadyPublishing,
    AsyncClient,
    Deployment,
    InvalidArgument,
    LogExpired,
    NextAction,
    NotFound,
    Outcome,
    Result,
    ShiponceError,
    Source,
    Started,
    Upload,
    next_action,
)
from shiponce.client.naming import slug_for
from shiponce.client.uploading import Files
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, OPERATION_PROMOTE, OPERATION_PUBLISH

FAILURE_LINES = 40
HISTORY_LENGTH = 10
PROGRESS_SECONDS = 2

Build = Literal["publish", "preview"]
# Called with the seconds waited so far and the deployment's stage.
OnProgress = Callable[[float, str], Awaitable[None]]


@dataclass
class Tools:
    """One agent's tools for one app. Each public method is one tool. `side_tools.py` has the others."""

    client: AsyncClient
    project_id: str
    memory: Memory
    # It is set when the server begins to shut down. `wait` then answers early, because a client whose call is cut off
    # may hang until its own timeout.
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    # It is held during each upload. It raises if the server is already running as many as it allows.
    upload_slot: Callable[[], AbstractAsyncContextManager[None]] = nullcontext

    async def publish(
        self, find_source: Callable[[], Files | Source], slug: str, no_cache: bool, person_checked: str
    ) -> Answer:
        """`find_source` runs in a thread. It raises if the agent has named no usable source."""
        return await self._build("publish", find_source, slug, no_cache, person_checked)

    async def preview(self, find_source: Callable[[], Files | Source], no_cache: bool, person_checked: str) -> Answer:
        return await self._build("preview", find_source, "", no_cache, person_checked)

    async def promote(self, preview_id: str, person_checked: str) -> Answer:
        request_id = await self._request_id("promote", preview_id)
        newest = await find_newest(self.client, self.project_id, changes_what_is_live)
        if repeats.is_repeated_promote(newest, preview_id):
            return self._answer_for_repeat(newest, "promote", "That preview is live already, so nothing was deployed.")
        if refusal := await refusal_after_cut_off(self.client, self.project_id, person_checked, is_preview=False):
            return refusal
        result = await self.client.promote(self.project_id, preview_id, request_id=request_id, requested_by="agent")
        return await self._answer_for_result(result, "promote")

    async def rollback(self, deployment_id: str, current_variables: bool = False) -> Answer:
        newest_of_all = await find_newest(self.client, self.project_id)
        newest = await find_newest(self.client, self.project_id, changes_what_is_live)
        is_repeat = repeats.is_repeated_rollback(newest, deployment_id)
        if is_repeat and current_variables and newest.variables_changed:
            deployment_id = newest.restored_deployment_id  # It stays on the same release, and does not go further back.
        elif is_repeat:
            further = "To go further back, name a deployment from the history that `status` gives."
            sentence = f"The app is rolled back already, so nothing was deployed. {further}"
            return self._answer_for_repeat(newest, "rollback", sentence)
        request_id = repeats.request_id(
            newest_of_all, "rollback with variables" if current_variables else "rollback", deployment_id
        )
        result = await self.client.rollback(
            self.project_id,
            deployment_id,
            current_variables=current_variables,
            request_id=request_id,
            requested_by="agent",
        )
        return await self._answer_for_result(result, "rollback")

    async def wait(self, deployment_id: str, seconds: float, on_progress: OnProgress) -> Answer:
        start = time.monotonic()
        first = current = await self._deployment_to_wait_for(deployment_id)
        if first.state in TERMINAL_STATES and not first.replaced_by:
            return await self._answer_for_outcome(first, Outcome(first, same_inputs=True))
        stage = describe_deployment(current).stage
        # `follow` finds the outcome. The loop below only polls for the stage, to report progress.
        following = asyncio.create_task(self.client.follow(self._result_to_follow(first)))
        stopping = asyncio.create_task(self.stopping.wait())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(start + seconds - time.monotonic()):
                    while not following.done() and not self.stopping.is_set():
                        current = await self.client.get_deployment(current.replaced_by or current.id)
                        stage = describe_deployment(current).stage or stage
                        await on_progress(time.monotonic() - start, stage or "waiting")
                        await asyncio.wait([following, stopping], timeout=PROGRESS_SECONDS, return_when=FIRST_COMPLETED)
            if following.done():
                return await self._answer_for_outcome(first, following.result())
        finally:
            following.cancel()
            stopping.cancel()
            await asyncio.gather(following, stopping, return_exceptions=True)
        advice = NextAction(Action.WAIT, "It is still in progress. Wait again. Do not edit files and do not retry.")
        return Answer(status="in_progress", next_action=advice, deployment_id=first.id, stage=stage)

    async def status(self, deployment_id: str) -> Answer:
        if deployment_id:
            return await self._describe_with_failure(await self._get_deployment(deployment_id))
        app = await outcomes.get_app(self.client, self.project_id)
        if app is None:
            advice = NextAction(Action.DONE, "The app is not online. It was never published, or has been deleted.")
            return Answer(status="not_published", next_action=advice)
        history = await get_history(self.client, self.project_id, HISTORY_LENGTH)
        if not history:  # A registered app has none.
            idle = NextAction(Action.DONE, "Nothing is being published, and the app has no deployments.")
            return Answer(status="ok", next_action=idle, url=app.url or None)
        running = (each for each in history if each.id == app.running_deployment_id)
        current = next(running, None) or await self._get_newest()
        answer = await self._describe_with_failure(current if current.id else history[0])
        answer.url = app.url if app.url and not app.offline else None
        answer.live_deployment_id = app.live_deployment_id or None
        answer.history = [history_entry(each, app.live_deployment_id) for each in history]
        return answer

    async def logs(self, deployment_id: str, lines: int, before: int) -> Answer:
        deployment = await self._get_deployment(deployment_id)
        answer = await outcomes.describe(self.client, deployment, self.memory)
        answer.untrusted_output = await read_log_excerpt(self.client, deployment, lines, before)
        return answer

    async def app_output(self, lines: int) -> Answer:
        app = await outcomes.get_app(self.client, self.project_id)
        if app is None or not app.url:
            sentence = "No release is live, so there is no output. If a deployment failed, `logs` has what it printed."
            return Answer(status="not_published", next_action=NextAction(Action.DONE, sentence))
        # An app that was registered, and not yet published here, runs somewhere else.
        output = await self._get_collected_output(lines) if app.live_deployment_id else None
        if output is None:
            sentence = "This platform does not collect the app's output, so it may have printed errors. Ask the user."
            return Answer(status="not_collected", next_action=NextAction(Action.STOP, sentence))
        found = "This is what the live release printed last." if output else "The live release has no output on record."
        notes = "A static site has none. What a failed deployment printed is in `logs`."
        return Answer(
            status="ok",
            next_action=NextAction(Action.DONE, f"{found} {notes}"),
            live_deployment_id=app.live_deployment_id,
            untrusted_output=make_excerpt("app", output),
        )

    async def cancel(self, deployment_id: str) -> Answer:
        return describe_deployment(await self.client.cancel((await self._get_deployment(deployment_id)).id))

    async def list_variables(self) -> Answer:
        names = [variable.name for variable in await self.client.list_variables(self.project_id)]
        advice = NextAction(Action.DONE, "The next publish gets these variables. Their values cannot be read.")
        return Answer(status="ok", next_action=advice, variables=names)

    async def set_variables(
        self, values: Mapping[str, str], unset: Sequence[str], unmasked: bool, for_previews: bool
    ) -> Answer:
        if not values and not unset:
            raise InvalidArgument("Nothing was changed. Give `values` to set, or names to `unset`.")
        variables = await self.client.update_variables(
            self.project_id, values, unset=unset, unmasked=unmasked, for_previews=for_previews
        )
        self.memory.has_set_variables = True
        advice = NextAction(Action.PUBLISH_AGAIN, "The variables are saved, but are not live until you publish.")
        return Answer(status="ok", next_action=advice, variables=[variable.name for variable in variables])

    async def _build(
        self, change: Build, find_source: Callable[[], Files | Source], slug: str, no_cache: bool, person_checked: str
    ) -> Answer:
        self.memory.named_slug = bool(slug)
        upload = await self._upload(await asyncio.to_thread(find_source))
        answer = await self._build_upload(change, upload, slug, no_cache, person_checked)
        answer.warnings = list(upload.warnings) or None
        return answer

    async def _build_upload(
        self, change: Build, upload: Upload, slug: str, no_cache: bool, person_checked: str
    ) -> Answer:
        is_preview = change == "preview"
        request_id = await self._request_id(f"{change} without cache" if no_cache else change, _name_of(upload), slug)
        if is_preview:
            repeat = await self._answer_if_repeated_preview(upload, no_cache)
        else:
            repeat = await self._answer_if_repeated_publish(upload, slug, no_cache)
        if repeat:
            return repeat
        if refusal := await refusal_after_cut_off(self.client, self.project_id, person_checked, is_preview=is_preview):
            return refusal
        send = self.client.preview if is_preview else self.client.publish
        result = await send(
            self.project_id,
            upload.source,
            slug=slug,
            default_slug=slug_for(self.project_id),
            keep_labels=True,
            no_cache=no_cache,
            request_id=request_id,
            requested_by="agent",
        )
        if not is_preview and result.same_inputs:
            self.memory.has_set_variables = False
        return await self._answer_for_result(result, change)

    async def _answer_if_repeated_publish(self, upload: Upload, slug: str, no_cache: bool) -> Answer | None:
        newest = await find_newest(self.client, self.project_id, changes_what_is_live)
        if not repeats.is_repeated_build(newest, OPERATION_PUBLISH, upload, slug, no_cache):
            return None
        return self._answer_for_repeat(newest, "publish", "These files are live already, so nothing was deployed.")

    async def _answer_if_repeated_preview(self, upload: Upload, no_cache: bool) -> Answer | None:
        newest = await find_newest(self.client, self.project_id, lambda each: each.operation == OPERATION_PREVIEW)
        if not repeats.is_repeated_build(newest, OPERATION_PREVIEW, upload, "", no_cache):
            return None
        if newest.state not in TERMINAL_STATES:
            running = AlreadyPublishing(newest.id, same_inputs=True, asked=OPERATION_PREVIEW)
            return self._answer_already_publishing(running, "preview")
        is_still_served = await outcomes.get_preview(self.client, newest)
        return await self._answer_for_result(Started(newest), "preview") if is_still_served else None

    async def _request_id(self, *call: str) -> str:
        """Call it before looking for a repeat. A racing call is then either found, or has this same id."""
        return repeats.request_id(await find_newest(self.client, self.project_id), *call)

    async def _upload(self, source: Files | Source) -> Upload:
        if isinstance(source, Source):
            return Upload(source)
        async with self.upload_slot():
            return await self.client.upload_with_tree_digest(source)

    async def _get_collected_output(self, lines: int) -> list[str] | None:
        try:
            return await self.client.get_collected_output(self.project_id, max_lines=lines)
        except ShiponceError as error:
            if error.code == grpc.StatusCode.UNIMPLEMENTED:  # An orchestrator need not have the call.
                return None
            raise

    async def _deployment_to_wait_for(self, deployment_id: str) -> Deployment:
        """Prefers the agent's own deployment, so that the success of its replacement is not mistaken for its own."""
        if self.memory.awaited_id:
            with suppress(NotFound):
                awaited = await self.client.get_deployment(self.memory.awaited_id)
                if deployment_id in ("", awaited.id, awaited.replaced_by):
                    return awaited
        return await self._get_deployment(deployment_id)

    def _result_to_follow(self, deployment: Deployment) -> Started:
        """A replacement with the same files has the agent's change. Its slug must match only if the agent named one."""
        return Started(deployment, named_slug=self.memory.named_slug, named_labels=False)

    async def _answer_for_outcome(self, first: Deployment, outcome: Outcome) -> Answer:
        if first.id == self.memory.awaited_id:
            self.memory.awaited_id = ""
        if self.memory.refused_tool and self.memory.refused_tool[1] == first.id:
            self.memory.refused_tool = (self.memory.refused_tool[0], outcome.deployment.id)  # It may be a replacement.
        # Only a publish or a preview can be replaced.
        replaced: Change = "preview" if first.operation == OPERATION_PREVIEW else "publish"
        if first.id == self.memory.own_id and outcome.same_inputs:
            self.memory.record_own_deployment(outcome.deployment.id)
        elif first.id == self.memory.own_id:
            self.memory.record_missing_change(replaced)
        elif not outcome.same_inputs and not self.memory.own_id:
            # Nothing is known about this agent, as after a restart, so the deployment that it named counts as its own.
            self.memory.record_missing_change(self.memory.missing_change or replaced)
        return await self._describe_with_failure(outcome.deployment)

    async def _answer_for_result(self, result: Result, change: Change) -> Answer:
        if isinstance(result, AlreadyPublishing):
            return self._answer_already_publishing(result, change)
        self.memory.record_own_deployment(result.deployment_id)
        self.memory.awaited_id = result.deployment_id
        answer = await self._describe_with_failure(result.deployment)
        if answer.status == "in_progress":
            answer.status = "started"
        sentences = [answer.next_action.sentence, *_cautions(result)]
        answer.next_action = NextAction(answer.next_action.action, " ".join(sentences))
        return answer

    def _answer_for_repeat(self, newest: Deployment, change: Change, sentence: str) -> Answer:
        if newest.state not in TERMINAL_STATES:
            return self._answer_already_publishing(AlreadyPublishing(newest.id, same_inputs=True), change)
        self.memory.record_own_deployment(newest.id)
        self.memory.awaited_id = ""
        done = NextAction(Action.DONE, sentence)
        return Answer(status="already_live", next_action=done, deployment_id=newest.id, url=newest.url)

    def _answer_already_publishing(self, result: AlreadyPublishing, change: Change) -> Answer:
        answer = describe_already_publishing(result)
        self.memory.awaited_id = result.deployment_id
        if result.same_inputs:
            self.memory.record_own_deployment(result.deployment_id)
        else:
            self.memory.record_missing_change(change)
            if change == "rollback":  # The SDK's advice is to publish afterwards.
                sentence = (
                    f"Another change is running, so your rollback did not start. Wait for {result.deployment_id}."
                )
                answer.next_action = NextAction(Action.WAIT, sentence)
        return answer

    async def _describe_with_failure(self, deployment: Deployment) -> Answer:
        """Adds the reason for a failure and, if the agent's source may have caused it, the end of the log."""
        answer = await outcomes.describe(self.client, deployment, self.memory)
        reason = shorten(deployment.failure.message, MAX_MESSAGE_CHARACTERS)
        if reason:
            answer.untrusted_output = make_excerpt("build", [])
            advice = answer.next_action if self.memory.knows_last_change else next_action(deployment)
            if advice.action == Action.FIX_SOURCE:
                with suppress(LogExpired):
                    answer.untrusted_output = await read_log_excerpt(self.client, deployment, FAILURE_LINES)
            answer.untrusted_output.failure = reason
        return answer

    async def _get_deployment(self, deployment_id: str) -> Deployment:
        """Returns the named deployment, or else the newest. It refuses another app's, even with a service token."""
        deployment = await (self.client.get_deployment(deployment_id) if deployment_id else self._get_newest())
        if deployment.project_id != self.project_id:
            missing = f"deployment {deployment_id}. Check the id" if deployment_id else "deployments. Publish it first"
            raise NotFound(f"The app {self.project_id} has no {missing}.")
        return deployment

    async def _get_newest(self) -> Deployment:
        """A change of previews, domains or data is passed over, so that it cannot hide a build's outcome."""
        return await find_newest(self.client, self.project_id, is_build_or_release)


def _name_of(upload: Upload) -> str:
    return upload.source.archive_digest or f"reference {upload.source.reference}"


def _cautions(started: Started) -> Iterator[str]:
    """What the agent must know about the release that a rollback or a promote serves."""
    # A variable's name has only letters, digits and underscores.
    names = shorten(", ".join(started.changed_variables), MAX_MESSAGE_CHARACTERS)
    if names and started.asked == OPERATION_PROMOTE:
        yield f"It runs with today's values of {names}, but was built without them. If its build needs them, publish."
    elif names:
        yield f"This release has older values of {names}. For today's, then call rollback with current_variables."
    if started.published_since:
        yield "Another release went live after this preview was made, and this replaces it. Tell the user."
