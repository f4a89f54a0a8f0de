"""Chooses the operator's command for each job, and interprets its exit code."""

import os
import re
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from shiponce import disk_space
from shiponce.orchestrator.command.app_settings import AppSettings
from shiponce.orchestrator.command.environment import environment_of
from shiponce.orchestrator.command.execution import CommandTimedOut, Execution
from shiponce.orchestrator.command.report import Report, command_ids_with_reports, job_id_of
from shiponce.orchestrator.command.settings import SHELL, CommandSettings
from shiponce.orchestrator.disk import Hosting, Job
from shiponce.orchestrator.failures import (
    BuildFailed,
    Failed,
    PlatformFailed,
    ReleaseLost,
    ReleaseStepCutOff,
    Unhealthy,
)
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import Turns, waiting_for_releases

_EXIT_APP_FAULT = os.EX_DATAERR  # 65
_EXIT_PLATFORM_FAULT = os.EX_TEMPFAIL  # 75
_MAX_ATTEMPTS = 2  # A command is run again only if it was killed before its exit code was known.
_URL = re.compile(rb"https?://[!-~]{1,2000}")
_RETRY_ADVICE = "Try again; if it happens again, tell the platform's operator."
_CHECK_DATA_ADVICE = "It may have begun the app's release step. Have a person check the app's data before trying again."
# What each step with an optional command is for.
_PURPOSES = {
    "remove": "delete apps",
    "suspend": "suspend apps",
    "preview": "serve previews",
    "remove_preview": "remove previews",
    "domains": "change custom domains",
}


class _CutOff(PlatformFailed):
    """A command was ended from outside, and no later run of it succeeded."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} {_RETRY_ADVICE}")
        self.problem = problem


class CommandHosting(Hosting):
    """A Hosting that runs the operator's shell commands."""

    survives_restarts = True

    def __init__(self, settings: OrchestratorSettings, commands: CommandSettings) -> None:
        self._settings, self._commands = settings, commands
        self.can_suspend = bool(commands.suspend_command)
        self.can_preview = bool(commands.preview_command)
        self.can_serve_domains = bool(commands.domains_command)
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
        if job.runs_release_step:
            for note in (await in_thread(AppSettings.load, job.folder)).notes():
                job.say(note)

    async def release(self, job: Job) -> str:
        return await self._put_online(job, "release")

    async def serve_preview(self, job: Job) -> str:
        return await self._put_online(job, "preview")

    async def _put_online(self, job: Job, step: str) -> str:
        """Runs a command that may run the app's release step, and returns the URL that it serves."""
        try:
            return self._url(job, await self._run_switch_command(job, step))
        except _CutOff as cut_off:
            if job.runs_release_step and (await in_thread(AppSettings.load, job.folder)).release:
                raise ReleaseStepCutOff(f"{cut_off.problem} {_CHECK_DATA_ADVICE}") from None
            raise

    def _url(self, job: Job, execution: Execution) -> str:
        if written := execution.report.url():
            if _URL.fullmatch(url := written.strip()):
                return url.decode()
            job.say("SHIPONCE_URL_FILE does not hold one http or https URL, so the usual one is reported.")
        return self._settings.app_url.replace("{slug}", job.slug)

    async def remove(self, job: Job) -> None:
        if job.previews:
            self._line_for("remove_preview")  # A delete that is certain to fail must leave the live app as it is.
        await self._run_switch_command(job, "remove")

    async def suspend(self, job: Job) -> None:
        await self._run_switch_command(job, "suspend")

    async def set_domains(self, job: Job) -> None:
        await self._run_switch_command(job, "domains")

    async def remove_previews(self, job: Job, names: Collection[str]) -> None:
        failures = []
        for name in names:
            try:
                await self._run_switch_command(job, "remove_preview", preview=name)
            except Failed as failure:  # One preview that cannot be removed must not keep the others online.
                failures.append(failure)
        if failures:
            raise failures[0]

    async def erase_app_data(self, job: Job) -> None:
        await _wait_for_earlier_commands(job, self._settings.release_timeout_seconds)
        for command_id in command_ids_with_reports(job.app_folder):
            await in_thread(Report(job.app_folder, command_id).delete)  # On a full disk, it is outside that folder.

    def _line_for(self, step: str) -> str:
        """A command can be missing even if its step was declared, because the operator may have unset it since."""
        line: str = getattr(self._commands, f"{step}_command")
        if not line:
            setting = f"SHIPONCE_{step}_command".upper()
            raise PlatformFailed(f"This platform cannot {_PURPOSES[step]}. Ask its operator to set {setting}.")
        return line

    async def _run_switch_command(self, job: Job, step: str, preview: str | None = None) -> Execution:
        """Runs a command that moves traffic, and waits for its outcome. Two such commands of one app never overlap."""
        line, seconds = self._line_for(step), self._settings.release_timeout_seconds
        execution = Execution(f"{job.id}-{preview}" if preview else job.id, job)
        code, was_cut_off = None, False
        await _wait_for_earlier_commands(job, seconds)
        try:
            if execution.was_started():
                if not execution.has_copier():
                    job.say(f"The orchestrator restarted. Following the {step} command; some output may be missing.")
                code = await execution.follow(seconds)
            for _ in range(_MAX_ATTEMPTS):
                if code is None:
                    if execution.was_started():
                        was_cut_off = True
                        job.say(f"The {step} command was cut off before its outcome was known. Running it again.")
                    code = await execution.run(line, environment_of(job, step, slug=preview), seconds)
        except CommandTimedOut:
            problem = f"The {step} command passed its deadline of {seconds:g} seconds and was ended, perhaps half done."
            raise _CutOff(problem) from None
        if code is None:
            raise _CutOff(f"The {step} command was killed each time that it ran, perhaps half done.")
        if was_cut_off and code == _EXIT_PLATFORM_FAULT:
            raise _CutOff(f"The {step} command was cut off, and its second run ended with exit code {code}.")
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
        AppSettings.of_source(job.folder / "source").save(job.folder)
    (job.folder / "artifact").mkdir()
    # The command never runs in the source's folder, where a relative path would find the app's script instead of the
    # operator's.
    if line:
        _raise_if_failed("build", await job.run([SHELL, "-c", line], environment_of(job, "build"), Path()))


async def _wait_for_earlier_commands(job: Job, seconds: float) -> None:
    """Waits for the app's earlier commands, and deletes their folders.

    One of them can still be running only if the orchestrator failed, or lost its record, while following it.
    """
    for command_id in command_ids_with_reports(job.app_folder):
        if job_id_of(command_id) == job.id:
            continue
        other = Execution(command_id, job)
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
    if step in ("release", "preview") and code == _EXIT_APP_FAULT:
        return Unhealthy(f"{ended} The app does not run: read the log, fix the source and publish again.")
    return PlatformFailed(f"{ended} The fault is the platform's, and the log may say more. {_RETRY_ADVICE}")
