"""The calls that this back end makes to the Kubernetes API server. Objects are plain dictionaries."""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import grpc
import httpx2
import structlog
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.core.resource import api_info
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.problems import SetupError
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()

Object = dict[str, Any]
Kind = Any  # One of lightkube's resource classes.
_TIMEOUT = httpx2.Timeout(30)
_MAX_THROTTLED_ATTEMPTS = 10
_WATCH_SECONDS = 300
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_METADATA_LIST = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_PAGE_SIZE = 100


class ClusterUnavailable(Refusal):
    """A call to the API server failed. Our caller gets UNAVAILABLE and calls again, perhaps on another replica.

    That holds even if the API server said 400, 401 or 403. The matching gRPC codes would promise our caller that its
    call changed nothing, but earlier writes of that call may have been applied.
    """

    def __init__(self, cause: object) -> None:
        super().__init__(grpc.StatusCode.UNAVAILABLE, f"A call to Kubernetes failed: {cause}. Try again.")
        self.cause = cause


class ObjectConflict(ClusterUnavailable):
    """The object exists already, has changed since it was read, or does not exist. It covers both 409 and 404."""


class RequestRejected(ClusterUnavailable):
    """The API server refused the request because of RBAC, a quota, an admission policy or validation."""


class Expired(ClusterUnavailable):
    """The API server answered 410 Gone: it no longer has the changes since the resourceVersion that was asked for."""


class Change(NamedTuple):
    """What a watch reports about one object."""

    metadata: Object
    is_deleted: bool


class Namespace:
    """Reads and writes the objects in one namespace. Every failure is raised as a ClusterUnavailable."""

    def __init__(self, name: str, client: AsyncClient, http: httpx2.AsyncClient) -> None:
        """`http` is used for what lightkube lacks: deletes with preconditions, and logs and watches as raw bytes."""
        self.name, self._http = name, http
        self._client: Any = client

    async def get(self, kind: Kind, name: str) -> Object | None:
        with suppress(ObjectConflict), _translate_errors():
            return dict((await self._client.get(kind, name, namespace=self.name)).to_dict())
        return None

    async def list(self, kind: Kind, labels: dict[str, str], name: str = "") -> list[Object]:
        """Lists the few objects that have these labels. To go through every app's objects, use `scan`.

        Pass `name` if it is known: without it, the API server looks at every object of this kind in the namespace.
        """
        # No `limit` is sent, because some versions of the API server serve a paged list from etcd, not their cache.
        with _translate_errors():
            fields = {"metadata.name": name} if name else None
            found = self._client.list(kind, namespace=self.name, labels=labels, fields=fields)
            return [each.to_dict() async for each in found]

    async def scan(self, kind: Kind, label: str) -> AsyncIterator[Object]:
        """Yields the metadata of every object that matches a label selector, and holds only one page at a time."""
        query: dict[str, str | int] = {"labelSelector": label, "limit": _PAGE_SIZE}
        while True:
            with _translate_errors():
                response = await self._http.get(self._path(kind), params=query, headers=_METADATA_LIST)
                page = response.raise_for_status().json()
            for each in page["items"] or []:
                yield each["metadata"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def create(self, kind: Kind, body: Object) -> None:
        """Raises ObjectConflict only if the object exists, and not for a missing namespace or a contended quota."""
        with _translate_errors(creating=True):
            await self._client.create(kind.from_dict(body), namespace=self.name)

    async def create_if_absent(self, kind: Kind, body: Object) -> None:
        """Creates an object that another call may have made. A full quota refuses even one that exists already."""
        try:
            with suppress(ObjectConflict):
                await self.create(kind, body)
        except RequestRejected:
            with suppress(RequestRejected):  # The orchestrator may not read the builds' Secrets.
                if await self.get(kind, body["metadata"]["name"]):
                    return
            raise

    async def replace(self, kind: Kind, body: Object) -> None:
        with _translate_errors():
            await self._client.replace(kind.from_dict(body), namespace=self.name)

    async def patch(self, kind: Kind, name: str, body: Object) -> None:
        """Applies a JSON merge patch, in which None removes a field."""
        with _translate_errors():
            await self._client.patch(kind, name, body, namespace=self.name, patch_type=PatchType.MERGE)

    async def delete(self, kind: Kind, found: Object, if_same: str = "uid", **options: object) -> None:
        """Deletes an object, unless it is gone or its metadata field `if_same` has changed since it was read."""
        metadata = found["metadata"]
        url = f"{self._path(kind)}/{metadata['name']}"
        body = {"preconditions": {if_same: metadata[if_same]}, **options}
        with suppress(ObjectConflict), _translate_errors():
            (await self._http.request("DELETE", url, json=body)).raise_for_status()

    def log(self, pod: str, **parameters: str | int) -> AsyncGenerator[bytes, None]:
        return self._stream(f"{self._path(Pod)}/{pod}/log", params=parameters)

    async def watch(self, kind: Kind, label: str) -> AsyncIterator[Change]:
        """Yields a change for every existing object that has this label, and then each time that one changes.

        It reconnects when the API server ends the stream, and starts from the existing objects again if its position
        has expired. Any other error is raised.
        """
        query = {"watch": True, "labelSelector": label, "allowWatchBookmarks": True, "timeoutSeconds": _WATCH_SECONDS}
        position: dict[str, str] = {}
        while True:
            try:
                async with aclosing(self._watch_events(kind, query | position)) as events:
                    async for event in events:
                        metadata = event["object"]["metadata"]
                        position = {"resourceVersion": metadata["resourceVersion"]}
                        if event["type"] != "BOOKMARK":
                            yield Change(metadata, is_deleted=event["type"] == "DELETED")
            except Expired as error:
                log.info("a watch of the cluster has expired, and starts again", cause=str(error.cause))
                position = {}
            await asyncio.sleep(1)

    async def _watch_events(self, kind: Kind, query: Object) -> AsyncGenerator[Object, None]:
        """Yields the events of one watch request, and raises the error that an ERROR event reports."""
        chunks = self._stream(self._path(kind), params=query, headers=_METADATA_ONLY, timeout=_WATCH_SECONDS + 30)
        incomplete_line = b""
        async with aclosing(chunks):
            async for data in chunks:
                # Lines are split as bytes. Splitting text would also break at a U+0085 in an app's output.
                *lines, incomplete_line = (incomplete_line + data).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise (Expired if status.get("code") == 410 else ClusterUnavailable)(status.get("message"))
                    yield event

    async def _stream(self, url: str, **options: Any) -> AsyncGenerator[bytes, None]:
        with _translate_errors():
            async with self._http.stream("GET", url, **options) as response:
                if response.is_error:
                    await response.aread()
                async for data in response.raise_for_status().aiter_bytes():
                    yield data

    def _path(self, kind: Kind) -> str:
        info = api_info(kind)
        root = "apis" if info.resource.group else "api"
        return f"{root}/{info.resource.api_version}/namespaces/{self.name}/{info.plural}"


@contextmanager
def _translate_errors(creating: bool = False) -> Iterator[None]:
    """Translates HTTP errors to ClusterUnavailable and its subclasses."""
    try:
        yield
    except httpx2.HTTPStatusError as error:
        status = ApiError(request=error.request, response=error.response).status
        code, message = error.response.status_code, str(status.message)[:500].rstrip(".")
        if status.reason == "AlreadyExists" or (code in (404, 409) and not creating):
            raise ObjectConflict(message) from error
        if code == 410:
            raise Expired(message) from error
        raise (RequestRejected if code in (400, 403, 404, 422) else ClusterUnavailable)(message) from error
    except (httpx2.HTTPError, OSError) as error:
        raise ClusterUnavailable(repr(error)) from error


class _RetryWhenThrottled(httpx2.AsyncHTTPTransport):
    """Repeats a request that got status 429, after the pause that the API server asks for.

    That is safe for any request, because the API server has not acted on one that it throttled.
    """

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        for _ in range(_MAX_THROTTLED_ATTEMPTS - 1):
            response = await super().handle_async_request(request)
            if response.status_code != 429:
                return response
            await response.aclose()
            seconds = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(seconds), 30) if seconds.isdecimal() else 1)
        return await super().handle_async_request(request)


@asynccontextmanager
async def connect(settings: KubernetesSettings) -> AsyncIterator[tuple[Namespace, Namespace]]:
    """Connects to the cluster, and yields the apps' namespace and the builds' namespace."""
    try:
        file = settings.kubernetes_config
        config = (KubeConfig.from_file(file) if file else KubeConfig.from_service_account()).get()
        if not (config and config.user):
            raise ConfigError("it has no current context with a user")
        trust: ssl.SSLContext = verify_cluster(config.cluster, config.user, config.abs_file)
    except Exception as error:  # lightkube raises many kinds of error for a file that is not a kubeconfig.
        advice = "Run in a pod with a service account, or set SHIPONCE_KUBERNETES_CONFIG to a kubeconfig file."
        raise SetupError(f"Cannot find the cluster ({type(error).__name__}). {advice}") from error
    # The pool is unlimited because each running build holds a connection for its log. Those could otherwise use up the
    # pool, and block the calls that stop the builds.
    transport = _RetryWhenThrottled(
        verify=trust, limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    )
    client = AsyncClient(config, timeout=_TIMEOUT, transport=transport)
    server, auth = config.cluster.server, user_auth(config.user)
    async with httpx2.AsyncClient(base_url=server, auth=auth, timeout=_TIMEOUT, transport=transport) as http:
        yield (
            Namespace(settings.kubernetes_apps_namespace, client, http),
            Namespace(settings.kubernetes_builds_namespace, client, http),
        )
