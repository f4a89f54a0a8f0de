"""Finds toolchains as the sandbox sees them, and fetches again those that a stored build has lost."""

import asyncio
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains import fetch
from shiponce.orchestrator.toolchains.catalog import TOOLS, Tool
from shiponce.orchestrator.toolchains.provider import ToolchainProvider
from shiponce.orchestrator.toolchains.store import fetch_environment, split_id
from shiponce.orchestrator.toolchains.versions import Version, format_version, parse_version

_PROBE_SECONDS = 60


class AppToolchains(ToolchainProvider):
    """The local back end's toolchains. It is sent to the build's worker, so it holds no locks or the like."""

    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox) -> None:
        super().__init__(sandbox.toolchains, settings.max_toolchains)
        self._sandbox = sandbox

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
