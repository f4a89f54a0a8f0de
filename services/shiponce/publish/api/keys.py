"""Creates, lists and revokes keys."""

import hashlib
import secrets
from datetime import timedelta

from shiponce.publish import ids
from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.messages import to_timestamp
from shiponce.publish.store import apps, keys
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database, Row
from shiponce.rpc import fields
from shiponce.rpc.errors import invalid, not_found
from shiponce.v1 import keys_pb2 as wire

MAX_TTL = timedelta(days=3650)
_SCOPES = {name.removeprefix("KEY_SCOPE_").lower(): value for name, value in wire.KeyScope.items() if value}
_SCOPE_NAMES = {value: name for name, value in _SCOPES.items()}


def hash_of(secret: str) -> bytes:
    """A secret has 256 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(secret.encode()).digest()


async def create(database: Database, request: wire.CreateKeyRequest, caller: Caller) -> wire.CreateKeyResponse:
    fields.check_project_or_tenant(request.project_id, request.tenant)
    fields.check_text("name", request.name)
    scope = _SCOPE_NAMES.get(request.scope)
    if scope is None:
        raise invalid("scope", f"must be one of {', '.join(_SCOPES)}.")
    if scope == "read" and (request.project_id or request.tenant):
        raise invalid("scope", "read is for all apps. For one project or tenant, use watch.")
    if scope != "read" and not (request.project_id or request.tenant):
        raise invalid("project_id", f"or tenant must be set for a {scope} key. Only a read key is for all apps.")
    ttl = None
    if request.HasField("ttl"):
        if not 0 < request.ttl.seconds + request.ttl.nanos / 1e9 <= MAX_TTL.total_seconds():
            raise invalid("ttl", "must be more than zero, and at most ten years.")
        ttl = request.ttl.ToTimedelta()

    if request.project_id:  # This lets a purge find the project, and end the key, even if it is never published.
        await database.run(apps.ADD_PROJECT, project_id=request.project_id)
    key_id = ids.new_id("key")
    secret = f"shiponce_{scope}_{secrets.token_hex(32)}"  # client/key_format.py reads this form.
    (key,) = await database.run(
        keys.CREATE,
        key_id=key_id,
        secret_hash=hash_of(secret),
        project_id=request.project_id or None,
        tenant=request.tenant or None,
        scope=scope,
        name=request.name,
        ttl=ttl,
        **entry_parameters(caller.credential, key_id=key_id, scope=scope, name=request.name),
    )
    return wire.CreateKeyResponse(key=_to_key(key), secret=secret)


async def list_keys(database: Database, request: wire.ListKeysRequest) -> wire.ListKeysResponse:
    fields.check_project_or_tenant(request.project_id, request.tenant)
    size = paging.page_size(request.page_size)
    statement = keys.KEYS_OF_PROJECT if request.project_id else keys.KEYS_OF_TENANT if request.tenant else keys.KEYS
    after = paging.id_from_token(request.page_token)
    rows = await database.run(
        statement, project_id=request.project_id, tenant=request.tenant, after=after, limit=size + 1
    )
    next_token = rows[size - 1]["id"] if len(rows) > size else ""
    return wire.ListKeysResponse(keys=map(_to_key, rows[:size]), next_page_token=next_token)


async def revoke(database: Database, request: wire.RevokeKeyRequest, caller: Caller) -> wire.Key:
    if not request.key_id.startswith("key-"):  # This message does not quote the field, which may hold a secret.
        raise invalid("key_id", 'must be the id of a key, which starts with "key-". List the keys to find it.')
    fields.check_id("key_id", request.key_id)
    fields.check_text("reason", request.reason)
    entry = entry_parameters(caller.credential, key_id=request.key_id, reason=request.reason)
    await database.run(keys.REVOKE, key_id=request.key_id, **entry)
    key = await database.first_row(keys.KEY, key_id=request.key_id)
    if key is None:
        raise not_found(f"There is no key {request.key_id}. List the keys to find its id.")
    return _to_key(key)


def describe(caller: Caller) -> wire.GetCallerResponse:
    return wire.GetCallerResponse(
        credential=caller.credential,
        scope=_SCOPES.get(caller.scope, wire.KEY_SCOPE_UNSPECIFIED),
        project_id=caller.project_id or "",
        tenant=caller.tenant or "",
    )


def _to_key(row: Row) -> wire.Key:
    key = wire.Key(
        id=row["id"],
        project_id=row["project_id"],
        tenant=row["tenant"],
        scope=_SCOPES.get(row["scope"], wire.KEY_SCOPE_UNSPECIFIED),
        name=row["name"],
    )
    for name in ("create_time", "expire_time", "revoke_time", "last_use_time"):
        if row[name]:
            getattr(key, name).CopyFrom(to_timestamp(row[name]))
    return key
