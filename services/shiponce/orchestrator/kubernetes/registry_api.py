"""The calls that the orchestrator makes to an image registry, as the OCI distribution specification defines them."""

import hashlib
import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx2

from shiponce.orchestrator.kubernetes import registry_logins

_MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_TAGS_PER_PAGE = 1000  # Amazon ECR allows no more.


@dataclass(frozen=True)
class Manifest:
    """The parts of an image's manifest that decide whether the image may be deleted."""

    digest: str
    annotations: dict[str, str]


class Repository:
    """One repository in a registry. A refusal or a lost connection is raised as an httpx2.HTTPError."""

    def __init__(self, http: httpx2.AsyncClient, name: str, docker_configuration: bytes, allows_http: bool) -> None:
        host, self._path = registry_logins.split_repository(name)
        self._http, self._allows_http = http, allows_http
        self._origin = httpx2.URL(f"https://{host}")
        login = registry_logins.login_for(docker_configuration, name).get("auth")
        self._login = {"Authorization": f"Basic {login}"} if login else {}
        self._authorization: dict[str, str] = {}  # The header that the registry last asked for.

    async def tags(self) -> AsyncIterator[str]:
        """Yields every tag. A repository that does not exist has none."""
        page = f"/v2/{self._path}/tags/list?n={_TAGS_PER_PAGE}"
        while (response := await self._request("GET", page)).status_code != 404:
            for tag in response.raise_for_status().json().get("tags") or []:
                yield tag
            if "next" not in response.links:
                return
            # Only the link's path is used, so that the login goes to no other host.
            page = response.url.join(response.links["next"]["url"]).raw_path.decode()

    async def manifest(self, tag: str) -> Manifest | None:
        response = await self._request("GET", f"/v2/{self._path}/manifests/{tag}")
        if response.status_code == 404:
            return None
        # The digest is computed here, because not every registry sends it in a header.
        data = response.raise_for_status().content
        return Manifest(f"sha256:{hashlib.sha256(data).hexdigest()}", json.loads(data).get("annotations") or {})

    async def delete(self, tag: str, digest: str) -> None:
        """Deletes the manifest to which `tag` points, and so every other tag of that manifest too."""
        path = f"/v2/{self._path}/manifests"
        response = await self._request("DELETE", f"{path}/{digest}")
        # Google's registries delete a manifest only once it has no tag. Most others cannot delete a tag at all.
        if response.status_code == 400 and (await self._request("DELETE", f"{path}/{tag}")).is_success:
            response = await self._request("DELETE", f"{path}/{digest}")
        if response.status_code != 404:  # Another replica may have been quicker.
            response.raise_for_status()

    async def _request(self, method: str, path: str) -> httpx2.Response:
        response = await self._send(method, path)
        if response.status_code == 401:
            self._authorization = await self._answer(response.headers.get("WWW-Authenticate", ""))
            response = await self._send(method, path)
        return response

    async def _send(self, method: str, path: str) -> httpx2.Response:
        headers = {"Accept": ", ".join(_MANIFEST_TYPES), **self._authorization}
        try:
            # httpx2 drops the Authorization header if a redirect leads to another host.
            return await self._http.request(method, self._origin.join(path), headers=headers, follow_redirects=True)
        except httpx2.ConnectError:
            if not self._allows_http or self._origin.scheme == "http":
                raise
        self._origin = self._origin.copy_with(scheme="http")
        return await self._send(method, path)

    async def _answer(self, challenge: str) -> dict[str, str]:
        """Returns the header that a 401 asks for: the login itself, or a token that the login is exchanged for."""
        if not challenge.lower().startswith("bearer "):
            return self._login
        parameters = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        url = httpx2.URL(parameters.get("realm", ""))
        if url.scheme != "https" and not self._allows_http:
            raise httpx2.UnsupportedProtocol(
                f"The registry asks for the login to be sent to {url}, which is not HTTPS."
            )
        query = {name: parameters[name] for name in ("service", "scope") if name in parameters}
        answer = (await self._http.get(url.copy_merge_params(query), headers=self._login)).raise_for_status().json()
        return {"Authorization": f"Bearer {answer.get('token') or answer['access_token']}"}
