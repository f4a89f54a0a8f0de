"""The asyncio client. Its iterators are here, and its other methods are in `methods.py`."""

from collections.abc import AsyncGenerator
from contextlib import closing
from typing import Self

import grpc

from shiponce.client.connection import Tls
from shiponce.client.methods import SharedMethods
from shiponce.client.target import find_target
from shiponce.client.transport import AsyncioTransport
from shiponce.client.watching import AppWatch, Deadline, DeploymentWatch
from shiponce.v1.deployment_pb2 import Deployment, DeploymentEvent
from shiponce.v1.publish_pb2 import App, AppEvent


class AsyncClient(SharedMethods):
    """`Client` for asyncio, with the same arguments and methods. It belongs to the event loop that first uses it."""

    _transport: AsyncioTransport

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        channel: grpc.aio.Channel | None = None,
        retry_seconds: float | None = None,
        reconnect_seconds: float | None = None,
    ) -> None:
        target = find_target(address, token, retry_seconds, reconnect_seconds, has_channel=channel is not None)
        super().__init__(AsyncioTransport(target, tls, channel))

    async def watch(
        self, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> AsyncGenerator[DeploymentEvent, None]:
        """Yields a deployment's events in order, each once, up to its terminal event. It reconnects by itself.

        After `timeout` seconds it raises TimeoutError, and the deployment keeps running.
        """
        with closing(DeploymentWatch(self._transport, deployment_id, after_sequence, Deadline(timeout))) as watch:
            while (events := await watch.next_batch()) is not None:
                for event in events:
                    yield event

    async def watch_batches(
        self, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> AsyncGenerator[list[DeploymentEvent], None]:
        """Like `watch`, but yields the events in lists, as they arrive. An empty list is a keep-alive."""
        with closing(DeploymentWatch(self._transport, deployment_id, after_sequence, Deadline(timeout))) as watch:
            while (events := await watch.next_batch()) is not None:
                yield events

    async def watch_app(
        self, project_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> AsyncGenerator[AppEvent, None]:
        """Yields every state change of an app's deployments, for ever. Pass `App.last_sequence` to skip past ones."""
        with closing(AppWatch(self._transport, project_id, after_sequence, Deadline(timeout))) as watch:
            while (events := await watch.next_batch()) is not None:
                for event in events:
                    yield event

    async def apps(self) -> AsyncGenerator[App, None]:
        """Yields every app, ordered by project id. It fetches pages as they are needed."""
        page_token = ""
        while True:
            page = await self.list_apps(page_token=page_token)
            for app in page.apps:
                yield app
            if not (page_token := page.next_page_token):
                return

    async def deployments(self, project_id: str) -> AsyncGenerator[Deployment, None]:
        """Yields an app's deployments, newest first. It fetches pages as they are needed."""
        page_token = ""
        while True:
            page = await self.list_deployments(project_id, page_token=page_token)
            for deployment in page.deployments:
                yield deployment
            if not (page_token := page.next_page_token):
                return

    async def close(self) -> None:
        """Closes the channel, unless the caller passed it in. Later calls raise ConfigurationError."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
