"""The RPCs for apps' data folders. The orchestrator has the data, so Publish only checks and passes on these calls."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.starting import Starter
from shiponce.publish.deploy.orchestrator import OrchestratorClient, keeps_no_data
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store import apps
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid, not_found
from shiponce.rpc.guard import Context
from shiponce.v1 import data_pb2 as wire


@dataclass
class DataService:
    """The part of `PublishService` that describes, exports and imports data."""

    database: Database
    orchestrator: OrchestratorClient
    starter: Starter

    async def GetData(self, request: wire.GetDataRequest, _: Context) -> wire.GetDataResponse:
        fields.check_id("project_id", request.project_id)
        return await self.orchestrator.get_data(request)

    async def ExportData(self, request: wire.ExportDataRequest, _: Context) -> AsyncIterator[wire.ExportDataResponse]:
        fields.check_id("project_id", request.project_id)
        if CALLER.get().scope != "service":
            await self._check_data_is_not_a_former_tenants(request)
        is_audited = False
        async with aclosing(self.orchestrator.export_data(request)) as responses:
            async for response in responses:
                if response.chunk and not is_audited:
                    entry = entry_parameters(CALLER.get().credential)
                    await self.database.run(apps.RECORD_EXPORT, project_id=request.project_id, **entry)
                    is_audited = True
                yield response

    async def _check_data_is_not_a_former_tenants(self, request: wire.ExportDataRequest) -> None:
        """A project id may pass to another tenant after a delete, while the deleted app's data is still kept."""
        row = await self.database.first_row(apps.TENANT_CHANGED_SINCE_DELETE, project_id=request.project_id)
        if row and row["has_changed"]:
            data = await self.orchestrator.get_data(wire.GetDataRequest(project_id=request.project_id))
            if request.deleted or not data.HasField("current"):
                raise not_found(
                    "This app has no data. If you need what a deleted app left, ask the platform's operator."
                )

    async def ImportData(self, request: wire.ImportDataRequest, _: Context) -> wire.ImportDataResponse:
        if not request.source.archive_digest:
            raise invalid("source", "must be an archive. Upload the exported file, and pass what UploadSource returns.")
        fields.check_source(request.source)
        capabilities = await self.orchestrator.get_capabilities()
        if capabilities and not capabilities.can_keep_data:
            raise keeps_no_data()
        digest = request.source.archive_digest
        deployment = await self.starter.start(Operation.IMPORT_DATA, request, source_digest=digest)
        return wire.ImportDataResponse(deployment=deployment)
