"""Runs one job, from its start until its outcome is saved."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import structlog

from shiponce.background import is_being_cancelled
from shiponce.orchestrator.disk import retention, sealing
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.records import App, JobRecord, JobResult, Step
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed
from shiponce.orchestrator.output import truncate_line
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread

log = structlog.get_logger()

STOPPED = "This deployment was stopped before it went live. Try again if you still want it."
INTERRUPTED = "The orchestrator restarted during this deployment. Nothing is wrong with the app: try again."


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
    build_slots: asyncio.Semaphore
    # Set when nothing of the job runs any more and its outcome is on disk.
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    _has_started: bool = False
    _stopped_by: Failed | None = None
    _scope: asyncio.Timeout | None = None  # Present while the job is inside a `_stoppable` block.

    def stop(self, reason: Failed) -> None:
        """Makes the job fail with `reason`, unless it has already committed to the switch."""
        if self._stopped_by or self.record.switch:
            return
        self._stopped_by = reason
        self.job.stopping.set()
        if self._scope:
            self._scope.reschedule(0)

    async def run(self, earlier: Sequence["Runner"]) -> None:
        """Waits for the `earlier` jobs to end, does the job, and saves its outcome.

        If this raises, call it again. The job itself is never repeated: a later call only saves the outcome.
        """
        if not self._has_started:
            self._has_started = True
            self._set_outcome(await self._execute(earlier))
        elif not self.record.outcome:  # The first call raised while it was handling the job's failure.
            self._set_outcome(JobResult(failure_kind=PlatformFailed.kind, message=str(self._internal_failure())))
        await self._save_outcome()

    async def _execute(self, earlier: Sequence["Runner"]) -> JobResult:
        steps = {"build": self._build, "release": self._release, "remove": self._remove}
        try:
            if not self.job.resumed:
                await self.app.save()  # The job is saved before it starts, so that a restart cannot start it again.
                async with self._stoppable():
                    for other in earlier:
                        await other.ended.wait()
            return await steps[self.step]()
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            return await self._fail(error)

    async def _build(self) -> JobResult:
        async with self._stoppable():
            if self.build_slots.locked():
                self.job.say(f"Waiting for another build to end: {self.settings.max_builds} can run at once.")
            async with self.build_slots:
                seconds = self.settings.build_timeout_seconds
                timeout_failure = BuildFailed(
                    f"The build passed its deadline of {seconds:g} seconds and was ended. Check that it exits by "
                    "itself, and does not watch files or wait for input."
                )
                async with self._deadline(seconds, timeout_failure):
                    await in_thread(self.job.folder.mkdir, parents=True)
                    await self.hosting.build(self.job)
        self.app.record.unreleased = self.job.artifact
        return JobResult()

    async def _release(self) -> JobResult:
        app, artifact = self.app.record, self.job.artifact
        if not self.job.resumed:
            if not artifact or artifact not in (*app.released, app.unreleased):
                raise PlatformFailed("This app has no such artifact, or it was deleted. Publish its source again.")
            seconds = self.settings.release_timeout_seconds
            timeout_failure = PlatformFailed(f"The release was not ready within {seconds:g} seconds. Try again.")
            async with self._stoppable(), self._deadline(seconds, timeout_failure):
                await self.hosting.prepare(self.job)
            await self._commit_to_switch()
        url = await self.hosting.release(self.job)
        app.slug = self.job.slug
        app.released = list(dict.fromkeys([artifact, *app.released]))[: self.settings.retained_releases]
        if app.unreleased == artifact:
            app.unreleased = ""
        return JobResult(url=url, retained=app.released)

    async def _remove(self) -> JobResult:
        if not self.job.resumed:
            await self._commit_to_switch()
        await self.hosting.remove(self.job)
        app = self.app.record
        app.slug, app.released, app.unreleased = "", [], ""
        # This lets their logs be deleted now. A removed app may never have the later deployments that would drop them.
        app.forget_before(self.job.deployment_id)
        await self._try_to_delete_unused()
        return JobResult()

    async def _commit_to_switch(self) -> None:
        """Marks the job as one that can no longer be stopped.

        A call with a newer fence calls `stop` as soon as it is admitted. There is no `await` between checking for a
        stop and marking the switch, so no newer call can come between them.
        """
        self._raise_if_stopped()
        self.record.switch = sealing.to_switch(self.job.request, self.settings)
        await self.app.save()

    async def _fail(self, error: BaseException) -> JobResult:
        """Undoes what a failed release had prepared, and returns the outcome for this error."""
        if not isinstance(error, Failed):
            log.error("job failed", deployment_id=self.job.deployment_id, error=self.job.output.mask(repr(error)))
            error = self._internal_failure(error.strerror if isinstance(error, OSError) else None)
        if self.step == "release" and self.job.artifact:
            try:
                await self.hosting.abandon(self.job)
            except Exception as problem:
                log.error("cannot undo a release", error=self.job.output.mask(repr(problem)))
        return JobResult(failure_kind=error.kind, message=truncate_line(self.job.output.mask(str(error))))

    def _internal_failure(self, cause: str | None = None) -> PlatformFailed:
        detail = f" ({cause})" if cause else ""
        return PlatformFailed(
            f"The {self.step} failed inside the orchestrator{detail}. Try again; if it happens again, tell the "
            "platform's operator."
        )

    def _set_outcome(self, outcome: JobResult) -> None:
        self.record.outcome = outcome
        self.record.switch = None
        self.job.log.append(self.job.output.close())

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

    @asynccontextmanager
    async def _deadline(self, seconds: float, reason: Failed) -> AsyncIterator[None]:
        timer = asyncio.get_running_loop().call_later(seconds, self.stop, reason)
        try:
            yield
        finally:
            timer.cancel()
