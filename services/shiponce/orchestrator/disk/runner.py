"""Runs one job, from its start until its outcome is saved."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import structlog

from shiponce.background import is_being_cancelled
from shiponce.orchestrator import messages
from shiponce.orchestrator.disk import erasure, full_disk, leftovers, outcomes, previews, retention
from shiponce.orchestrator.disk.domains import DomainOwners
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.records import App, JobRecord, JobResult, LastRelease, Step
from shiponce.orchestrator.disk.slugs import SlugOwners
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed, ReleaseLost, ReleaseStepCutOff
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import Turns
from shiponce.v1 import orchestrator_pb2 as pb

log = structlog.get_logger()

T = TypeVar("T")
# A job's deadline may pass while no orchestrator runs, after its work has succeeded. The next orchestrator allows
# itself this long to find that out. A build that is still running is ended on time by its own worker.
_SECONDS_TO_CATCH_UP = 30


class _HandedOver(Exception):
    """The orchestrator is shutting down, and the next one goes on with the job."""


@dataclass(eq=False)
class Runner:
    """Calls the hosting's methods for one job, applies its deadlines, and records its outcome.

    A job can be stopped until it commits to the switch, which is the step that moves traffic. After that it always
    runs to its end, if necessary after a restart.
    """

    step: Step
    job: Job
    record: JobRecord
    app: App
    hosting: Hosting
    settings: OrchestratorSettings
    build_turns: Turns
    slugs: SlugOwners
    domains: DomainOwners
    # This is set when all of the job's work has ended and its outcome is on disk.
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    _run_was_called: bool = False
    _stopped_by: Exception | None = None
    _held_turn: AsyncExitStack = field(default_factory=AsyncExitStack)
    _scope: asyncio.Timeout | None = None  # Present while the job is inside a `_stoppable` block.

    def stop(self, message: str = messages.STOPPED) -> None:
        """Makes the job fail with `message`, unless it has already committed to the switch. Save the app afterwards."""
        if not self.record.switch:
            self.record.stopped |= message == messages.STOPPED
            self._interrupt(PlatformFailed(message))

    def shut_down(self) -> None:
        """Leaves the job to the next orchestrator if that can go on with it, and otherwise makes it fail."""
        if self.hosting.survives_restarts or not self.record.has_started():
            self._interrupt(_HandedOver())
        else:
            self.stop(outcomes.INTERRUPTED)

    def _interrupt(self, reason: Exception) -> None:
        if self._stopped_by or self.record.switch:
            return
        self._stopped_by = reason
        self.job.stopping.set()
        if self._scope:
            self._scope.reschedule(0)

    async def run(self, earlier: Sequence["Runner"]) -> None:
        """Waits for the `earlier` jobs to end, does the job, and saves its outcome, if `shut_down` lets it have one.

        If this raises, call it again. The job itself is never repeated: a later call only saves the outcome.
        """
        if not self._run_was_called:
            self._run_was_called = True
            try:
                async with self._held_turn:
                    self._set_outcome(await self._execute(earlier))
            except _HandedOver:
                return
        elif not self.record.outcome:  # The first call raised while it was handling the job's failure.
            self._set_outcome(outcomes.of_error(outcomes.internal_failure(self.step), self.step, self.job))
        await self._save_outcome()

    async def _execute(self, earlier: Sequence["Runner"]) -> JobResult:
        """Nothing else is awaited before the job asks for its turn, so jobs queue in the order in which they start."""
        steps = {
            "build": self._build,
            "release": self._release,
            "preview": self._preview,
            "remove": self._remove,
            "suspend": self._suspend,
            "purge": self._purge,
            "remove_previews": self._remove_previews,
            "set_domains": self._set_domains,
            "import_data": self._import_data,
        }
        try:
            with suppress(OSError):  # A removal must work on a full disk, even with no log.
                self.app.logs.mkdir(parents=True, exist_ok=True)
            if not self.job.resumed:
                async with self._stoppable():
                    for other in earlier:
                        await other.ended.wait()
            return await steps[self.step]()
        except _HandedOver:
            raise
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            return await self._fail(error)

    async def _build(self) -> JobResult:
        def say_waiting() -> None:
            self.job.say(f"Waiting for another build to end: {self.settings.max_builds} can run at once.")
            self.record.waiting_log_bytes = self.job.log.size()

        turn = await self._take_turn(self.build_turns.take(say_waiting, self.job.has_started, self.job.tenant))
        if not self.job.has_started:
            # The build may have waited under an earlier orchestrator, which died before it had saved that.
            self.record.waiting_log_bytes = self.job.log.size()
        self.job.workers.on_idleness = lambda is_idle: turn.set_weight(0 if is_idle else 1)
        seconds = self.settings.build_timeout_seconds
        async with self._running(seconds, BuildFailed(messages.build_timeout(seconds))):
            if self.record.waiting_log_bytes:
                self.job.say("The wait is over, and the build is starting.")
            await in_thread(self.job.folder.mkdir, parents=True, exist_ok=True)
            await self.hosting.build(self.job)
        if self.job.is_preview:
            self.app.record.unserved_preview = self.job.artifact
        else:
            self.app.record.unreleased = self.job.artifact
        return JobResult()

    async def _release(self) -> JobResult:
        app, artifact = self.app.record, self.job.artifact
        if not self.job.resumed:
            if not artifact or artifact not in (*app.releasable_artifacts(), app.unreleased):
                raise ReleaseLost
            self.slugs.require_free(self.job.slug, self.app)
        await self._take_turn(self.hosting.release_turn(self.job))
        if not self.job.resumed:
            await self._prepare()
            self.slugs.require_free(self.job.slug, self.app)  # Another app may have taken it meanwhile.
        with self.slugs.switching_to(self.job.slug, self.app):
            await self._commit_to_switch()
            self._exclude_other_apps_slugs()
            url = await self.hosting.release(self.job)
            app.slug, app.suspended = self.job.slug, False
        app.last_release = LastRelease(deployment_id=self.job.deployment_id, url=url, labels=self.job.labels)
        app.released = list(dict.fromkeys([artifact, *app.released]))[: self.settings.retained_releases]
        if app.unreleased == artifact:
            app.unreleased = ""
        return JobResult(url=url, retained=app.releasable_artifacts())

    async def _preview(self) -> JobResult:
        app, name = self.app.record, self.job.slug
        if not self.job.resumed and (not self.job.artifact or self.job.artifact != app.unserved_preview):
            raise ReleaseLost
        await self._take_turn(self.hosting.release_turn(self.job))
        if not self.job.resumed:
            self.slugs.require_unused_preview_name(name)
            await self._prepare()
            self.slugs.require_unused_preview_name(name)  # Another app may have taken it meanwhile.
        # It is saved together with the switch, so that no crash can leave a preview that is online and not recorded.
        app.previews[name], app.unserved_preview = self.job.artifact, ""
        await self._commit_to_switch()
        url = await self.hosting.serve_preview(self.job)
        await previews.try_to_remove(self.app, self.job, self.hosting, kept=[name, *self._kept_previews()])
        return JobResult(url=url, retained=app.releasable_artifacts())

    async def _prepare(self) -> None:
        seconds = self.settings.release_timeout_seconds + await self.hosting.release_step_seconds(self.job)
        timeout_failure = PlatformFailed(f"The release was not ready within {seconds:g} seconds. Try again.")
        async with self._running(seconds, timeout_failure):
            await self.hosting.prepare(self.job)

    async def _remove(self) -> JobResult:
        await self._commit_to_switch()
        await self._take_offline()
        # The data goes last, so that an app whose delete has failed still has it when it is released again.
        await self.hosting.delete_data(self.job)
        self.app.record.mark_removed(self.job.deployment_id)
        await self._try_to_delete_unused()
        return JobResult()

    async def _suspend(self) -> JobResult:
        await self._commit_to_switch()
        if self._choose_own_slug():
            with self.slugs.switching_to(self.job.slug, self.app):
                await self.hosting.suspend(self.job)
                self.app.record.slug = self.job.slug
        self.app.record.suspended = True
        # The previews go last. One that cannot be removed must not keep the app online, and Publish goes on listing
        # them all if the step above fails.
        await previews.remove(self.app, self.job, self.hosting)
        return JobResult()

    async def _purge(self) -> JobResult:
        await self._commit_to_switch()
        self.job.is_purge = True
        await self._take_offline()
        self.app.record.mark_removed(self.job.deployment_id)
        await erasure.erase(self.app, self.job, self.hosting)
        return JobResult()

    async def _take_offline(self) -> None:
        """Removes the app's slug and domains, and then its previews, which Publish goes on listing if that fails."""
        # A plain removal that names no slug still reaches the hosting, with an empty slug. Hostings that were written
        # for an earlier version of shiponce expect that.
        keeps_empty_slug = not self.job.slug and not self.job.is_purge
        if keeps_empty_slug or self._choose_own_slug():
            await self.hosting.remove(self.job)
        elif self.job.old_domains:
            await self.hosting.set_domains(self.job)
        await previews.remove(self.app, self.job, self.hosting)

    async def _remove_previews(self) -> JobResult:
        await self._commit_to_switch()
        self.job.slug = self.app.record.slug
        await previews.remove(self.app, self.job, self.hosting, self._kept_previews())
        return JobResult()

    async def _set_domains(self) -> JobResult:
        hosts = self.job.domains
        if not self.job.resumed:
            self.domains.require_free(hosts, self.app)
        with self.domains.switching_to(hosts, self.app):
            await self._commit_to_switch()
            # Only the caller knows the slug of an app that was registered, and so never released here.
            if self.app.record.slug or self.slugs.belongs_to_another(self.job.slug, self.app):
                self.job.slug = self.app.record.slug
            await self.hosting.set_domains(self.job)
            self.app.record.domains = hosts
        return JobResult()

    async def _import_data(self) -> JobResult:
        await self._commit_to_switch()
        self.job.slug = self.app.record.slug
        await self.hosting.import_data(self.job)
        return JobResult()

    def _kept_previews(self) -> Sequence[str]:
        request = self.job.request
        return () if isinstance(request, pb.BuildRequest) else request.kept_previews

    def _choose_own_slug(self) -> bool:
        """Gives the job the recorded slug if the caller named none, or another app's. Returns whether it has a slug.

        Without one, the hosting must not be called. A script that deletes the slug's folder would otherwise delete
        the folder that holds every app.
        """
        if self.slugs.belongs_to_another(self.job.slug, self.app):
            self.job.say(f"Another app is being served as {self.job.slug}, so that slug stays online.")
            self.job.slug = ""
        self.job.slug = self.job.slug or self.app.record.slug
        return bool(self.job.slug)

    def _exclude_other_apps_slugs(self) -> None:
        """The caller may name a previous slug that has since passed to another app, which must not be taken offline."""
        self.job.other_apps_slugs = {
            slug for slug in self.job.old_slugs if self.slugs.belongs_to_another(slug, self.app)
        }

    async def _commit_to_switch(self) -> None:
        """Marks the job as one that can no longer be stopped, unless that was done before a restart.

        A call with a newer fence calls `stop` as soon as it is admitted. There is no `await` between checking for a
        stop and marking the switch, so no newer call can come between them.
        """
        if self.job.resumed:
            return
        self._raise_if_stopped()
        self.record.switch, self.record.request = self.record.request, None
        await self.app.save()

    async def _fail(self, error: BaseException) -> JobResult:
        """Ends the job's workers, undoes what a release had prepared, and returns the outcome for this error."""
        await in_thread(leftovers.end_workers, self.app, self.record)
        if self.step == "preview":
            await self._remove_failed_preview()
        if self.step in ("release", "preview") and self.job.artifact:
            try:
                await self.hosting.abandon(self.job)
            except ReleaseStepCutOff as cut_off:
                error = error if isinstance(error, ReleaseStepCutOff) else cut_off
            except Exception as problem:
                log.error("cannot undo a release", error=self.job.output.mask(repr(problem)))
        return outcomes.of_error(error, self.step, self.job)

    async def _remove_failed_preview(self) -> None:
        app = self.app.record
        if self.record.switch:
            await previews.try_to_remove(self.app, self.job, self.hosting, kept=app.previews.keys() - {self.job.slug})
        if app.unserved_preview == self.job.artifact:
            app.unserved_preview = ""

    def _set_outcome(self, outcome: JobResult) -> None:
        self.record.outcome = outcome
        self.record.request = self.record.switch = None
        self.job.log.append(self.job.output.close())
        outcome.output_was_lost = self.job.log.has_lost_lines

    async def _save_outcome(self) -> None:
        """Callers are told the outcome only once it is on disk, so that a restart cannot change what they were told."""
        assert self.record.outcome
        try:
            await self.app.save()
        except OSError:
            await self._try_to_delete_unused()  # This job may have filled the disk, so this can help the next attempt.
            raise
        self.ended.set()
        self.job.log.wake_readers()
        failure = self.record.outcome.message or None
        log.info(f"{self.step} ended", deployment_id=self.job.deployment_id, failure=failure)

    async def _try_to_delete_unused(self) -> None:
        """An error here must not change the job's outcome. The cleanup that follows every job tries again."""
        try:
            await retention.delete_unused(self.app, self.hosting)
        except Exception:
            log.exception("cannot delete old artifacts", project_id=self.job.project_id)

    def _raise_if_stopped(self) -> None:
        if self._stopped_by:
            raise self._stopped_by

    @asynccontextmanager
    async def _stoppable(self) -> AsyncIterator[None]:
        """Lets `stop` cancel the code in this block, which then raises the reason for the stop.

        It uses a timeout with no deadline, which `stop` reschedules to expire at once. Unlike cancelling the task,
        that leaves the code after the block free to undo the work and record the outcome.
        """
        self._raise_if_stopped()
        try:
            async with asyncio.timeout(None) as self._scope:
                yield
        except Exception:
            self._raise_if_stopped()
            raise
        finally:
            self._scope = None
        self._raise_if_stopped()

    async def _take_turn(self, turn: AbstractAsyncContextManager[T]) -> T:
        """Waits for the job's turn, which is then held until all of the job's work has ended."""
        async with self._stoppable():
            return await self._held_turn.enter_async_context(turn)

    @asynccontextmanager
    async def _running(self, seconds: float, timeout_failure: Failed) -> AsyncIterator[None]:
        """Records that the job has started, and lets a stop, its deadline or a full disk cancel the block."""
        if self.record.started_at:
            seconds = max(self.record.started_at + seconds - time.time(), min(seconds, _SECONDS_TO_CATCH_UP))
        else:
            self.record.started_at, self.record.started_in = time.time(), str(self.app.folder.parent)
            await self.app.save()  # This is saved first, so that a restart cannot start the job again.
        self.job.deadline = time.time() + seconds
        timer = asyncio.get_running_loop().call_later(seconds, self._interrupt, timeout_failure)
        try:
            async with self._stoppable(), full_disk.failing_when_full(self.app.folder.parent, self._interrupt):
                yield
        finally:
            timer.cancel()
