"""Decides who may call what.

A service token may do anything. A project token or a key may do what its scope allows, on the apps that it reaches.
"""

from functools import partial
from typing import Any

from shiponce.client.key_format import scope_of_key
from shiponce.publish.api.callers import CALLER, SERVICE_CALLER, Caller
from shiponce.publish.api.credential_cache import REFRESH_SECONDS, CredentialCache
from shiponce.publish.api.open_streams import OpenStreams
from shiponce.publish.api.tokens import Tokens
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.snapshots import no_such_deployment
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, app_outside_tenant, credential_revoked, permission_denied
from shiponce.rpc.guard import WhileAllowed, is_one_of

# The scopes that may make each kind of call. The first is the narrowest, which a refusal suggests.
WATCH = ("watch", "preview", "publish", "manage", "read")
PREVIEW = ("preview", "publish", "manage")
PUBLISH = ("publish", "manage")
MANAGE = ("manage",)
AUDIT = ("manage", "read")
REPORTS = ("read",)
SERVICE = ()
# For each method: the scopes that may call it, and the request field that names the app or deployment whose access is
# checked. A listing needs no such field, because its handler returns only the apps that the caller may see.
RULES: dict[str, tuple[tuple[str, ...], str | None]] = {
    "GetApp": (WATCH, "project_id"),
    "GetAppOutput": (WATCH, "project_id"),
    "GetCaller": (WATCH, None),
    "GetData": (WATCH, "project_id"),
    "GetDeployment": (WATCH, "deployment_id"),
    "ListApps": (WATCH, None),
    "ListDeployments": (WATCH, "project_id"),
    "ListDomains": (WATCH, "project_id"),
    "ListPreviews": (WATCH, "project_id"),
    "ListVariables": (WATCH, "project_id"),
    "SearchApps": (WATCH, None),
    "SearchDeployments": (WATCH, "optional project_id"),
    "WatchApp": (WATCH, "project_id"),
    "WatchDeployment": (WATCH, "deployment_id"),
    "ServerReflectionInfo": (WATCH, None),
    "UploadSource": (PREVIEW, None),
    "CreatePreview": (PREVIEW, "project_id"),
    "RemovePreview": (PREVIEW, "project_id"),
    "CancelDeployment": (PREVIEW, "deployment_id"),  # Its handler lets a preview key cancel only previews.
    "Publish": (PUBLISH, "project_id"),
    "PublishKeepingLabels": (PUBLISH, "project_id"),
    "PublishWithoutCache": (PUBLISH, "project_id"),
    "PromotePreview": (PUBLISH, "project_id"),
    "RollbackApp": (PUBLISH, "project_id"),
    "RollbackAppWithCurrentVariables": (PUBLISH, "project_id"),
    "RenameApp": (MANAGE, "project_id"),
    "UpdateVariables": (MANAGE, "project_id"),
    "AddDomain": (MANAGE, "project_id"),
    "RemoveDomain": (MANAGE, "project_id"),
    "ExportData": (MANAGE, "project_id"),
    "ImportData": (MANAGE, "project_id"),
    "ListAuditEntries": (AUDIT, "optional project_id"),
    "GetLimits": (REPORTS, None),
    "ListUsage": (REPORTS, None),
    "CreateKey": (SERVICE, None),
    "CreateToken": (SERVICE, None),
    "DeleteApp": (SERVICE, None),
    "ForceRollbackApp": (SERVICE, None),
    "FreezeApp": (SERVICE, None),
    "ListKeys": (SERVICE, None),
    "PurgeApp": (SERVICE, None),
    "Reconcile": (SERVICE, None),
    "RegisterApp": (SERVICE, None),
    "Rekey": (SERVICE, None),
    "ResumeApp": (SERVICE, None),
    "RevokeKey": (SERVICE, None),
    "SetLimits": (SERVICE, None),
    "SuspendApp": (SERVICE, None),
    "UnfreezeApp": (SERVICE, None),
    "UpdateApp": (SERVICE, None),
}
# For these methods, admission checks the tenant (`restrictions.check_tenant`), in a read that it makes anyway. Their
# handlers must not read or change the app before that. A check here would add a round trip for each uncached app.
_TENANT_IS_CHECKED_AT_ADMISSION = ("Publish", "PublishKeepingLabels", "PublishWithoutCache")


class Access:
    """Checks the credential of every call, and that of every open stream again after a revocation."""

    def __init__(self, settings: PublishSettings, database: Database) -> None:
        self._service_tokens = [settings.token, *settings.extra_tokens]
        self._streams = OpenStreams()
        self.tokens = Tokens(settings, database)
        self.cache = CredentialCache(database)
        self.revocations = Periodic("revocations", REFRESH_SECONDS, self.apply_revocations)

    async def authorize(self, method: str, token: str, request: Any) -> WhileAllowed | None:
        """Sets CALLER, or raises a Refusal if the token may not make this call."""
        if is_one_of(token, self._service_tokens):
            CALLER.set(SERVICE_CALLER)
            return None
        check = partial(self._check, method.rpartition("/")[2], token, request)
        caller, project_id = await check()
        CALLER.set(caller)
        return partial(self._streams.run, caller, project_id, check)

    async def apply_revocations(self) -> None:
        """Reads the recent revocations, and ends the open streams that have lost their access."""
        await self.cache.refresh()
        revocations = list(self.cache.unchecked_revocations.values())
        await self._streams.check_again(revocations)
        for checked in revocations:
            self.cache.unchecked_revocations.pop(checked["id"], None)

    async def _check(self, method: str, token: str, request: Any) -> tuple[Caller, str | None]:
        """Returns the caller, and the project that its request is about, if it is about one."""
        caller = await self._authenticate(token)
        scopes, field = RULES.get(method, (SERVICE, None))
        if caller.scope not in scopes:
            raise _scope_too_narrow(caller, method, scopes)
        if caller.tenant and method in _TENANT_IS_CHECKED_AT_ADMISSION:
            return caller, request.project_id
        if field == "project_id" or (field == "optional project_id" and request.project_id):
            if not await self._reaches(caller, request.project_id):
                raise _out_of_reach(caller)
            return caller, request.project_id
        if field == "deployment_id":
            fields.check_id(field, request.deployment_id)
            project_id = await self.cache.project_of(request.deployment_id)
            if not await self._reaches(caller, project_id):
                # PERMISSION_DENIED would tell the caller that another project has a deployment with this id.
                raise no_such_deployment(request.deployment_id)
            return caller, project_id
        return caller, None

    async def _authenticate(self, token: str) -> Caller:
        # A token's signature is checked first, so that a wrong one costs the database nothing.
        from_token = None if scope_of_key(token) else self.tokens.read(token)
        await self.cache.ensure_fresh()
        caller = from_token or await self.cache.read_key(token)
        if self.cache.is_older_than_a_purge(caller):
            raise credential_revoked()
        return caller

    async def _reaches(self, caller: Caller, project_id: str) -> bool:
        if caller.tenant:
            fields.check_id("project_id", project_id)
            return await self.cache.is_assigned(project_id, caller.tenant)
        return caller.project_id in (None, project_id)


def _out_of_reach(caller: Caller) -> Refusal:
    if caller.tenant:
        return app_outside_tenant(caller.tenant)
    return permission_denied(
        f"This {caller.kind} is for the project {caller.project_id}. Check the project, or get another {caller.kind}."
    )


def _scope_too_narrow(caller: Caller, method: str, scopes: tuple[str, ...]) -> Refusal:
    needed = "the service token"
    if "publish" in scopes:  # A token cannot have the scope preview.
        needed = f"a key with {scopes[0]} scope" if caller.kind == "key" else "a token with publish scope"
    elif scopes:  # Only a key can have the other scopes.
        needed = f"a key with {scopes[0]} scope, or the service token"
    return permission_denied(f"A {caller.scope} {caller.kind} cannot call {method}. Use {needed}.")
