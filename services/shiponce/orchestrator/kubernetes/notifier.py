"""Wakes the calls that are waiting for a change to an app's objects.

Those calls also poll, and always read the objects themselves, so a missed notification only delays them.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress

from shiponce.orchestrator.kubernetes.api import Change, Kind, Namespace
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL

_POLL_SECONDS = 2


class ChangeNotifier:
    """Turns the cluster's watch events into one asyncio.Event per app that has a waiting call."""

    def __init__(self) -> None:
        self._events: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()

    def next_change(self, app: str) -> asyncio.Event:
        """Returns an event that the app's next change sets. Get it before reading, so that no change is missed."""
        return self._events.setdefault(app, asyncio.Event())

    async def watch(self, namespace: Namespace, kind: Kind, observer: Callable[[Change], None] | None = None) -> None:
        """Runs until it is cancelled. `observer` is called with each change before any waiting call is woken."""
        async for change in namespace.watch(kind, APP_LABEL):
            if observer:
                observer(change)
            if event := self._events.pop(change.metadata.get("labels", {}).get(APP_LABEL, ""), None):
                event.set()


async def wait(change: asyncio.Event, seconds: float = _POLL_SECONDS) -> None:
    """Waits for the event, or until it is time to poll."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await change.wait()
