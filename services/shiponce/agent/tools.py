"""The logic of the agent's tools. It does not depend on MCP."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shiponce.agent import repeats
from shiponce.agent.answers import MAX_MESSAGE_CHARACTERS, Answer, describe_deployment, history_entry
from shiponce.agent.excerpts import make_excerpt, read_log_excerpt, shorten
from shiponce.agent.paths import resolve_inside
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
HISTORY_LENGTH = 10
PROGRESS_SECONDS = 2

# Called with the seconds waited so far and the deployment's stage.
OnProgress = Callable[[float, str], Awaitable[None]]


@dataclass
class Tools:
    """The tools for one app, which may be published only from inside `root`. Each public method is one tool."""

    root: Path
    project_id: str
    # The id of another caller's deployment that blocked the agent's last change and does not include it. If that
    # deployment succeeds, the agent must not be told that its own change is live.
    _blocked_by_id: str = ""
    # The id of the deployment that the agent was last told to wait for. It is cleared once `wait` has reported its end.
    _awaited_id: str = ""

    async def publish(self, client: AsyncClient, path: str, slug: str) -> Answer:
        source = await client.upload(resolve_inside(self.root, path))
        newest = await self._get_newest(client)
        if repeats.is_repeated_publish(newest, source, slug):
            return self._answer_for_repeat(newest, "These files are live already, so nothing was deployed.")
        result = await client.publish(
            self.project_id,
            source,
            slug=slug,
            default_slug=slug_for(self.project_id),
            request_id=repeats.request_id(newest, "publish", source.archive_digest, slug),
            requested_by="agent",
        )
        return await self._answer_for_result(client, result)

    async def rollback(self, client: AsyncClient, deployment_id: str) -> Answer:
        newest = await self._get_newest(client)
        if repeats.is_repeated_rollback(newest, deployment_id):
            further = "To go further back, name a deployment from the history that `status` gives."
            return self._answer_for_repeat(
                newest, f"The app is rolled back already, so nothing was deployed. {further}"
            )
        request_id = repeats.request_id(newest, "rollback", deployment_id)
        result = await client.rollback(self.project_id, deployment_id, request_id=request_id, requested_by="agent")
        return await self._answer_for_result(client, result)

    async def wait(self, client: AsyncClient, deployment_id: str, seconds: float, on_progress: OnProgress) -> Answer:
        start = time.monotonic()
        first = current = await self._deployment_to_wait_for(client, deployment_id)
        if first.state in TERMINAL_STATES and not first.replaced_by:
            return await self._answer_for_outcome(client, first, Outcome(first, same_inputs=True))
        stage = describe_deployment(current).stage
        # `follow` finds the outcome. The loop below only polls for the stage, to report progress.
        following = asyncio.create_task(client.follow(first.id))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(start + seconds - time.monotonic()):
                    while not following.done():
                        current = await client.get_deployment(current.replaced_by or current.id)
                        stage = describe_deployment(current).stage or stage
                        await on_progress(time.monotonic() - start, stage or "waiting")
                        await asyncio.wait([following], timeout=PROGRESS_SECONDS)
            if following.done():
                return await self._answer_for_outcome(client, first, following.result())
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
        advice = NextAction(Action.WAIT, "It is still in progress. Wait again. Do not edit files and do not retry.")
        return Answer(status="in_progress", next_action=advice, deployment_id=first.id, stage=stage)

    async def status(self, client: AsyncClient, deployment_id: str) -> Answer:
        if deployment_id:
            return await self._describe_with_failure(client, await self._get_deployment(client, deployment_id))
        try:
            app = await client.get_app(self.project_id)
        except NotFound:
            advice = NextAction(Action.DONE, "The app is not online. Publish it when it is ready.")
            return Answer(status="not_published", next_action=advice)
        history = await self._get_history(client, HISTORY_LENGTH)
        if not history:  # A registered app has none.
            idle = NextAction(Action.DONE, "Nothing is being published, and the app has no deployments.")
            return Answer(status="ok", next_action=idle, url=app.url or None)
        running = (each for each in history if each.id == app.running_deployment_id)
        answer = await self._describe_with_failure(client, next(running, history[0]))
        answer.url, answer.history = app.url or None, [history_entry(each, app.live_deployment_id) for each in history]
        return answer

    async def logs(self, client: AsyncClient, deployment_id: str, lines: int, before: int) -> Answer:
        deployment = await self._get_deployment(client, deployment_id)
        answer = self._describe(deployment)
        answer.untrusted_output = await read_log_excerpt(client, deployment, lines, before)
        return answer

    async def app_output(self, client: AsyncClient, lines: int) -> Answer:
        output = await client.get_output(self.project_id, max_lines=lines)
        sentence = (
            "This is what the app printed last." if output else "Nothing was printed. A static site has no output."
        )
        return Answer(
            status="ok", next_action=NextAction(Action.DONE, sentence), untrusted_output=make_excerpt("app", output)
        )

    async def cancel(self, client: AsyncClient, deployment_id: str) -> Answer:
        return describe_deployment(await client.cancel((await self._get_deployment(client, deployment_id)).id))

    async def _deployment_to_wait_for(self, client: AsyncClient, deployment_id: str) -> Deployment:
        """Prefers the agent's own deployment, so that the success of its replacement is not mistaken for its own."""
        if self._awaited_id:
            with suppress(NotFound):
                own = await client.get_deployment(self._awaited_id)
                if deployment_id in ("", own.id, own.replaced_by):
                    return own
        return await self._get_deployment(client, deployment_id)

    async def _answer_for_outcome(self, client: AsyncClient, first: Deployment, outcome: Outcome) -> Answer:
        answer = await self._describe_with_failure(
            client, outcome.deployment, outcome.same_inputs and first.id != self._blocked_by_id
        )
        if first.id == self._awaited_id:
            self._awaited_id = ""
        return answer

    async def _answer_for_result(self, client: AsyncClient, result: Result) -> Answer:
        if isinstance(result, AlreadyPublishing):
            return self._answer_already_publishing(result)
        self._blocked_by_id, self._awaited_id = "", result.deployment_id
        answer = await self._describe_with_failure(client, result.deployment)
        if answer.status == "in_progress":
            answer.status = "started"
        return answer

    def _answer_for_repeat(self, newest: Deployment, sentence: str) -> Answer:
        if newest.state not in TERMINAL_STATES:
            return self._answer_already_publishing(AlreadyPublishing(newest.id, same_inputs=True))
        self._blocked_by_id = self._awaited_id = ""
        done = NextAction(Action.DONE, sentence)
        return Answer(status="already_live", next_action=done, deployment_id=newest.id, url=newest.url)

    def _answer_already_publishing(self, result: AlreadyPublishing) -> Answer:
        self._blocked_by_id = "" if result.same_inputs else result.deployment_id
        self._awaited_id = result.deployment_id
        return Answer(
            status="already_publishing",
            next_action=next_action(result),
            deployment_id=result.deployment_id,
            same_inputs=result.same_inputs,
        )

    def _describe(self, deployment: Deployment, same_inputs: bool = True) -> Answer:
        """Describes a deployment, and warns the agent if it does not include the agent's change."""
        answer = describe_deployment(deployment)
        if not same_inputs or deployment.id == self._blocked_by_id:
            answer.same_inputs = False
            if deployment.state in TERMINAL_STATES:
                answer.next_action = next_action(Outcome(deployment, same_inputs=False))
        return answer

    async def _describe_with_failure(
        self, client: AsyncClient, deployment: Deployment, same_inputs: bool = True
    ) -> Answer:
        """Like `_describe`, but adds the reason for a failure and, if the source caused it, the end of the log."""
        answer = self._describe(deployment, same_inputs)
        reason = shorten(deployment.failure.message, MAX_MESSAGE_CHARACTERS)
        if reason:
            answer.untrusted_output = make_excerpt("build", [])
            if answer.next_action.action == Action.FIX_SOURCE:
                with suppress(LogExpired):
                    answer.untrusted_output = await read_log_excerpt(client, deployment, FAILURE_LINES)
            answer.untrusted_output.failure = reason
        return answer

    async def _get_deployment(self, client: AsyncClient, deployment_id: str) -> Deployment:
        """Returns the named deployment, or else the newest. It refuses another app's, even with a service token."""
        deployment = await (client.get_deployment(deployment_id) if deployment_id else self._get_newest(client))
        if deployment.project_id != self.project_id:
            missing = f"deployment {deployment_id}. Check the id" if deployment_id else "deployments. Publish it first"
            raise NotFound(f"The app {self.project_id} has no {missing}.")
        return deployment

    async def _get_newest(self, client: AsyncClient) -> Deployment:
        """Returns the app's newest deployment, or an empty message if it has none."""
        return next(iter(await self._get_history(client, 1)), Deployment())

    async def _get_history(self, client: AsyncClient, count: int) -> list[Deployment]:
        try:
            return list((await client.list_deployments(self.project_id, page_size=count)).deployments)
        except NotFound:
            return []
