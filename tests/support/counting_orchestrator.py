"""A real gRPC orchestrator that builds nothing. It keeps the contract, counts deploys, and does as a test says."""

import asyncio
from dataclasses import dataclass, field

import grpc

from shiponce.rpc.errors import Refusal, not_found
from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server
from shiponce.settings import Settings
from shiponce.v1 import orchestrator_pb2 as wire
from shiponce.v1.data_pb2 import DataFolder, ExportDataResponse, GetDataResponse
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM, Failure, LogLine
from shiponce.v1.domains_pb2 import Certificate, Domain
from shiponce.v1.errors_pb2 import StaleFence
from shiponce.v1.orchestrator_pb2_grpc import (
    add_AppAdminServiceServicer_to_server,
    add_AppDataServiceServicer_to_server,
    add_DomainServiceServicer_to_server,
    add_OrchestratorServiceServicer_to_server,
    add_PreviewServiceServicer_to_server,
)

TOKEN = "orchestrator-token"


@dataclass
class Work:
    """One build, release or removal. It goes on until `finish` or `fail`."""

    request: object
    success: dict
    lines: list = field(default_factory=list)
    outcome: dict | None = None
    calls: int = 0  # ever attached
    attached: int = 0  # attached now
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def say(self, *lines):
        self.lines += lines
        self.changed.set()
        self.changed = asyncio.Event()

    def finish(self, **outcome):
        self.outcome = self.outcome or outcome or self.success
        self.say()

    def fail(self, message="it does not compile", kind=FAILURE_KIND_BUILD):
        self.finish(failure=Failure(kind=kind, message=message))


class CountingOrchestrator:
    def __init__(self, address):
        self.address = address
        # By deployment id.
        self.builds, self.releases, self.removals, self.suspensions = {}, {}, {}, {}
        # Also by deployment id: the serving of previews, and the changes of previews, domains and data.
        self.previews, self.changes = {}, {}
        self.domains, self.data = {}, {}  # By project id: its hosts, and the bytes of its export.
        self.stopped = []
        self.fences = {}
        # Unless held, work prints one line and succeeds.
        self.hold_builds = self.hold_releases = False
        self.retained = None  # how many artifacts of an app to keep; None for all
        self.output = []
        self.has_admin_service = True
        self.slots_are_full = False  # While it is set, every line of a build says that the build is waiting.
        self.served = {}  # By project id: the fields of a ServedApp, without its id and its fence.
        self._released = {}
        self._server = None

    async def start(self):
        authorize = service_tokens_only([TOKEN], "token")
        self._server = Server(
            "shiponce.v1.OrchestratorService",
            self.address,
            Settings(),
            authorize,
            self._register,
        )
        await self._server.start()

    def _register(self, server):
        add_OrchestratorServiceServicer_to_server(self, server)
        if self.has_admin_service:
            add_AppAdminServiceServicer_to_server(self, server)
            add_PreviewServiceServicer_to_server(self, server)
            add_DomainServiceServicer_to_server(self, server)
            add_AppDataServiceServicer_to_server(self, server)

    async def stop(self):
        if self._server:
            await self._server.stop(0)
            self._server = None

    def let_go(self):
        """Finishes all held work, and holds no more."""
        self.hold_builds = self.hold_releases = False
        for known in (self.builds, self.releases, self.removals, self.suspensions, self.previews, self.changes):
            for work in known.values():
                work.finish()

    def Build(self, request, context):
        success = {"artifact": f"artifact-{request.deployment_id}"}
        return self._attach(self.builds, request, wire.BuildResponse, success, self.hold_builds, "building")

    def Release(self, request, context):
        earlier = self._released.get(request.claim.project_id, [])
        newest_first = list(dict.fromkeys([request.artifact, *earlier]))
        self._released[request.claim.project_id] = newest_first
        retained = newest_first[: self.retained] if self.retained else []
        success = {"url": f"http://{request.slug}.localhost", "retained_artifacts": retained}
        return self._attach(self.releases, request, wire.ReleaseResponse, success, self.hold_releases, "releasing")

    def Remove(self, request, context):
        success = {"removed": True}
        return self._attach(self.removals, request, wire.RemoveResponse, success, self.hold_releases, "removing")

    Purge = Remove

    def Suspend(self, request, context):
        success = {"removed": True}
        return self._attach(self.suspensions, request, wire.RemoveResponse, success, self.hold_releases, "suspending")

    async def GetCapabilities(self, request, context):
        abilities = ("suspend", "purge", "list_served_apps", "preview", "serve_domains", "keep_data")
        return wire.GetCapabilitiesResponse(own_domains=["localhost"], **{f"can_{each}": True for each in abilities})

    BuildPreview = Build

    def ServePreview(self, request, context):
        success = {"url": f"http://{request.slug}.localhost"}
        return self._attach(self.previews, request, wire.ReleaseResponse, success, self.hold_releases, "serving")

    def RemovePreviews(self, request, context):
        success = {"removed": True}
        return self._attach(self.changes, request, wire.RemoveResponse, success, self.hold_releases, "changing")

    ImportData = RemovePreviews

    def SetDomains(self, request, context):
        self.domains[request.claim.project_id] = list(request.domains)
        return self.RemovePreviews(request, context)

    async def DescribeDomains(self, request, context):
        issued = Certificate(state="CERTIFICATE_STATE_ISSUED")
        hosts = self.domains.get(request.project_id, [])
        return wire.DescribeDomainsResponse(
            domains=[Domain(host=host, url=f"https://{host}", certificate=issued) for host in hosts]
        )

    async def GetData(self, request, context):
        data = self.data.get(request.project_id)
        return GetDataResponse(current=data and DataFolder(size_bytes=len(data)), kept_after_delete_seconds=7 * 86400)

    async def ExportData(self, request, context):
        if request.project_id not in self.data:
            raise not_found("This app has no data.")
        yield ExportDataResponse()
        yield ExportDataResponse(chunk=self.data[request.project_id])

    async def ListServedApps(self, request, context):
        """Its pages are short, so that a few apps take several."""
        page = sorted(project for project in self.fences if project > request.after_project_id)[:2]
        apps = [wire.ServedApp(project_id=one, fence=self.fences[one], **self.served.get(one, {})) for one in page]
        return wire.ListServedAppsResponse(apps=apps)

    def _note_what_is_served(self, known, request, outcome):
        project = request.claim.project_id
        if "url" in outcome:
            release = {"deployment_id": request.deployment_id, "slug": request.slug, "labels": dict(request.labels)}
            self.served[project] = release | {"url": outcome["url"]}
        elif "removed" in outcome:
            self.served[project] = (
                self.served.get(project, {}) | {"suspended": True} if known is self.suspensions else {}
            )

    async def Stop(self, request, context):
        self._fence(request.claim)
        self.stopped.append(request.deployment_id)
        if work := self.builds.get(request.deployment_id):
            work.fail("stopped", FAILURE_KIND_PLATFORM)
        return wire.StopResponse()

    async def GetOutput(self, request, context):
        if self.output is None:
            return wire.GetOutputResponse(not_collected=True)
        return wire.GetOutputResponse(lines=[LogLine(text=text) for text in self.output[-request.max_lines :]])

    def _fence(self, claim):
        highest = self.fences[claim.project_id] = max(claim.fence, self.fences.get(claim.project_id, 0))
        if claim.fence < highest:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, "stale", StaleFence(current_fence=highest))

    async def _attach(self, known, request, response, success, held, line):
        self._fence(request.claim)
        if request.deployment_id not in known:
            known[request.deployment_id] = Work(request, success, [] if held else [line], None if held else success)
        work = known[request.deployment_id]
        work.calls += 1
        work.attached += 1
        sent = int(request.cursor or 0)
        try:
            while True:
                changed, lines = work.changed, work.lines[sent : sent + 500]
                sent += len(lines)
                outcome = work.outcome if sent == len(work.lines) else None
                if known is not self.previews and known is not self.changes:
                    self._note_what_is_served(known, request, outcome or {})
                fields = outcome or ({"waiting_for_slot": self.slots_are_full} if known is self.builds else {})
                yield response(lines=[LogLine(text=text) for text in lines], cursor=b"%d" % sent, **fields)
                if outcome:
                    return
                if sent == len(work.lines) and not work.outcome:
                    await changed.wait()
        finally:
            work.attached -= 1
