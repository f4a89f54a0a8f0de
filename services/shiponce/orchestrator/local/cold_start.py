"""Starts the live servers a few at a time after a reboot, or after supervisord was lost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import structlog

from shiponce.orchestrator.failures import Failed
from shiponce.orchestrator.local import health
from shiponce.orchestrator.local.instances import Instance, InstanceFiles
from shiponce.orchestrator.local.start_turns import StartTurns
from shiponce.orchestrator.settings import OrchestratorSettings

log = structlog.get_logger()


class ColdStart:
    """The queue of the apps that are to be started again. They share their turns with new releases."""

    def __init__(self, settings: OrchestratorSettings, turns: StartTurns, files: InstanceFiles) -> None:
        self._settings, self._turns, self._files = settings, turns, files
        # Only the first app in this queue asks for a turn, so that a new release does not wait behind all of them.
        self._queue = asyncio.Lock()
        self.waiting: set[str] = set()  # Each `Instance.restart_key` that has not had its turn.
        self.starting: set[str] = set()  # Each one whose server has been started, and has not answered.

    async def start_in_turn(self, key: str, start: Callable[[], Awaitable[Instance | None]]) -> None:
        """Calls `start` in the app's turn, and holds that until the instance that it returns is up or has failed."""
        instance: Instance | None = None

        def folder() -> Path | None:
            return self._files.folder(instance) if instance else None

        async with AsyncExitStack() as held:
            self.waiting.add(key)
            held.callback(self.waiting.discard, key)
            async with self._queue:
                await held.enter_async_context(self._turns.take(folder))
            instance = await start()
            self.waiting.discard(key)
            if instance:
                self.starting.add(key)
                held.callback(self.starting.discard, key)
                await self.wait_until_up(instance)

    async def wait_until_up(self, instance: Instance) -> None:
        """Also returns if the server exits or passes its deadline. Its keeper and its probes then keep trying."""
        folder = self._files.folder(instance)
        checking = asyncio.create_task(health.wait_until_healthy(instance, folder, self._settings))
        try:
            while folder.exists():  # The instance is deleted if its app is replaced or removed meanwhile.
                if (await asyncio.wait([checking], timeout=1))[0]:
                    return checking.result()
        except Failed as failure:
            log.warning("an app has not come up", project_id=instance.project_id, reason=str(failure))
        finally:
            checking.cancel()
            await asyncio.gather(checking, return_exceptions=True)
