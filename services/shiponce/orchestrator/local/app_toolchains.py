"""Gives an app the toolchains that its plan names: the host's where they suit it, and otherwise fetched ones."""

import asyncio
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shiponce.orchestrator.detect import Toolchain
from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains import fetch
from shiponce.orchestrator.toolchains.catalog import TOOLS, Tool, wanted_range
from shiponce.orchestrator.toolchains.store import fetch_environment, split_id
from shiponce.orchestrator.toolchains.versions import Range, Version, format_version, parse_version

_PROBE_SECONDS = 60


@dataclass(frozen=True)
class Provided:
    """A toolchain that a build uses."""

    name: str
    version: str
    fetched_id: str = ""  # This is empty for the host's copy.


class AppToolchains:
    """Finds or fetches toolchains. It is sent to the build's worker, so it holds no locks or the like."""

    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox) -> None:
        self._limit, self._sandbox, self._store = settings.max_toolchains, sandbox, sandbox.toolchains

    async def provide(self, job: Job, toolchains: Sequence[Toolchain]) -> list[Provided]:
        """Returns a copy of each toolchain, and says in the log which it is."""
        provided: list[Provided] = []
        for toolchain in toolchains:
            provided.append(await self._provide(job, toolchain, fetched_ids(provided)))
        return provided

    async def _provide(self, job: Job, toolchain: Toolchain, earlier_ids: Sequence[str]) -> Provided:
        tool, text = TOOLS[toolchain.name], toolchain.version.strip()
        request = f"{toolchain.origin or 'The app'} asks for {tool.title} {text[:60]!r}"
        if not (wanted := wanted_range(tool, text)):
            job.say(f"{request}, which is not a version number or range, so it is not used.")
            return await self._provide(job, Toolchain(toolchain.name), earlier_ids)

        on_host, is_complete = await in_thread(self._probe_host, tool, earlier_ids)
        hosts = Provided(toolchain.name, format_version(on_host or ()))
        if on_host and is_complete and on_host in wanted and (text or on_host >= tool.oldest):
            job.say(f"Using this host's {tool.title} {hosts.version}")
            return hosts
        try:
            toolchain_id = await self._fetched(job, toolchain, wanted, request)
        except PlatformFailed:
            is_optional = not toolchain.origin or not self._limit
            if not on_host or not is_optional:
                raise
            unmet = f"{request}, but that" if toolchain.origin else "A more suitable version"
            job.say(f"Using this host's {tool.title} {hosts.version}. {unmet} could not be fetched.")
            return hosts
        version = split_id(toolchain_id)[1]
        unmet = "" if version in wanted else f". {request}, which conda-forge does not have."
        job.say(f"Using the fetched {tool.title} {format_version(version)}{unmet}")
        return Provided(toolchain.name, format_version(version), toolchain_id)

    async def _fetched(self, job: Job, toolchain: Toolchain, wanted: Range, request: str) -> str:
        """Returns the id of the copy for this range, which it fetches unless an earlier build has."""
        name, text = toolchain.name, toolchain.version.strip()
        if toolchain_id := await in_thread(self._store.chosen, name, wanted):
            return toolchain_id
        code = fetch.LIMIT_REACHED
        if self._limit:
            code = await job.run(self._store.fetch_command(name, text, self._limit), fetch_environment(), Path("/"))
        if code == fetch.NO_SUCH_VERSION and toolchain.origin:
            raise BuildFailed(
                f"{request}, which neither this host nor conda-forge has. The log lists some versions that are "
                f"available. Name one of those in {toolchain.origin}."
            )
        if code or not (toolchain_id := await in_thread(self._store.chosen, name, wanted)):
            raise self._not_fetched(f"{TOOLS[name].title} {text[:60]}".strip(), code)
        return toolchain_id

    async def restore(self, toolchain_ids: Sequence[str]) -> None:
        """Fetches again those of a build's toolchains that are gone, as after its data folder moved to another host."""
        for toolchain_id in toolchain_ids:
            if await in_thread(self._store.has, toolchain_id):
                continue
            name, version = split_id(toolchain_id)
            code = fetch.LIMIT_REACHED
            if self._limit:
                code = await _run(self._store.fetch_command(name, format_version(version), self._limit))
            if not await in_thread(self._store.has, toolchain_id):
                raise self._not_fetched(f"{TOOLS[name].title} {format_version(version)}", code)

    def _not_fetched(self, what: str, code: int) -> PlatformFailed:
        if code == fetch.LIMIT_REACHED:
            return PlatformFailed(
                f"This app needs {what}, and the platform may fetch no more than {self._limit} toolchains. Ask its "
                "operator to raise SHIPONCE_MAX_TOOLCHAINS."
            )
        return PlatformFailed(
            f"This app needs {what}, which could not be fetched from conda-forge. Try again. If it fails again, ask "
            "the platform's operator to let it reach conda-forge, or to install that version and publish again."
        )

    def _probe_host(self, tool: Tool, earlier_ids: Sequence[str]) -> tuple[Version | None, bool]:
        """Returns the version of the host's copy, if it runs, and whether it has all of its parts.

        It is run as a build would run it, since one such as rustup's does not work in the sandbox. It runs in an empty
        folder, because Yarn and others would run the app's code to answer.
        """
        if not self._sandbox.has(tool.programs[0]):
            return None, False
        with tempfile.TemporaryDirectory() as empty:
            # Corepack's stand-ins for pnpm and Yarn would download them again in every build.
            variables = {"COREPACK_ENABLE_NETWORK": "0"}
            launch = self._sandbox.launch(tool.probe, Path(empty), Path(empty), variables, earlier_ids)
            with launch.opened() as (arguments, pass_fds), suppress(subprocess.TimeoutExpired):
                answer = subprocess.run(
                    arguments,
                    env=launch.environment,
                    cwd=empty,
                    pass_fds=pass_fds,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_PROBE_SECONDS,
                )
                return parse_version(answer.stdout.decode(errors="replace")), answer.returncode == 0
        return None, False


def fetched_ids(provided: Sequence[Provided]) -> list[str]:
    return [each.fetched_id for each in provided if each.fetched_id]


async def _run(command: list[str]) -> int:
    """Runs a fetch that belongs to no job. Its output goes to the orchestrator's own log."""
    process = subprocess.Popen(command, env=fetch_environment(), cwd="/", stdin=subprocess.DEVNULL, stdout=2)
    try:
        while process.poll() is None:
            await asyncio.sleep(0.1)
        return process.returncode
    finally:
        process.kill()
        process.wait()
