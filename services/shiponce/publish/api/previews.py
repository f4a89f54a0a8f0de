"""The RPCs for previews."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from shiponce.publish import snapshots
from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.starting import Starter
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.lifecycle import Operation
from shiponce.publish.messages import to_deployment, to_timestamp
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import routes
from shiponce.publish.store.database import Database
from shiponce.publish.store.variables import MissingSecretKey, VariableStore
from shiponce.rpc import fields
from shiponce.rpc.errors import failed_precondition, permission_denied
from shiponce.rpc.guard import Context
from shiponce.v1 import previews_pb2 as wire
from shiponce.v1.publish_pb2 import PublishRequest, PublishResponse


@dataclass
class PreviewService:
    """The part of `PublishService` that creates, lists, promotes and removes previews."""

    database: Database
    orchestrator: OrchestratorClient
    settings: PublishSettings
    starter: Starter
    variables: VariableStore

    async def CreatePreview(self, request: PublishRequest, _: Context) -> PublishResponse:
        # If the orchestrator does not answer, the preview starts all the same, and waits for it as a publish does.
        capabilities = await self.orchestrator.get_capabilities()
        if capabilities and not capabilities.can_preview:
            raise failed_precondition(
                "Nothing changed, because this back end has no previews. The command back end needs "
                "SHIPONCE_PREVIEW_COMMAND, and any other an upgrade. Ask the platform's operator."
            )
        # Later deployments can inherit a preview's labels, and a deploy script acts on them.
        must_keep_labels = CALLER.get().scope == "preview"
        if must_keep_labels and request.labels:
            raise permission_denied("A preview key cannot set labels. Leave them out, and the app's are used.")
        keep_labels = request.keep_labels or must_keep_labels
        return await self.starter.start_build(Operation.PREVIEW, request, keep_labels, request.no_cache)

    async def ListPreviews(self, request: wire.ListPreviewsRequest, _: Context) -> wire.ListPreviewsResponse:
        fields.check_id("project_id", request.project_id)
        await snapshots.get_app(self.database, request.project_id)  # This raises NOT_FOUND if the app does not exist.
        ttl = timedelta(seconds=self.settings.preview_ttl_seconds)
        return wire.ListPreviewsResponse(
            previews=[
                wire.Preview(
                    deployment=to_deployment(row),
                    expire_time=to_timestamp(row["end_time"] + ttl),
                    published_since=row["published_since"],
                    promoted=row["promoted"],
                )
                for row in await self.database.run(routes.PREVIEWS, project_id=request.project_id)
            ]
        )

    async def PromotePreview(self, request: wire.PromotePreviewRequest, _: Context) -> wire.PromotePreviewResponse:
        preview_id = request.preview_id
        fields.check_id("preview_id", preview_id)
        deployment = await self.starter.start(Operation.PROMOTE, request, preview_id=preview_id, current_variables=True)
        row = await self.database.first_row(routes.PUBLISHED_SINCE, preview_id=preview_id)
        response = wire.PromotePreviewResponse(
            deployment=deployment, published_since=bool(row and row["published_since"])
        )
        with suppress(MissingSecretKey):  # The promote has started, so the call must not fail.
            response.changed_variables.extend(await self.variables.names_that_differ(request.project_id, preview_id))
        return response

    async def RemovePreview(self, request: wire.RemovePreviewRequest, _: Context) -> wire.RemovePreviewResponse:
        fields.check_id("preview_id", request.preview_id)
        deployment = await self.starter.start(Operation.REMOVE_PREVIEW, request, preview_id=request.preview_id)
        return wire.RemovePreviewResponse(deployment=deployment)
