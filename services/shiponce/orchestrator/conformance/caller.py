"""Calls an orchestrator over gRPC, as the Publish service would."""

import hashlib
import io
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.sources.store import SourceStore
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.data_pb2 import ExportDataRequest, GetDataRequest, GetDataResponse
from shiponce.v1.deployment_pb2 import Source
from shiponce.v1.orchestrator_pb2_grpc import (
    AppAdminServiceStub,
    AppDataServiceStub,
    DomainServiceStub,
    OrchestratorServiceStub,
    PreviewServiceStub,
)

# The request of each call that carries a claim, unless it is a RemoveRequest.
_REQUESTS: dict[str, Any] = {
    "Build": pb.BuildRequest,
    "BuildPreview": pb.BuildRequest,
    "Release": pb.ReleaseRequest,
    "ServePreview": pb.ReleaseRequest,
    "Stop": pb.StopRequest,
}


@dataclass
class Result:
    """A streaming call, with the lines, the cursor and the last response that have been read from it so far."""

    call: Any
    lines: list[str] = field(default_factory=list)
    cursor: bytes = b""
    last: Any = None

    async def until(self, text: str | None = None) -> "Result":
        """Reads until a line contains `text`. Without `text`, it reads to the end of the stream."""
        while not (text and any(text in line for line in self.lines)):
            response = await self.call.read()
            if response is grpc.aio.EOF:
                assert text is None, f"The stream ended without {text!r}: {self.lines} {self.last}"
                assert self.last.WhichOneof("outcome"), "The stream ended without an outcome."
                break
            self.lines += [line.text for line in response.lines]
            self.cursor, self.last = response.cursor, response
        return self


class Caller:
    """A client for tests. By default the project id is "app", which is also the slug.

    The deployment id defaults to the project id and the fence, as in "app-1". Pass `app`, `slug` or `deployment` to
    change these. Other keyword arguments become fields of the request.
    """

    def __init__(self, settings: OrchestratorSettings) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 200)]
        self.channel = grpc.aio.insecure_channel(settings.orchestrator_address, options)
        self._stubs = [
            OrchestratorServiceStub(self.channel),
            AppAdminServiceStub(self.channel),
            PreviewServiceStub(self.channel),
            DomainServiceStub(self.channel),
            AppDataServiceStub(self.channel),
        ]
        self._store = SourceStore(settings.source_store_url)
        self._metadata = [("authorization", f"Bearer {settings.orchestrator_token}")]

    async def upload(self, files: Mapping[str, str | bytes]) -> Source:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, content in files.items():
                data = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return await self.upload_archive(archive.getvalue())

    async def upload_archive(self, archive: bytes) -> Source:
        digest = f"sha256:{hashlib.sha256(archive).hexdigest()}"
        await self._store.put(digest, io.BytesIO(archive))
        return Source(archive_digest=digest)

    def call(self, method: str, request: object) -> Any:
        stub = next(stub for stub in self._stubs if hasattr(stub, method))
        return getattr(stub, method)(request, metadata=self._metadata, wait_for_ready=True, timeout=240)

    def _claimed(self, method: str, fence: int, app: str = "app", deployment: str = "", **fields: Any) -> Any:
        if method != "Stop":
            fields.setdefault("slug", app)
        claim = pb.Claim(project_id=app, fence=fence)
        request = _REQUESTS.get(method, pb.RemoveRequest)
        return self.call(method, request(claim=claim, deployment_id=deployment or f"{app}-{fence}", **fields))

    def build(self, fence: int, source: Source, **fields: Any) -> Result:
        return Result(self._claimed("Build", fence, source=source, **fields))

    def release(self, fence: int, artifact: str, **fields: Any) -> Result:
        return Result(self._claimed("Release", fence, artifact=artifact, **fields))

    def remove(self, fence: int, **fields: Any) -> Result:
        return Result(self._claimed("Remove", fence, **fields))

    def suspend(self, fence: int, **fields: Any) -> Result:
        return Result(self._claimed("Suspend", fence, **fields))

    def purge(self, fence: int, **fields: Any) -> Result:
        return Result(self._claimed("Purge", fence, **fields))

    def build_preview(self, fence: int, source: Source, name: str, **fields: Any) -> Result:
        return Result(self._claimed("BuildPreview", fence, source=source, slug=name, **fields))

    def serve_preview(self, fence: int, artifact: str, name: str, **fields: Any) -> Result:
        return Result(self._claimed("ServePreview", fence, artifact=artifact, slug=name, **fields))

    def remove_previews(self, fence: int, **fields: Any) -> Result:
        return Result(self._claimed("RemovePreviews", fence, **fields))

    def set_domains(self, fence: int, hosts: Sequence[str], **fields: Any) -> Result:
        return Result(self._claimed("SetDomains", fence, domains=hosts, **fields))

    def import_data(self, fence: int, source: Source, **fields: Any) -> Result:
        return Result(self._claimed("ImportData", fence, source=source, **fields))

    async def hosts(self, app: str = "app") -> list[str]:
        """Returns the app's custom domains, sorted."""
        response = await self.call("DescribeDomains", pb.DescribeDomainsRequest(project_id=app))
        return sorted(domain.host for domain in response.domains)

    async def data(self, app: str = "app") -> GetDataResponse:
        response: GetDataResponse = await self.call("GetData", GetDataRequest(project_id=app))
        return response

    async def export_data(self, app: str = "app", deleted: bool = False) -> bytes:
        responses = self.call("ExportData", ExportDataRequest(project_id=app, deleted=deleted))
        return b"".join([response.chunk async for response in responses])

    async def capabilities(self) -> pb.GetCapabilitiesResponse:
        response: pb.GetCapabilitiesResponse = await self.call("GetCapabilities", pb.GetCapabilitiesRequest())
        return response

    async def served_apps(self, after: str = "") -> list[pb.ServedApp]:
        """Reads every page of the listing."""
        apps: list[pb.ServedApp] = []
        while page := (await self.call("ListServedApps", pb.ListServedAppsRequest(after_project_id=after))).apps:
            apps += page
            after = page[-1].project_id
        return apps

    async def stop(self, fence: int, **fields: Any) -> None:
        await self._claimed("Stop", fence, **fields)

    async def built(self, fence: int, source: Source, **fields: Any) -> str:
        """Builds, which must succeed, and returns the artifact."""
        build = await self.build(fence, source, **fields).until()
        assert build.last.artifact, (build.lines, build.last)
        return str(build.last.artifact)

    async def publish(self, fence: int, source: Source, **fields: Any) -> str:
        """Builds and releases, which must succeed, and returns the artifact."""
        artifact = await self.built(fence, source, **fields)
        release = await self.release(fence, artifact, source=source, **fields).until()
        assert release.last.url, (release.lines, release.last)
        return artifact

    async def built_preview(self, fence: int, source: Source, name: str, **fields: Any) -> str:
        """Builds a preview, which must succeed, and returns the artifact."""
        build = await self.build_preview(fence, source, name, **fields).until()
        assert build.last.artifact, (build.lines, build.last)
        return str(build.last.artifact)

    async def preview(self, fence: int, source: Source, name: str, **fields: Any) -> str:
        """Builds and serves a preview, which must succeed, and returns the artifact."""
        build_fields = {key: value for key, value in fields.items() if key not in ("kept_previews", "previous_slug")}
        artifact = await self.built_preview(fence, source, name, **build_fields)
        served = await self.serve_preview(fence, artifact, name, source=source, **fields).until()
        assert served.last.url, (served.lines, served.last)
        return artifact
