"""The RPCs of the Publish service. Each checks its request's fields, and then calls the part that does the work."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from shiponce.publish import metrics, snapshots
from shiponce.publish.api import listings
from shiponce.publish.api.access import Access
from shiponce.publish.api.registration import register
from shiponce.publish.api.uploads import Uploads
from shiponce.publish.api.variables import list_variables, update_variables
from shiponce.publish.claims.admission import Admission
from shiponce.publish.claims.plans import Request
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store.database import Database
from shiponce.publish.store.variables import VariableStore
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, invalid
from shiponce.rpc.guard import Context, bearer_token
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import Deployment

DEFAULT_OUTPUT_LINES = 200
MAX_OUTPUT_LINES = 1000
MAX_OUTPUT_BYTES = 3 << 20  # This is under a client's default limit of 4 MiB.
# The label that the metric of publishes gives to each status code.
_OUTCOMES = {"ABORTED": "in_progress", "ALREADY_EXISTS": "slug_taken", "UNAVAILABLE": "unavailable"}
_POLICIES = frozenset(wire.ConflictPolicy.values())

ChangeRequest = wire.PublishRequest | wire.RollbackAppRequest | wire.RenameAppRequest | wire.DeleteAppRequest


@dataclass
class PublishService:
    """The gRPC handlers. The token of a call has been checked, by `Access.authorize`, before any of them runs."""

    access: Access
    admission: Admission
    database: Database
    notifier: Notifier
    orchestrator: OrchestratorClient
    uploads: Uploads
    variables: VariableStore

    async def UploadSource(
        self, chunks: AsyncIterator[wire.UploadSourceRequest], _: Context
    ) -> wire.UploadSourceResponse:
        return await self.uploads.receive(aiter(chunks))

    async def Publish(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        if request.keep_labels:
            raise invalid("keep_labels", "is not for Publish. To keep the app's labels, call PublishKeepingLabels.")
        return await self._publish(request, keep_labels=False)

    async def PublishKeepingLabels(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        if request.labels:
            raise invalid("labels", "must be empty in PublishKeepingLabels. To set labels, call Publish.")
        return await self._publish(request, keep_labels=True)

    async def PublishWithoutCache(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        if request.labels and request.keep_labels:
            raise invalid("labels", "must be empty if keep_labels is set. Send one of them.")
        return await self._publish(request, keep_labels=request.keep_labels, no_cache=True)

    async def _publish(
        self, request: wire.PublishRequest, keep_labels: bool, no_cache: bool = False
    ) -> wire.PublishResponse:
        _check_common_fields(request)
        if request.slug:
            fields.check_slug("slug", request.slug)
        if request.default_slug:
            fields.check_slug("default_slug", request.default_slug)
        fields.check_source(request.source)
        fields.check_labels(request.labels)
        if request.on_conflict not in _POLICIES:
            raise invalid("on_conflict", "is not a policy that this service knows. Use REJECT, QUEUE or REPLACE.")
        deployment_request = Request(
            request.project_id,
            slug=request.slug,
            source_digest=request.source.archive_digest or None,
            source_reference=request.source.reference or None,
            labels=request.labels,
            keep_labels=keep_labels,
            default_slug=request.default_slug,
            no_cache=no_cache,
            request_id=request.request_id,
            requested_by=request.requested_by,
            queue=request.on_conflict in (wire.CONFLICT_POLICY_QUEUE, wire.CONFLICT_POLICY_REPLACE),
            replace=request.on_conflict == wire.CONFLICT_POLICY_REPLACE,
        )
        try:
            deployment, joined = await self.admission.admit(deployment_request)
        except Refusal as refusal:
            metrics.PUBLISHES.labels(_OUTCOMES.get(refusal.code.name, "refused")).inc()
            raise
        metrics.PUBLISHES.labels("joined" if joined else "accepted").inc()
        return wire.PublishResponse(deployment=deployment, joined=joined)

    async def RollbackApp(self, request: wire.RollbackAppRequest, _: Context) -> wire.RollbackAppResponse:
        if request.deployment_id:
            fields.check_id("deployment_id", request.deployment_id)
        return wire.RollbackAppResponse(
            deployment=await self._admit(Operation.ROLLBACK, request, rollback_target=request.deployment_id)
        )

    async def RenameApp(self, request: wire.RenameAppRequest, _: Context) -> wire.RenameAppResponse:
        fields.check_slug("slug", request.slug)
        return wire.RenameAppResponse(deployment=await self._admit(Operation.RENAME, request, slug=request.slug))

    async def DeleteApp(self, request: wire.DeleteAppRequest, _: Context) -> wire.DeleteAppResponse:
        return wire.DeleteAppResponse(deployment=await self._admit(Operation.DELETE, request))

    async def _admit(
        self, operation: Operation, request: ChangeRequest, slug: str = "", rollback_target: str = ""
    ) -> Deployment:
        _check_common_fields(request)
        deployment_request = Request(
            request.project_id,
            operation,
            slug,
            rollback_target=rollback_target,
            request_id=request.request_id,
            requested_by=request.requested_by,
        )
        return (await self.admission.admit(deployment_request)).deployment

    async def CancelDeployment(
        self, request: wire.CancelDeploymentRequest, _: Context
    ) -> wire.CancelDeploymentResponse:
        fields.check_id("deployment_id", request.deployment_id)
        return wire.CancelDeploymentResponse(deployment=await self.admission.cancel(request.deployment_id))

    def WatchDeployment(self, request: wire.WatchDeploymentRequest, _: Context) -> AsyncIterator[bytes]:
        fields.check_id("deployment_id", request.deployment_id)
        return self.notifier.deployments.watch(request.deployment_id, request.after_sequence)

    def WatchApp(self, request: wire.WatchAppRequest, _: Context) -> AsyncIterator[bytes]:
        fields.check_id("project_id", request.project_id)
        return self.notifier.apps.watch(request.project_id, request.after_sequence)

    async def GetDeployment(self, request: wire.GetDeploymentRequest, _: Context) -> wire.GetDeploymentResponse:
        fields.check_id("deployment_id", request.deployment_id)
        return wire.GetDeploymentResponse(
            deployment=await snapshots.get_deployment(self.database, request.deployment_id)
        )

    async def GetApp(self, request: wire.GetAppRequest, _: Context) -> wire.GetAppResponse:
        fields.check_id("project_id", request.project_id)
        app = await snapshots.get_app(self.database, request.project_id)
        if request.include_health and app.live_deployment_id:
            return wire.GetAppResponse(app=app, health=await self.orchestrator.get_health(app.project_id, app.slug))
        return wire.GetAppResponse(app=app)

    async def ListApps(self, request: wire.ListAppsRequest, context: Context) -> wire.ListAppsResponse:
        grant = self.access.grant(bearer_token(context))
        return await listings.list_apps(self.database, request, only_project_id=grant.project_id if grant else None)

    async def ListDeployments(self, request: wire.ListDeploymentsRequest, _: Context) -> wire.ListDeploymentsResponse:
        fields.check_id("project_id", request.project_id)
        return await listings.list_deployments(self.database, request)

    async def RegisterApp(self, request: wire.RegisterAppRequest, _: Context) -> wire.RegisterAppResponse:
        return wire.RegisterAppResponse(app=await register(self.database, request))

    async def UpdateVariables(self, request: wire.UpdateVariablesRequest, _: Context) -> wire.UpdateVariablesResponse:
        fields.check_id("project_id", request.project_id)
        variables = await update_variables(self.variables, request)
        return wire.UpdateVariablesResponse(variables=variables)

    async def ListVariables(self, request: wire.ListVariablesRequest, _: Context) -> wire.ListVariablesResponse:
        fields.check_id("project_id", request.project_id)
        return wire.ListVariablesResponse(variables=await list_variables(self.variables, request.project_id))

    async def GetAppOutput(self, request: wire.GetAppOutputRequest, _: Context) -> wire.GetAppOutputResponse:
        fields.check_id("project_id", request.project_id)
        await snapshots.get_app(self.database, request.project_id)  # This raises NOT_FOUND if the app does not exist.
        max_lines = min(request.max_lines or DEFAULT_OUTPUT_LINES, MAX_OUTPUT_LINES)
        output = await self.orchestrator.get_output(request.project_id, max_lines)
        response = wire.GetAppOutputResponse(lines=output.lines, not_collected=output.not_collected)
        while response.ByteSize() > MAX_OUTPUT_BYTES:  # Drop the oldest eighth of the lines until the rest fit.
            del response.lines[: len(response.lines) // 8 + 1]
        return response

    async def CreateToken(self, request: wire.CreateTokenRequest, _: Context) -> wire.CreateTokenResponse:
        return self.access.create_token(request)


def _check_common_fields(request: ChangeRequest) -> None:
    fields.check_id("project_id", request.project_id)
    fields.check_text("request_id", request.request_id)
    fields.check_text("requested_by", request.requested_by)
