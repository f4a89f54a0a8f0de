"""Wakes those who wait on an app. Only a hint: they read the truth themselves, and look again unasked."""

import asyncio
import weakref
from contextlib import suppress

from shiponce.orchestrator.kubernetes.api import Kind, Namespace
from shiponce.orchestrator.kubernetes.manifests import APP

_LOOK_AGAIN_SECONDS = 2


class Changes:
    def __init__(self) -> None:
        self._next: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()

    def next(self, app: str) -> asyncio.Event:
        """Take it before you read, and `wait` for it after."""
        return self._next.setdefault(app, asyncio.Event())

    async def watch(self, namespace: Namespace, kind: Kind) -> None:
        async for app in namespace.watch(kind, APP):
            if event := self._next.pop(app, None):
                event.set()


async def wait(change: asyncio.Event, seconds: float = _LOOK_AGAIN_SECONDS) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await change.wait()
