"""Runs an app's release step at most once for a job, in a worker that outlives the orchestrator.

The worker adds two files to its folder, and flushes them, so that they hold even after a power failure:

began       written just before the command starts. Once it exists, the command is never started again
exit-code   written if the command ended by itself. A step that began and has none was cut off
"""

import asyncio
import signal
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from shiponce.orchestrator import health_rules
from shiponce.orchestrator.disk import Job, files, outcomes
from shiponce.orchestrator.disk.worker import RELEASE_STEP, worker_of
from shiponce.orchestrator.failures import (
    AppLimitExceeded,
    PlatformFailed,
    ReleaseStepCutOff,
    ReleaseStepFailed,
    ReleaseStepTimedOut,
)
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import podman
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.local.workspace import Workspace
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread

# A shell, bubblewrap and podman report a child that a signal ended as 128 plus the signal's number.
_KILLED_CODES = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_CHECK_THE_DATA = (
    "It may be half done, and is not run again. Have a person check the app's data before publishing or promoting "
    "again."
)
_BY_THE_PLATFORM = (
    f"The release step was cut off before it ended, as by a reboot, a full disk or a stop. {_CHECK_THE_DATA}"
)


class _Marks:
    """The two files above. Its methods block."""

    def __init__(self, job: Job) -> None:
        self._folder = worker_of(job.app_folder, job.id, RELEASE_STEP).folder

    def record_beginning(self) -> None:
        files.write_durably(self._folder / "began", b"")
        for parent in self._folder.parents[:2]:
            files.sync_folder(parent)

    def record_end(self, code: int) -> None:
        files.write_durably(self._folder / "exit-code", str(code).encode())

    def has_begun(self) -> bool:
        return (self._folder / "began").exists()

    def exit_code(self) -> int | None:
        with suppress(FileNotFoundError):
            return int((self._folder / "exit-code").read_text())
        return None

    def was_cut_off(self) -> bool:
        return self.has_begun() and self.exit_code() is None


async def after_failure(job: Job) -> None:
    """Call it once a failed release's workers have ended. It raises ReleaseStepCutOff if that is what happened."""
    marks = _Marks(job)
    if await in_thread(marks.was_cut_off):
        with suppress(podman.PodmanError):  # A container outlives a worker that was killed.
            await in_thread(podman.Podman(job.id).clear)
        raise ReleaseStepCutOff(_BY_THE_PLATFORM)
    if await in_thread(marks.exit_code) == 0 and not job.is_preview:
        job.say("The release step has run, and what it changed is not undone.")


@dataclass(frozen=True)
class ReleaseStep:
    """The release step of one job. It is pickled and sent to the worker."""

    settings: OrchestratorSettings
    sandbox: Sandbox
    networks: Networks
    workspace: Workspace

    async def run(self, job: Job) -> None:
        """Returns once the step has succeeded. After a restart, it follows the same worker, or reads what that left."""
        marks = _Marks(job)
        step = partial(self._run_in_worker, release_deadline=job.deadline)
        result = await job.workers.release_step(step, may_start=not await in_thread(marks.has_begun))
        if await in_thread(marks.was_cut_off) and not (result and result.release_step_cut_off):
            raise ReleaseStepCutOff(_BY_THE_PLATFORM)
        if result:
            outcomes.raise_if_failed(result)
        elif code := await in_thread(marks.exit_code):
            raise self._failure(job, code)
        elif code is None:
            raise PlatformFailed(outcomes.RELEASE_STEP_NOT_RUN)

    async def _run_in_worker(self, job: Job, release_deadline: float) -> None:
        recipe, seconds = self.workspace.recipe, self.settings.release_step_timeout_seconds
        async with AsyncExitStack() as held:
            if recipe.data:
                await held.enter_async_context(self.workspace.data.locked("busy"))
            if recipe.is_container:
                held.push_async_callback(in_thread, podman.Podman(job.id).clear)
            launch = await in_thread(self._launch, job)
            network = await held.enter_async_context(self.networks.for_release_step(job, recipe.is_container))
            enforcer = await in_thread(self._enforcer)
            held.push_async_callback(in_thread, enforcer.close)
            await in_thread(enforcer.open)
            if exceeded := await in_thread(enforcer.exceeded_at_start):
                raise AppLimitExceeded(f"The release step was not run, because the app has {exceeded}.")
            arguments, pass_fds = held.enter_context(launch.opened())
            command, folder = enforcer.wrap(network.wrap(arguments)), self.workspace.build
            if time.time() + seconds > release_deadline:  # The release's deadline could otherwise cut the step off.
                raise PlatformFailed(
                    "The release step was not run, because the platform took too long to get to it, as after an "
                    "outage. Nothing is wrong with the app: try again."
                )
            job.say(f"Running the release step: {recipe.release}")
            await in_thread(_Marks(job).record_beginning)
            try:
                async with asyncio.timeout(seconds):
                    cwd = folder if recipe.is_container else folder / "app"
                    code = await job.run(command, launch.environment, cwd, pass_fds, enforcer.watch)
            except TimeoutError:
                raise ReleaseStepTimedOut(
                    f"The release step passed its deadline of {seconds:g} seconds, and was ended. {_CHECK_THE_DATA} "
                    "If it needs longer, the platform's operator can raise SHIPONCE_RELEASE_STEP_TIMEOUT_SECONDS."
                ) from None
            await self._finish(job, code, await in_thread(enforcer.finish, code, job.log.tail()))

    async def _finish(self, job: Job, code: int, exceeded: str) -> None:
        if code and exceeded:
            raise ReleaseStepTimedOut(f"The release step was cut off. {_CHECK_THE_DATA} It {exceeded}.")
        if code < 0 or code in _KILLED_CODES:
            raise ReleaseStepCutOff(f"The release step was killed, perhaps for want of memory. {_CHECK_THE_DATA}")
        await in_thread(_Marks(job).record_end, code)
        if code:
            raise self._failure(job, code)
        if exceeded:
            raise AppLimitExceeded(f"The release step {exceeded}.")
        job.say("The release step has succeeded")

    def _launch(self, job: Job) -> Launch:
        recipe = self.workspace.recipe
        if not recipe.is_container:
            launch, notes = self.workspace.launch(self.sandbox, recipe.release, job.variables)
            for note in notes:
                job.say(note)
            return launch
        images = Images(job.app_folder, self.settings, recipe.is_preview_image)
        container = self.workspace.with_data(images.container(job.artifact))
        container = replace(container, options=[*container.options, "--entrypoint=/bin/sh"])
        command = podman.prepare_run(podman.Podman(job.id), container, job.variables)
        return Launch([*command, "-c", recipe.release], podman.environment())

    def _enforcer(self) -> Enforcer:
        recipe = self.workspace.recipe
        data = [self.workspace.data.current] if recipe.data else []
        if recipe.is_container:
            return Enforcer(Limits.for_container(self.settings, has_data=bool(data)), data)
        return Enforcer(Limits.for_app(self.settings, has_limits=True), [self.workspace.build, *data])

    def _failure(self, job: Job, code: int) -> ReleaseStepFailed:
        shown = job.output.mask(self.workspace.recipe.release)[:200]
        advice = f"Read its output in the log, fix it and {'preview' if job.is_preview else 'publish'} again."
        if code == 127:
            in_image = "The image needs /bin/sh, and the programs that the step runs."
            advice = in_image if self.workspace.recipe.is_container else health_rules.COMMAND_NOT_FOUND_ADVICE
        return ReleaseStepFailed(
            f"The release step, `{shown}`, ended with exit code {code}, so the new release was not started. {advice}"
        )
