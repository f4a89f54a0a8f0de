"""The client methods for keys, tenants, the audit log and an operator's tools. Most need the service token."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, timedelta
from typing import Any, Literal

from shiponce.client.enums import enum_value
from shiponce.client.results import Rekeyed
from shiponce.client.retrying import call_with_retries
from shiponce.client.transport import Transport
from shiponce.v1 import audit_pb2, keys_pb2, maintenance_pb2, tenants_pb2
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_UNSPECIFIED, Deployment, DeploymentState

KeyScope = Literal["watch", "preview", "publish", "manage", "read"]


def _by_short_name(enum: Any, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix).lower(): value for name, value in enum.items() if value}


KEY_SCOPES = _by_short_name(keys_pb2.KeyScope, "KEY_SCOPE_")
APP_CONDITIONS = _by_short_name(pb.AppCondition, "APP_CONDITION_")
DEPLOYMENT_STATES = _by_short_name(DeploymentState, "DEPLOYMENT_STATE_")
LIMIT_NAMES = tuple(tenants_pb2.Limits.DESCRIPTOR.fields_by_name)


class OperatorMethods:
    """The client methods for keys, tenants, the audit log, searches and maintenance. `SharedMethods` inherits them.

    A method that lists things fetches every page, or as many as `limit` needs.
    """

    _transport: Transport

    async def create_key(
        self,
        scope: KeyScope,
        *,
        project_id: str = "",
        tenant: str = "",
        name: str = "",
        ttl_seconds: float | None = None,
    ) -> keys_pb2.CreateKeyResponse:
        """Creates a key for a project, for a tenant or, with the scope "read", for all apps.

        Only this response has its `secret`. By default it lasts until it is revoked.
        """
        request = keys_pb2.CreateKeyRequest(
            scope=enum_value("scope", scope, KEY_SCOPES), project_id=project_id, tenant=tenant, name=name
        )
        if ttl_seconds is not None:
            request.ttl.FromTimedelta(timedelta(seconds=ttl_seconds))
        response: keys_pb2.CreateKeyResponse = await call_with_retries(self._transport, "CreateKey", request)
        return response

    async def list_keys(self, *, project_id: str = "", tenant: str = "") -> list[keys_pb2.Key]:
        """Returns keys without their secrets, oldest first. Revoked and expired ones are included."""
        return await self._collect("ListKeys", keys_pb2.ListKeysRequest(project_id=project_id, tenant=tenant), "keys")

    async def revoke_key(self, key_id: str, *, reason: str = "") -> keys_pb2.Key:
        """Ends a key. Within 5 seconds every replica refuses it, and ends its streams."""
        request = keys_pb2.RevokeKeyRequest(key_id=key_id, reason=reason)
        response: keys_pb2.RevokeKeyResponse = await call_with_retries(self._transport, "RevokeKey", request)
        return response.key

    async def get_caller(self) -> keys_pb2.GetCallerResponse:
        """Says what this client's own token or key allows."""
        request = keys_pb2.GetCallerRequest()
        response: keys_pb2.GetCallerResponse = await call_with_retries(self._transport, "GetCaller", request)
        return response

    async def list_audit_entries(
        self, *, project_id: str = "", tenant: str = "", limit: int | None = None
    ) -> list[audit_pb2.AuditEntry]:
        """Returns changes, newest first, each with the credential that made it."""
        request = audit_pb2.ListAuditEntriesRequest(project_id=project_id, tenant=tenant)
        return await self._collect("ListAuditEntries", request, "entries", limit)

    async def update_app(
        self, project_id: str, *, tenant: str | None = None, url: str | None = None, reason: str = ""
    ) -> pb.App:
        """Assigns an app, which need not exist yet, to a tenant, or corrects a registered app's URL.

        An argument that is None changes nothing. An empty `tenant` takes the app away from its tenant.
        """
        request = pb.UpdateAppRequest(project_id=project_id, tenant=tenant, url=url, reason=reason)
        response: pb.UpdateAppResponse = await call_with_retries(self._transport, "UpdateApp", request)
        return response.app

    async def set_limits(
        self, limits: Mapping[str, int] | None = None, *, tenant: str = "", unset: Iterable[str] = (), reason: str = ""
    ) -> tenants_pb2.SetLimitsResponse:
        """Changes a tenant's limits or, with no tenant, the defaults, as in `{"builds_at_once": 2}`.

        0 means no limit. A tenant's limit that you `unset` takes the default again.
        """
        request = tenants_pb2.SetLimitsRequest(
            tenant=tenant, unset=[unset] if isinstance(unset, str) else unset, reason=reason
        )
        for name, maximum in (limits or {}).items():
            setattr(request.set, enum_value("limits", name, {known: known for known in LIMIT_NAMES}), maximum)
        response: tenants_pb2.SetLimitsResponse = await call_with_retries(self._transport, "SetLimits", request)
        return response

    async def get_limits(self, tenant: str = "") -> tenants_pb2.GetLimitsResponse:
        """Returns a tenant's own and effective limits or, with no tenant, the defaults."""
        request = tenants_pb2.GetLimitsRequest(tenant=tenant)
        response: tenants_pb2.GetLimitsResponse = await call_with_retries(self._transport, "GetLimits", request)
        return response

    async def list_usage(
        self, *, tenant: str = "", first_day: date | None = None, last_day: date | None = None
    ) -> list[tenants_pb2.Usage]:
        """Returns each tenant's builds between two days in UTC, both included, and the bytes that it stores now."""
        first, last = (f"{day:%Y-%m-%d}" if day else "" for day in (first_day, last_day))
        request = tenants_pb2.ListUsageRequest(tenant=tenant, first_day=first, last_day=last)
        return await self._collect("ListUsage", request, "usage")

    async def freeze(self, project_id: str, *, reason: str = "") -> pb.App:
        """Makes the app's later publishes raise AppFrozen, until `unfreeze`. It stays online."""
        request = pb.FreezeAppRequest(project_id=project_id, reason=reason)
        response: pb.FreezeAppResponse = await call_with_retries(self._transport, "FreezeApp", request)
        return response.app

    async def unfreeze(self, project_id: str, *, reason: str = "") -> pb.App:
        """Allows publishes again."""
        request = pb.UnfreezeAppRequest(project_id=project_id, reason=reason)
        response: pb.UnfreezeAppResponse = await call_with_retries(self._transport, "UnfreezeApp", request)
        return response.app

    async def search_apps(
        self,
        *,
        state: str = "",
        tenant: str = "",
        text: str = "",
        labels: Mapping[str, str] | None = None,
        running_longer_than: timedelta | None = None,
        limit: int | None = None,
    ) -> list[pb.App]:
        """Returns the apps that match every filter that is given, ordered by project id.

        `state` is "live", "not_live", "publishing", "failed", "suspended" or "frozen". `text` is part of the project id
        or the slug, and `labels` are those of the live deployment.
        """
        request = _to_app_search(state, _to_filter(tenant, text, labels, running_longer_than))
        return await self._collect("SearchApps", request, "apps", limit)

    async def search_apps_page(
        self,
        *,
        state: str = "",
        tenant: str = "",
        text: str = "",
        labels: Mapping[str, str] | None = None,
        running_longer_than: timedelta | None = None,
        page_size: int = 0,
        page_token: str = "",
    ) -> pb.SearchAppsResponse:
        """Returns one page of `search_apps`. Pass its `next_page_token` or `previous_page_token` for another."""
        request = _to_app_search(state, _to_filter(tenant, text, labels, running_longer_than))
        request.page_size, request.page_token = page_size, page_token
        response: pb.SearchAppsResponse = await call_with_retries(self._transport, "SearchApps", request)
        return response

    async def search_deployments(
        self,
        *,
        project_id: str = "",
        state: str = "",
        tenant: str = "",
        text: str = "",
        labels: Mapping[str, str] | None = None,
        running_longer_than: timedelta | None = None,
        limit: int | None = 100,
    ) -> list[Deployment]:
        """Like `search_apps`, for the deployments of all apps, newest first. `state` is one such as "building"."""
        request = pb.SearchDeploymentsRequest(
            filter=_to_filter(tenant, text, labels, running_longer_than),
            state=enum_value("state", state, DEPLOYMENT_STATES) if state else DEPLOYMENT_STATE_UNSPECIFIED,
            project_id=project_id,
        )
        return await self._collect("SearchDeployments", request, "deployments", limit)

    async def rekey(self) -> Rekeyed:
        """Encrypts all stored variables again under the service's first secret key. It is safe to repeat."""
        request = maintenance_pb2.RekeyRequest()
        reencrypted = 0
        unreadable: set[str] = set()
        while True:
            page: maintenance_pb2.RekeyResponse = await call_with_retries(self._transport, "Rekey", request)
            reencrypted += page.reencrypted
            unreadable.update(page.unreadable_project_ids)
            if not page.next_page_token:
                return Rekeyed(reencrypted, tuple(sorted(unreadable)), page.tokens_expire_time.ToDatetime(UTC))
            request.page_token = page.next_page_token

    async def reconcile(self, *, apply: bool = False, reason: str = "") -> list[maintenance_pb2.Difference]:
        """Returns where the database and the orchestrator disagree. With `apply`, it corrects the database."""
        request = maintenance_pb2.ReconcileRequest(apply=apply, reason=reason)
        return await self._collect("Reconcile", request, "differences")

    async def _collect(self, method: str, request: Any, field: str, limit: int | None = None) -> list[Any]:
        items: list[Any] = []
        while limit is None or len(items) < limit:
            if hasattr(request, "page_size"):
                request.page_size = 1000 if limit is None else min(limit - len(items), 1000)
            page = await call_with_retries(self._transport, method, request)
            items += getattr(page, field)
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        return items


def _to_app_search(state: str, search_filter: pb.SearchFilter) -> pb.SearchAppsRequest:
    condition = enum_value("state", state, APP_CONDITIONS) if state else pb.APP_CONDITION_UNSPECIFIED
    return pb.SearchAppsRequest(filter=search_filter, condition=condition)


def _to_filter(
    tenant: str, text: str, labels: Mapping[str, str] | None, running_longer_than: timedelta | None
) -> pb.SearchFilter:
    search_filter = pb.SearchFilter(tenant=tenant, text=text, labels=labels)
    if running_longer_than is not None:
        search_filter.running_longer_than.FromTimedelta(running_longer_than)
    return search_filter
