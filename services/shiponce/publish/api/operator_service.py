"""The RPCs for keys, tenants, searches, the audit log and an operator's tools."""

from dataclasses import dataclass

from shiponce.publish.api import app_settings, audit, keys, searches, tenants
from shiponce.publish.api.access import Access
from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.reconcile import Reconciler
from shiponce.publish.api.rekey import rekey
from shiponce.publish.store.database import Database
from shiponce.publish.store.variables import VariableStore
from shiponce.rpc.guard import Context
from shiponce.v1 import audit_pb2, keys_pb2, maintenance_pb2, tenants_pb2
from shiponce.v1 import publish_pb2 as wire


@dataclass
class OperatorService:
    """The part of `PublishService` for these RPCs. An operator's RPCs that start a deployment are in service.py."""

    access: Access
    database: Database
    reconciler: Reconciler
    variables: VariableStore

    async def CreateKey(self, request: keys_pb2.CreateKeyRequest, _: Context) -> keys_pb2.CreateKeyResponse:
        return await keys.create(self.database, request, CALLER.get())

    async def ListKeys(self, request: keys_pb2.ListKeysRequest, _: Context) -> keys_pb2.ListKeysResponse:
        return await keys.list_keys(self.database, request)

    async def RevokeKey(self, request: keys_pb2.RevokeKeyRequest, _: Context) -> keys_pb2.RevokeKeyResponse:
        key = await keys.revoke(self.database, request, CALLER.get())
        await self.access.cache.refresh()
        return keys_pb2.RevokeKeyResponse(key=key)

    async def GetCaller(self, request: keys_pb2.GetCallerRequest, _: Context) -> keys_pb2.GetCallerResponse:
        return keys.describe(CALLER.get())

    async def ListAuditEntries(
        self, request: audit_pb2.ListAuditEntriesRequest, _: Context
    ) -> audit_pb2.ListAuditEntriesResponse:
        return await audit.list_entries(self.database, request, CALLER.get())

    async def UpdateApp(self, request: wire.UpdateAppRequest, _: Context) -> wire.UpdateAppResponse:
        app = await app_settings.update(self.database, request, CALLER.get())
        await self.access.cache.refresh()
        return wire.UpdateAppResponse(app=app)

    async def FreezeApp(self, request: wire.FreezeAppRequest, _: Context) -> wire.FreezeAppResponse:
        return wire.FreezeAppResponse(app=await app_settings.freeze(self.database, request, CALLER.get()))

    async def UnfreezeApp(self, request: wire.UnfreezeAppRequest, _: Context) -> wire.UnfreezeAppResponse:
        return wire.UnfreezeAppResponse(app=await app_settings.unfreeze(self.database, request, CALLER.get()))

    async def SetLimits(self, request: tenants_pb2.SetLimitsRequest, _: Context) -> tenants_pb2.SetLimitsResponse:
        response = await tenants.set_limits(self.database, request, CALLER.get())
        await self.access.cache.refresh()
        return response

    async def GetLimits(self, request: tenants_pb2.GetLimitsRequest, _: Context) -> tenants_pb2.GetLimitsResponse:
        return await tenants.get_limits(self.database, request.tenant)

    async def ListUsage(self, request: tenants_pb2.ListUsageRequest, _: Context) -> tenants_pb2.ListUsageResponse:
        return await tenants.list_usage(self.database, request)

    async def SearchApps(self, request: wire.SearchAppsRequest, _: Context) -> wire.SearchAppsResponse:
        return await searches.search_apps(self.database, request, CALLER.get())

    async def SearchDeployments(
        self, request: wire.SearchDeploymentsRequest, _: Context
    ) -> wire.SearchDeploymentsResponse:
        return await searches.search_deployments(self.database, request, CALLER.get())

    async def Rekey(self, request: maintenance_pb2.RekeyRequest, _: Context) -> maintenance_pb2.RekeyResponse:
        return await rekey(self.database, self.variables, request, CALLER.get())

    async def Reconcile(
        self, request: maintenance_pb2.ReconcileRequest, _: Context
    ) -> maintenance_pb2.ReconcileResponse:
        return await self.reconciler.reconcile(request, CALLER.get())
