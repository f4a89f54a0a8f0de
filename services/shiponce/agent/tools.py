"""What an agent can do with one app. Nothing here knows of MCP."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shiponce.agent import repeats
from shiponce.agent.answers import MAX_MESSAGE_CHARACTERS, Answer, about, past
from shiponce.agent.excerpts import end_of_log, excerpt, shorten
from shiponce.agent.folder import inside
from shiponce.client import (
    TERMINAL_STATES,
    Action,
    AlreadyPublishing,
    AsyncClient,
    Deployment,
    LogExpired,
    NextAction,
    NotFound,
    Outcome,
    Result,
    next_action,
)
from shiponce.client.naming import slug_for

FAILURE_LINES = 40
HISTORY = 10
PROGRESS_SECONDS = 2

# Is given the seconds waited and the stage.
OnProgress = Callable[[float, str], Awaitable[None]]


@dataclass
class Tools:
    root: Path
    project_id: str
    # The deployment that kept the agent's last change out, if it lacks that change. Its success is not the agent's.
    _lost_to: str = ""
    # The deployment that the agent was last told to wait for, until `wait` has told it of the end.
    _awaited: str = ""

    async def publish(self, client: AsyncClient, path: str, slug: str) -> Answer:
        source = await client.upload(inside(self.root, path))
        newest = await self._newest(client)
        if repeats.repeats_publish(newest, source, slug):
            return self._repeated(newest, "These files are live already, so nothing was deployed.")
        result = await client.publish(
            self.project_id,
            source,
            slug=slug,
            default_slug=slug_for(self.project_id),
            request_id=repeats.request_id(newest, "publish", source.archive_digest, slug),
            requested_by="agent",
        )
        return await self._begun(client, result)

    async def rollback(self, client: AsyncClient, deployment_id: str) -> Answer:
        newest = await self._newest(client)
        if repeats.repeats_rollback(newest, deployment_id):
            further = "To go further back, name a deployment from the history that `status` gives."
            return self._repeated(newest, f"The app is rolled back already, so nothing was deployed. {further}")
        request_id = repeats.request_id(newest, "rollback", deployment_id)
        result = await client.rollback(self.project_id, deployment_id, request_id=request_id, requested_by="agent")
        return await self._begun(client, result)

    async def wait(self, client: AsyncClient, deployment_id: str, seconds: float, on_progress: OnProgress) -> Answer:
        start = time.monotonic()
        first = now = await self._to_wait_for(client, deployment_id)
        if first.state in TERMINAL_STATES and not first.replaced_by:
            return await self._ended(client, first, Outcome(first, same_inputs=True))
        stage = about(now).stage
        following = asyncio.create_task(client.follow(first.id))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(start + seconds - time.monotonic()):
                    while not following.done():
                        now = await client.get_deployment(now.replaced_by or now.id)
                        stage = about(now).stage or stage
                        await on_progress(time.monotonic() - start, stage or "waiting")
                        await asyncio.wait([following], timeout=PROGRESS_SECONDS)
            if following.done():
                return await self._ended(client, first, following.result())
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
        again = NextAction(Action.WAIT, "It is still in progress. Wait again. Do not edit files and do not retry.")
        return Answer(status="in_progress", next_action=again, deployment_id=first.id, stage=stage)

    async def status(self, client: AsyncClient, deployment_id: str) -> Answer:
        if deployment_id:
            return await self._report(client, await self._deployment(client, deployment_id))
        try:
            app = await client.get_app(self.project_id)
        except NotFound:
            first = NextAction(Action.DONE, "The app is not online. Publish it when it is ready.")
            return Answer(status="not_published", next_action=first)
        history = await self._history(client, HISTORY)
        if not history:  # as for a registered app
            idle = NextAction(Action.DONE, "Nothing is being published, and the app has no deployments.")
            return Answer(status="ok", next_action=idle, url=app.url or None)
        running = (each for each in history if each.id == app.running_deployment_id)
        answer = await self._report(client, next(running, history[0]))
        answer.url, answer.history = app.url or None, [past(each, app.live_deployment_id) for each in history]
        return answer

    async def logs(self, client: AsyncClient, deployment_id: str, lines: int, before: int) -> Answer:
        deployment = await self._deployment(client, deployment_id)
        answer = self._about(deployment)
        answer.untrusted_output = await end_of_log(client, deployment, lines, before)
        return answer

    async def app_output(self, client: AsyncClient, lines: int) -> Answer:
        output = await client.get_output(self.project_id, max_lines=lines)
        sentence = "This is what the app printed last." if output else "Nothing was printed. A static site never does."
        return Answer(
            status="ok", next_action=NextAction(Action.DONE, sentence), untrusted_output=excerpt("app", output)
        )

    async def cancel(self, client: AsyncClient, deployment_id: str) -> Answer:
        return about(await client.cancel((await self._deployment(client, deployment_id)).id))

    async def _to_wait_for(self, client: AsyncClient, deployment_id: str) -> Deployment:
        """Starts from the agent's own deployment, or a newer one's success would pass for its own."""
        if self._awaited:
            with suppress(NotFound):
                own = await client.get_deployment(self._awaited)
                if deployment_id in ("", own.id, own.replaced_by):
                    return own
        return await self._deployment(client, deployment_id)

    async def _ended(self, client: AsyncClient, first: Deployment, outcome: Outcome) -> Answer:
        answer = await self._report(client, outcome.deployment, outcome.same_inputs and first.id != self._lost_to)
        if first.id == self._awaited:
            self._awaited = ""
        return answer

    async def _begun(self, client: AsyncClient, result: Result) -> Answer:
        if isinstance(result, AlreadyPublishing):
            return self._already_publishing(result)
        self._lost_to, self._awaited = "", result.deployment_id
        answer = await self._report(client, result.deployment)
        if answer.status == "in_progress":
            answer.status = "started"
        return answer

    def _repeated(self, newest: Deployment, sentence: str) -> Answer:
        if newest.state not in TERMINAL_STATES:
            return self._already_publishing(AlreadyPublishing(newest.id, same_inputs=True))
        self._lost_to = self._awaited = ""
        done = NextAction(Action.DONE, sentence)
        return Answer(status="already_live", next_action=done, deployment_id=newest.id, url=newest.url)

    def _already_publishing(self, result: AlreadyPublishing) -> Answer:
        self._lost_to = "" if result.same_inputs else result.deployment_id
        self._awaited = result.deployment_id
        return Answer(
            status="already_publishing",
            next_action=next_action(result),
            deployment_id=result.deployment_id,
            same_inputs=result.same_inputs,
        )

    def _about(self, deployment: Deployment, same_inputs: bool = True) -> Answer:
        answer = about(deployment)
        if not same_inputs or deployment.id == self._lost_to:
            answer.same_inputs = False
            if deployment.state in TERMINAL_STATES:
                answer.next_action = next_action(Outcome(deployment, same_inputs=False))
        return answer

    async def _report(self, client: AsyncClient, deployment: Deployment, same_inputs: bool = True) -> Answer:
        """As `_about`, with the reason for a failure, and the end of the log if the source is to blame."""
        answer = self._about(deployment, same_inputs)
        reason = shorten(deployment.failure.message, MAX_MESSAGE_CHARACTERS)
        if reason:
            answer.untrusted_output = excerpt("build", [])
            if answer.next_action.action == Action.FIX_SOURCE:
                with suppress(LogExpired):
                    answer.untrusted_output = await end_of_log(client, deployment, FAILURE_LINES)
            answer.untrusted_output.failure = reason
        return answer

    async def _deployment(self, client: AsyncClient, deployment_id: str) -> Deployment:
        """The one named, or else the newest. Another app's is out of reach, even with a service token."""
        deployment = await (client.get_deployment(deployment_id) if deployment_id else self._newest(client))
        if deployment.project_id != self.project_id:
            missing = f"deployment {deployment_id}. Check the id" if deployment_id else "deployments. Publish it first"
            raise NotFound(f"The app {self.project_id} has no {missing}.")
        return deployment

    async def _newest(self, client: AsyncClient) -> Deployment:
        """An empty one if there is none."""
        return next(iter(await self._history(client, 1)), Deployment())

    async def _history(self, client: AsyncClient, count: int) -> list[Deployment]:
        try:
            return list((await client.list_deployments(self.project_id, page_size=count)).deployments)
        except NotFound:
            return []
