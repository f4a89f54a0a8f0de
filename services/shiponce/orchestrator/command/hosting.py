"""Chooses the operator's command for each job, and interprets its exit code."""

import os
import re
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from shiponce import disk_space
from shiponce.orchestrator.command.environment import environment_of
from shiponce.orchestrator.command.execution import CommandTimedOut, Execution
from shiponce.orchestrator.command.report import Report, job_ids_with_reports
from shiponce.orchestrator.command.settings import SHELL, CommandSettings
from shiponce.orchestrator.disk import Hosting, Job
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed, ReleaseLost, Unhealthy
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import Turns, waiting_for_releases

_EXIT_APP_FAULT = os.EX_DATAERR  # 65
_EXIT_PLATFORM_FAULT = os.EX_TEMPFAIL  # 75
_MAX_ATTEMPTS = 2  # A command is run again only if it was killed before its exit code was known.
_URL = re.compile(rb"https?://[!-~]{1,2000}")
_RETRY_ADVICE = "Try again; if it happens again, tell the platform's operator."


class CommandHosting(Hosting):
    """A Hosting that runs the operator's shell commands."""

    survives_restarts = True

    def __init__(self, settings: OrchestratorSettings, commands: CommandSettings) -> None:
        self._settings, self._commands = settings, commands
        self.can_suspend = bool(commands.suspend_command)
        # A release command mostly waits for another machine, so there is no limit unless the operator sets one.
        self._release_turns = Turns(settings.max_releases) if settings.max_releases else None

    async def build(self, job: Job) -> None:
        await job.run_detached(partial(_build, self._commands.build_command))

    def release_turn(self, job: Job) -> AbstractAsyncContextManager[object]:
        if not (turns := self._release_turns):
            return nullcontext()
        return turns.take(partial(job.say, waiting_for_releases(turns.limit)), job.has_started, job.tenant)

    async def prepare(self, job: Job) -> None:
        if not (job.folder / "artifact").is_dir():
            raise ReleaseLost

    async def release(self, job: Job) -> str:
        execution = await self._run_switch_command(job, "release", self._commands.release_command)
        if written := execution.report.url():
            if _URL.fullmatch(url := written.strip()):
                return url.decode()
            job.say("SHIPONCE_URL_FILE does not hold one http or https URL, so the usual one is reported.")
        return self._settings.app_url.replace("{slug}", job.slug)

    async def remove(self, job: Job) -> None:
        if not self._commands.remove_command:
            raise PlatformFailed("This platform cannot delete apps. Ask its operator to set SHIPONCE_REMOVE_COMMAND.")
        await self._run_switch_command(job, "remove", self._commands.remove_command)

    async def suspend(self, job: Job) -> None:
        if not self._commands.suspend_command:  # The setting was removed while this job was unfinished.
            raise PlatformFailed("This platform cannot suspend apps. Ask its operator to set SHIPONCE_SUSPEND_COMMAND.")
        await self._run_switch_command(job, "suspend", self._commands.suspend_command)

    async def erase_app_data(self, job: Job) -> None:
        await _wait_for_earlier_commands(job, self._settings.release_timeout_seconds)
        await in_thread(Report(job.app_folder, job.id).delete)  # On a full disk, it is outside the app's folder.

    async def _run_switch_command(self, job: Job, step: str, line: str) -> Execution:
        """Runs a command that moves traffic, and waits for its outcome. Two such commands of one app never overlap."""
        seconds = self._settings.release_timeout_seconds
        execution = Execution(job.id, job)
        code = None
        await _wait_for_earlier_commands(job, seconds)
        try:
            if execution.was_started():
                if not execution.has_copier():
                    job.say(f"The orchestrator restarted. Following the {step} command; some output may be missing.")
                code = await execution.follow(seconds)
            for _ in range(_MAX_ATTEMPTS):
                if code is None:
                    if execution.was_started():
                        job.say(f"The {step} command was cut off before its outcome was known. Running it again.")
                    code = await execution.run(line, environment_of(job, step), seconds)
        except CommandTimedOut:
            problem = f"The {step} command passed its deadline of {seconds:g} seconds and was ended, perhaps half done."
            raise PlatformFailed(f"{problem} {_RETRY_ADVICE}") from None
        if code is None:
            raise PlatformFailed(
                f"The {step} command was killed each time that it ran, perhaps half done. {_RETRY_ADVICE}"
            )
        if code and disk_space.room_in(self._settings.data_dir).is_full:
            raise PlatformFailed(
                f"The {step} command ended with exit code {code}, and the platform's disk is full. Tell the platform's "
                "operator, and try again once there is room."
            )
        _raise_if_failed(step, code)
        return execution


async def _build(line: str, job: Job) -> None:
    """Runs in the build's worker process."""
    if not job.source.reference:
        await job.unpack(job.folder / "source")
    (job.folder / "artifact").mkdir()
    # The command never runs in the source's folder, where a relative path would find the app's script instead of the
    # operator's.
    if line:
        _raise_if_failed("build", await job.run([SHELL, "-c", line], environment_of(job, "build"), Path()))


async def _wait_for_earlier_commands(job: Job, seconds: float) -> None:
    """Waits for the app's earlier commands, and deletes their folders.

    One of them can still be running only if the orchestrator failed, or lost its record, while following it.
    """
    for job_id in job_ids_with_reports(job.app_folder) - {job.id}:
        other = Execution(job_id, job)
        if other.was_started() and other.exit_code() is None:
            with suppress(CommandTimedOut):
                await other.follow(seconds)
        await in_thread(other.report.delete)


def _raise_if_failed(step: str, code: int) -> None:
    if code:
        raise _failure(step, code)


def _failure(step: str, code: int) -> Failed:
    ended = f"The {step} command ended with " + (f"exit code {code}." if code > 0 else f"signal {-code}.")
    # A code of 126 or more is not the app's fault: a shell uses those for a program that cannot run or was killed, and
    # ssh for a lost connection.
    if step == "build" and code != _EXIT_PLATFORM_FAULT and 0 < code < 126:
        return BuildFailed(f"{ended} Read its output in the log, fix the source and publish again.")
    if step == "release" and code == _EXIT_APP_FAULT:
        return Unhealthy(f"{ended} The app does not run: read the log, fix the source and publish again.")
    return PlatformFailed(f"{ended} The fault is the platform's, and the log may say more. {_RETRY_ADVICE}")
