"""Which command runs for each job, and what its exit code means."""

import os
import re
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.command.environment import environment_of
from shiponce.orchestrator.command.execution import Execution, Late
from shiponce.orchestrator.command.settings import SHELL, Commands
from shiponce.orchestrator.disk import Hosting, Job, files
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed, Unhealthy
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread

APPS_FAULT, PLATFORMS_FAULT = os.EX_DATAERR, os.EX_TEMPFAIL  # 65 and 75
_RUNS = 2  # Of a command that is killed by a signal each time.
_URL = re.compile(rb"https?://[!-~]{1,2000}")
_ASK = "Try again; if it lasts, tell the platform's operator."


class CommandHosting(Hosting):
    def __init__(self, settings: OrchestratorSettings, commands: Commands) -> None:
        self._settings, self._commands = settings, commands

    async def build(self, job: Job) -> None:
        if not job.source.reference:
            await job.unpack(job.folder / "source")
        (job.folder / "artifact").mkdir()
        # Never in the source's folder, where an app's files could stand in for the operator's.
        if line := self._commands.build_command:
            _check("build", await job.run([SHELL, "-c", line], environment_of(job, "build"), Path()))

    async def prepare(self, job: Job) -> None:
        if not (job.folder / "artifact").is_dir():
            raise PlatformFailed("This artifact's files are gone from the platform. Publish its source again.")

    async def release(self, job: Job) -> str:
        execution = await self._switch(job, "release", self._commands.release_command)
        with suppress(OSError), execution.url_file.open("rb") as file:
            if _URL.fullmatch(url := file.read(4096).strip()):
                return url.decode()
            job.say("SHIPONCE_URL_FILE does not hold one http or https URL, so the usual one is reported.")
        return self._settings.app_url.replace("{slug}", job.slug)

    async def remove(self, job: Job) -> None:
        if not self._commands.remove_command:
            raise PlatformFailed("This platform cannot delete apps. Ask its operator to set SHIPONCE_REMOVE_COMMAND.")
        await self._switch(job, "remove", self._commands.remove_command)

    async def _switch(self, job: Job, step: str, line: str) -> Execution:
        """Runs a command that moves traffic until its outcome is known, and never beside another of this app."""
        seconds = self._settings.release_timeout_seconds
        execution, code = Execution(job.app_folder / "commands" / job.id, job.write, job.say), None
        await _see_out_others(execution.folder, job, seconds)
        try:
            if execution.was_started():
                job.say(f"The orchestrator restarted. Following the {step} command; some output may be missing.")
                code = await execution.follow(seconds)
            for _ in range(_RUNS):
                if code is None:
                    if execution.was_started():
                        job.say(f"The {step} command was cut off before its outcome was known. Running it again.")
                    code = await execution.run(line, environment_of(job, step), seconds)
        except Late:
            late = f"The {step} command passed its deadline of {seconds:g} seconds and was ended, perhaps half done."
            raise PlatformFailed(f"{late} {_ASK}") from None
        if code is None:
            raise PlatformFailed(f"The {step} command was killed each time that it ran, perhaps half done. {_ASK}")
        _check(step, code)
        return execution


async def _see_out_others(own: Path, job: Job, seconds: float) -> None:
    """Deletes what the app's earlier commands left. One is still running only if we failed while following it."""
    for name in set(files.names_in(own.parent)) - {own.name}:
        other = Execution(own.parent / name, lambda _: None, job.say)
        if other.was_started() and other.exit_code() is None:
            with suppress(Late):
                await other.follow(seconds)
        await in_thread(files.delete, other.folder)


def _check(step: str, code: int) -> None:
    if code:
        raise _failure(step, code)


def _failure(step: str, code: int) -> Failed:
    ended = f"The {step} command ended with " + (f"exit code {code}." if code > 0 else f"signal {-code}.")
    # From 126 up, a shell means a program that cannot run or was killed, and ssh a lost connection.
    if step == "build" and code != PLATFORMS_FAULT and 0 < code < 126:
        return BuildFailed(f"{ended} Read its output in the log, fix the source and publish again.")
    if step == "release" and code == APPS_FAULT:
        return Unhealthy(f"{ended} The app does not run: read the log, fix the source and publish again.")
    return PlatformFailed(f"{ended} The fault is the platform's, and the log may say more. {_ASK}")
