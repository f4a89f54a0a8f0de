"""The RPCs of the Publish service. Each checks its request's fields, and then calls the part that does the work."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from shiponce.publish import snapshots
from shiponce.publish.api import listings
from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.data import DataService
from shiponce.publish.api.domains import DomainService
from shiponce.publish.api.operator_service import OperatorService
from shiponce.publish.api.previews import PreviewService
from shiponce.publish.api.registration import register
from shiponce.publish.api.uploads import Uploads, whole_stream
from shiponce.publish.api.variables import list_variables, update_variables
from shiponce.publish.claims.admission import Admission
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.variables import MissingSecretKey
from shiponce.publish.watch.notifier import Notifier
from shiponce.rpc import fields
from shiponce.rpc.errors import failed_precondition, invalid, permission_denied
from shiponce.rpc.guard import Context
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_CANCELLED, DEPLOYMENT_STATE_FAILED, OPERATION_PREVIEW

DEFAULT_OUTPUT_LINES = 200
MAX_OUTPUT_LINES = 1000
MAX_OUTPUT_BYTES = 3 << 20  # This is under a client's default limit of 4 MiB.


@dataclass
class PublishService(OperatorService, PreviewService, DomainService, DataService):
    """The gRPC handlers. The token of a call has been checked, by `Access.authorize`, before any of them runs."""

    admission: Admission
    notifier: Notifier
    uploads: Uploads

    async def UploadSource(
        self, chunks: AsyncIterator[wire.UploadSourceRequest], context: Context
    ) -> wire.UploadSourceResponse:
        return await self.uploads.receive(whole_stream(chunks, context), CALLER.get())

    async def Publish(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        if request.keep_labels:
            raise invalid("keep_labels", "is not for Publish. To keep the app's labels, call PublishKeepingLabels.")
        return await self.starter.start_build(Operation.PUBLISH, request)

    async def PublishKeepingLabels(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        if request.labels:
            raise invalid("labels", "must be empty in PublishKeepingLabels. To set labels, call Publish.")
        return await self.starter.start_build(Operation.PUBLISH, request, keep_labels=True)

    async def PublishWithoutCache(self, request: wire.PublishRequest, _: Context) -> wire.PublishResponse:
        return await self.starter.start_build(
            Operation.PUBLISH, request, keep_labels=request.keep_labels, no_cache=True
        )

    async def RollbackApp(self, request: wire.RollbackAppRequest, _: Context) -> wire.RollbackAppResponse:
        if request.current_variables:
            raise invalid("current_variables", "is not for RollbackApp. Call RollbackAppWithCurrentVariables.")
        return await self._roll_back(request)

    async def RollbackAppWithCurrentVariables(
        self, request: wire.RollbackAppRequest, _: Context
    ) -> wire.RollbackAppResponse:
        return await self._roll_back(request, current_variables=True)

    async def ForceRollbackApp(self, request: wire.RollbackAppRequest, _: Context) -> wire.RollbackAppResponse:
        return await self._roll_back(request, current_variables=request.current_variables, force=True)

    async def _roll_back(self, request: wire.RollbackAppRequest, **options: bool) -> wire.RollbackAppResponse:
        fields.check_optional_id("deployment_id", request.deployment_id)
        deployment = await self.starter.start(
            Operation.ROLLBACK, request, rollback_target=request.deployment_id, **options
        )
        response = wire.RollbackAppResponse(deployment=deployment)
        # A failed or cancelled deployment no longer stores its variables, so there is nothing to compare. If no key can
        # decrypt the app's variables, the rollback has still started, so the call must not fail.
        if deployment.state not in (DEPLOYMENT_STATE_FAILED, DEPLOYMENT_STATE_CANCELLED):
            with suppress(MissingSecretKey):
                response.changed_variables.extend(
                    await self.variables.names_that_differ(request.project_id, deployment.id)
                )
        return response

    async def RenameApp(self, request: wire.RenameAppRequest, _: Context) -> wire.RenameAppResponse:
        fields.check_app_slug("slug", request.slug)
        return wire.RenameAppResponse(deployment=await self.starter.start(Operation.RENAME, request, slug=request.slug))

    async def DeleteApp(self, request: wire.DeleteAppRequest, _: Context) -> wire.DeleteAppResponse:
        return wire.DeleteAppResponse(deployment=await self.starter.start(Operation.DELETE, request))

    async def PurgeApp(self, request: wire.PurgeAppRequest, _: Context) -> wire.PurgeAppResponse:
        capabilities = await self.orchestrator.get_capabilities()
        if capabilities and not capabilities.can_purge:
            raise failed_precondition(
                "Nothing changed, because the orchestrator cannot erase an app. Upgrade it and its back end, or "
                "delete the app without purging it."
            )
        deployment = await self.starter.start(Operation.DELETE, request, purge=True)
        with suppress(DatabaseUnavailable):  # The periodic refresh then revokes the app's credentials instead.
            await self.access.cache.refresh()
        return wire.PurgeAppResponse(deployment=deployment)

    async def SuspendApp(self, request: wire.SuspendAppRequest, _: Context) -> wire.SuspendAppResponse:
        # If the orchestrator does not answer, the app is suspended all the same, and goes offline once it does.
        capabilities = await self.orchestrator.get_capabilities()
        if capabilities and not capabilities.can_suspend:
            raise failed_precondition(
                "Nothing changed, because this back end cannot suspend an app. The command back end needs "
                "SHIPONCE_SUSPEND_COMMAND, and any other an upgrade. Until then, freeze or delete the app."
            )
        return wire.SuspendAppResponse(deployment=await self.starter.start(Operation.SUSPEND, request, force=True))

    async def ResumeApp(self, request: wire.ResumeAppRequest, _: Context) -> wire.ResumeAppResponse:
        return wire.ResumeAppResponse(deployment=await self.starter.start(Operation.RESUME, request))

    async def CancelDeployment(
        self, request: wire.CancelDeploymentRequest, _: Context
    ) -> wire.CancelDeploymentResponse:
        fields.check_id("deployment_id", request.deployment_id)
        if CALLER.get().scope == "preview":
            wanted = await snapshots.get_deployment(self.database, request.deployment_id)
            if wanted.operation != OPERATION_PREVIEW:
                raise permission_denied("A preview key can cancel only previews. Use a key with publish scope.")
        deployment = await self.admission.cancel(request.deployment_id, CALLER.get().credential)
        return wire.CancelDeploymentResponse(deployment=deployment)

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
        if request.include_health and app.live_deployment_id and not app.offline:
            return wire.GetAppResponse(app=app, health=await self.orchestrator.get_health(app.project_id, app.slug))
        return wire.GetAppResponse(app=app)

    async def ListApps(self, request: wire.ListAppsRequest, _: Context) -> wire.ListAppsResponse:
        return await listings.list_apps(self.database, request, CALLER.get())

    async def ListDeployments(self, request: wire.ListDeploymentsRequest, _: Context) -> wire.ListDeploymentsResponse:
        fields.check_id("project_id", request.project_id)
        return await listings.list_deployments(self.database, request)

    async def RegisterApp(self, request: wire.RegisterAppRequest, _: Context) -> wire.RegisterAppResponse:
        return wire.RegisterAppResponse(app=await register(self.database, request, CALLER.get()))

    async def UpdateVariables(self, request: wire.UpdateVariablesRequest, _: Context) -> wire.UpdateVariablesResponse:
        fields.check_id("project_id", request.project_id)
        variables = await update_variables(self.variables, request, CALLER.get())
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
        return await self.access.tokens.create(request)
