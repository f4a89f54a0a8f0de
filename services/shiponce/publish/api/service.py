"""The RPCs: each checks its request, and passes it on."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from shiponce.publish import metrics
from shiponce.publish.api.access import Access
from shiponce.publish.api.listings import Snapshots
from shiponce.publish.api.registration import register
from shiponce.publish.api.uploads import Uploads
from shiponce.publish.api.variables import Variables
from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.plans import Request
from shiponce.publish.deploy.orchestrator import Orchestrator
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store.database import Database
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, invalid
from shiponce.rpc.guard import Context, bearer_token
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import Deployment, Source

DEFAULT_OUTPUT_LINES, MAX_OUTPUT_LINES, MAX_OUTPUT_BYTES = 200, 1000, 3 << 20
_OUTCOMES = {"ABORTED": "in_progress", "ALREADY_EXISTS": "slug_taken", "UNAVAILABLE": "unavailable"}
_POLICIES = frozenset(wire.ConflictPolicy.values())


@dataclass
class PublishService:
    access: Access
    admission: Admission
    database: Database
    notifier: Notifier
    orchestrator: Orchestrator
    snapshots: Snapshots
    uploads: Uploads
    variables: Variables

    async def UploadSource(
        self, chunks: AsyncIterator[wire.UploadSourceRequest], _: Context
    ) -> wire.UploadSourceResponse:
        return wire.UploadSourceResponse(source=Source(archive_digest=await self.uploads.receive(aiter(chunks))))

    async def Publish(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        _check_caller(request)
        if request.slug:
            fields.check_slug("slug", request.slug)
        fields.check_source(request.source)
        fields.check_labels(request.labels)
        if request.on_conflict not in _POLICIES:
            raise invalid("on_conflict", "is not a policy that this service knows. Use REJECT, QUEUE or REPLACE.")
        asked = Request(
            request.project_id,
            slug=request.slug,
            source_digest=request.source.archive_digest or None,
            source_reference=request.source.reference or None,
            labels=request.labels,
            request_id=request.request_id,
            requested_by=request.requested_by,
            queue=request.on_conflict in (wire.CONFLICT_POLICY_QUEUE, wire.CONFLICT_POLICY_REPLACE),
            replace=request.on_conflict == wire.CONFLICT_POLICY_REPLACE,
        )
        try:
            deployment, joined = await self.admission.admit(asked)
        except Refusal as refusal:
            metrics.PUBLISHES.labels(_OUTCOMES.get(refusal.code.name, "refused")).inc()
            raise
        metrics.PUBLISHES.labels("joined" if joined else "accepted").inc()
        return wire.PublishResponse(deployment=deployment, joined=joined)

    async def RollbackApp(self, request: wire.RollbackAppRequest, _: Context) -> wire.RollbackAppResponse:
        if request.deployment_id:
            fields.check_id("deployment_id", request.deployment_id)
        return wire.RollbackAppResponse(
            deployment=await self._start(Operation.ROLLBACK, request, target=request.deployment_id)
        )

    async def RenameApp(self, request: wire.RenameAppRequest, _: Context) -> wire.RenameAppResponse:
        fields.check_slug("slug", request.slug)
        return wire.RenameAppResponse(deployment=await self._start(Operation.RENAME, request, slug=request.slug))

    async def DeleteApp(self, request: wire.DeleteAppRequest, _: Context) -> wire.DeleteAppResponse:
        return wire.DeleteAppResponse(deployment=await self._start(Operation.DELETE, request))

    async def _start(self, operation: Operation, request: "Change", slug: str = "", target: str = "") -> Deployment:
        _check_caller(request)
        asked = Request(
            request.project_id,
            operation,
            slug,
            target=target,
            request_id=request.request_id,
            requested_by=request.requested_by,
        )
        return (await self.admission.admit(asked))[0]

    async def CancelDeployment(
        self, request: wire.CancelDeploymentRequest, _: Context
    ) -> wire.CancelDeploymentResponse:
        fields.check_id("deployment_id", request.deployment_id)
        return wire.CancelDeploymentResponse(deployment=await self.admission.cancel(request.deployment_id))

    def WatchDeployment(self, request: wire.WatchDeploymentRequest, _: Context) -> AsyncIterator[bytes]:
        fields.check_id("deployment_id", request.deployment_id)
        return self.notifier.deployments.follow(request.deployment_id, request.after_sequence)

    def WatchApp(self, request: wire.WatchAppRequest, _: Context) -> AsyncIterator[bytes]:
        fields.check_id("project_id", request.project_id)
        return self.notifier.apps.follow(request.project_id, request.after_sequence)

    async def GetDeployment(self, request: wire.GetDeploymentRequest, _: Context) -> wire.GetDeploymentResponse:
        fields.check_id("deployment_id", request.deployment_id)
        return wire.GetDeploymentResponse(deployment=await self.snapshots.deployment(request.deployment_id))

    async def GetApp(self, request: wire.GetAppRequest, _: Context) -> wire.GetAppResponse:
        fields.check_id("project_id", request.project_id)
        return wire.GetAppResponse(app=await self.snapshots.app(request.project_id))

    async def ListApps(self, request: wire.ListAppsRequest, context: Context) -> wire.ListAppsResponse:
        grant = self.access.grant(bearer_token(context))
        return await self.snapshots.apps(request.page_size, request.page_token, grant.project_id if grant else None)

    async def ListDeployments(self, request: wire.ListDeploymentsRequest, _: Context) -> wire.ListDeploymentsResponse:
        fields.check_id("project_id", request.project_id)
        return await self.snapshots.deployments(request.project_id, request.page_size, request.page_token)

    async def RegisterApp(self, request: wire.RegisterAppRequest, _: Context) -> wire.RegisterAppResponse:
        return wire.RegisterAppResponse(app=await register(self.database, request))

    async def UpdateVariables(self, request: wire.UpdateVariablesRequest, _: Context) -> wire.UpdateVariablesResponse:
        fields.check_id("project_id", request.project_id)
        variables = await self.variables.update(request.project_id, request.set, request.unset)
        return wire.UpdateVariablesResponse(variables=variables)

    async def ListVariables(self, request: wire.ListVariablesRequest, _: Context) -> wire.ListVariablesResponse:
        fields.check_id("project_id", request.project_id)
        return wire.ListVariablesResponse(variables=await self.variables.names(request.project_id))

    async def GetAppOutput(self, request: wire.GetAppOutputRequest, _: Context) -> wire.GetAppOutputResponse:
        fields.check_id("project_id", request.project_id)
        await self.snapshots.app(request.project_id)
        max_lines = min(request.max_lines or DEFAULT_OUTPUT_LINES, MAX_OUTPUT_LINES)
        response = wire.GetAppOutputResponse(
            lines=(await self.orchestrator.output(request.project_id, max_lines)).lines
        )
        while response.ByteSize() > MAX_OUTPUT_BYTES:
            del response.lines[: len(response.lines) // 8 + 1]
        return response

    async def CreateToken(self, request: wire.CreateTokenRequest, _: Context) -> wire.CreateTokenResponse:
        return self.access.mint(request)


Change = wire.PublishRequest | wire.RollbackAppRequest | wire.RenameAppRequest | wire.DeleteAppRequest


def _check_caller(request: Change) -> None:
    fields.check_id("project_id", request.project_id)
    fields.check_text("request_id", request.request_id)
    fields.check_text("requested_by", request.requested_by)
