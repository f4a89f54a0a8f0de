"""The blocking client. It runs the `async` code that `AsyncClient` runs, on the caller's thread, with no event loop."""

import functools
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from shiponce.client.connection import Tls
from shiponce.client.methods import SharedMethods
from shiponce.client.target import find_target
from shiponce.client.transport import BlockingTransport
from shiponce.client.watching import AppWatch, Deadline, DeploymentWatch
from shiponce.v1.deployment_pb2 import Deployment, DeploymentEvent
from shiponce.v1.publish_pb2 import App, AppEvent

P = ParamSpec("P")
T = TypeVar("T")


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end, and returns its result.

    `send` runs a coroutine until it suspends or returns. `BlockingTransport` never suspends, so one `send` is enough.
    Python delivers the coroutine's return value in a StopIteration.
    """
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("The SDK awaited something other than its transport. This is a bug in shiponce: report it.")


def _blocking(
    method: Callable[Concatenate[SharedMethods, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    """Makes a method of `Client` from a shared method, with the same arguments and docstring."""

    @functools.wraps(method)
    def blocking_method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(self._methods, *args, **kwargs))

    return blocking_method


class Client:
    """Calls the Publish service, and blocks until it answers. Threads may share one client.

    With no arguments it uses SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN, or else the running `shiponce dev`. During an
    outage, a call is retried for `retry_seconds` and a watch for `reconnect_seconds`. If you pass a `channel`, the
    client does not close it.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        channel: grpc.Channel | None = None,
        retry_seconds: float | None = None,
        reconnect_seconds: float | None = None,
    ) -> None:
        target = find_target(address, token, retry_seconds, reconnect_seconds, has_channel=channel is not None)
        self._transport = BlockingTransport(target, tls, channel)
        self._methods = SharedMethods(self._transport)

    upload = _blocking(SharedMethods.upload)
    upload_with_tree_digest = _blocking(SharedMethods.upload_with_tree_digest)
    publish = _blocking(SharedMethods.publish)
    rollback = _blocking(SharedMethods.rollback)
    rename = _blocking(SharedMethods.rename)
    delete = _blocking(SharedMethods.delete)
    preview = _blocking(SharedMethods.preview)
    list_previews = _blocking(SharedMethods.list_previews)
    promote = _blocking(SharedMethods.promote)
    remove_preview = _blocking(SharedMethods.remove_preview)
    add_domain = _blocking(SharedMethods.add_domain)
    list_domains = _blocking(SharedMethods.list_domains)
    remove_domain = _blocking(SharedMethods.remove_domain)
    get_data = _blocking(SharedMethods.get_data)
    export_data = _blocking(SharedMethods.export_data)
    import_data = _blocking(SharedMethods.import_data)
    follow = _blocking(SharedMethods.follow)
    cancel = _blocking(SharedMethods.cancel)
    register = _blocking(SharedMethods.register)
    update_variables = _blocking(SharedMethods.update_variables)
    create_token = _blocking(SharedMethods.create_token)
    get_app = _blocking(SharedMethods.get_app)
    get_health = _blocking(SharedMethods.get_health)
    get_deployment = _blocking(SharedMethods.get_deployment)
    get_output = _blocking(SharedMethods.get_output)
    get_collected_output = _blocking(SharedMethods.get_collected_output)
    list_apps = _blocking(SharedMethods.list_apps)
    list_deployments = _blocking(SharedMethods.list_deployments)
    list_variables = _blocking(SharedMethods.list_variables)
    suspend = _blocking(SharedMethods.suspend)
    resume = _blocking(SharedMethods.resume)
    create_key = _blocking(SharedMethods.create_key)
    list_keys = _blocking(SharedMethods.list_keys)
    revoke_key = _blocking(SharedMethods.revoke_key)
    get_caller = _blocking(SharedMethods.get_caller)
    list_audit_entries = _blocking(SharedMethods.list_audit_entries)
    update_app = _blocking(SharedMethods.update_app)
    set_limits = _blocking(SharedMethods.set_limits)
    get_limits = _blocking(SharedMethods.get_limits)
    list_usage = _blocking(SharedMethods.list_usage)
    freeze = _blocking(SharedMethods.freeze)
    unfreeze = _blocking(SharedMethods.unfreeze)
    search_apps = _blocking(SharedMethods.search_apps)
    search_apps_page = _blocking(SharedMethods.search_apps_page)
    search_deployments = _blocking(SharedMethods.search_deployments)
    rekey = _blocking(SharedMethods.rekey)
    reconcile = _blocking(SharedMethods.reconcile)

    def watch(
        self, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> Generator[DeploymentEvent, None, None]:
        """Yields a deployment's events in order, each once, up to its terminal event. It reconnects by itself.

        After `timeout` seconds it raises TimeoutError, and the deployment keeps running.
        """
        with closing(DeploymentWatch(self._transport, deployment_id, after_sequence, Deadline(timeout))) as watch:
            while (events := _run(watch.next_batch())) is not None:
                yield from events

    def watch_batches(
        self, deployment_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> Generator[list[DeploymentEvent], None, None]:
        """Like `watch`, but yields the events in lists, as they arrive. An empty list is a keep-alive."""
        with closing(DeploymentWatch(self._transport, deployment_id, after_sequence, Deadline(timeout))) as watch:
            while (events := _run(watch.next_batch())) is not None:
                yield events

    def watch_app(
        self, project_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> Generator[AppEvent, None, None]:
        """Yields every state change of an app's deployments, for ever. Pass `App.last_sequence` to skip past ones."""
        with closing(AppWatch(self._transport, project_id, after_sequence, Deadline(timeout))) as watch:
            while (events := _run(watch.next_batch())) is not None:
                yield from events

    def apps(self) -> Generator[App, None, None]:
        """Yields every app, ordered by project id. It fetches pages as they are needed."""
        page_token = ""
        while True:
            page = self.list_apps(page_token=page_token)
            yield from page.apps
            if not (page_token := page.next_page_token):
                return

    def deployments(self, project_id: str) -> Generator[Deployment, None, None]:
        """Yields an app's deployments, newest first. It fetches pages as they are needed."""
        page_token = ""
        while True:
            page = self.list_deployments(project_id, page_token=page_token)
            yield from page.deployments
            if not (page_token := page.next_page_token):
                return

    def close(self) -> None:
        """Closes the channel, unless the caller passed it in. Later calls raise ConfigurationError."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
