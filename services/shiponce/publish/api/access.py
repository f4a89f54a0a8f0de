"""Decides who may call what.

A service token may do anything. A project token may do what its scope allows, on its one project.
"""

import contextlib
import math
import secrets
import time
from typing import Any, NamedTuple

import grpc
import jwt

from shiponce import keys
from shiponce.publish.settings import DAY, PublishSettings
from shiponce.publish.snapshots import get_deployment, no_such_deployment
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, failed_precondition, invalid
from shiponce.rpc.guard import is_one_of, token_expired, unauthenticated
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH, CreateTokenRequest, CreateTokenResponse

DEFAULT_TTL_SECONDS = 900
MAX_TTL_SECONDS = DAY
_AUDIENCE = "shiponce"
_SCOPE_NAMES: dict[int, str] = {SCOPE_WATCH: "watch", SCOPE_PUBLISH: "publish"}

# The scopes of the project tokens that may watch, that may publish, and that may do what only a service token may.
WATCH = ("watch", "publish")
PUBLISH = ("publish",)
SERVICE = ()
# For each method: the scopes that may call it, and the request's field that must belong to the token's project.
RULES: dict[str, tuple[tuple[str, ...], str | None]] = {
    "GetApp": (WATCH, "project_id"),
    "GetAppOutput": (WATCH, "project_id"),
    "GetDeployment": (WATCH, "deployment_id"),
    "ListApps": (WATCH, None),  # Its handler lists only the token's project.
    "ListDeployments": (WATCH, "project_id"),
    "ListVariables": (WATCH, "project_id"),
    "WatchApp": (WATCH, "project_id"),
    "WatchDeployment": (WATCH, "deployment_id"),
    "ServerReflectionInfo": (WATCH, None),
    "UploadSource": (PUBLISH, None),
    "Publish": (PUBLISH, "project_id"),
    "PublishKeepingLabels": (PUBLISH, "project_id"),
    "PublishWithoutCache": (PUBLISH, "project_id"),
    "CancelDeployment": (PUBLISH, "deployment_id"),
    "RollbackApp": (PUBLISH, "project_id"),
    "CreateToken": (SERVICE, None),
    "DeleteApp": (SERVICE, None),
    "RegisterApp": (SERVICE, None),
    "RenameApp": (SERVICE, None),
    "UpdateVariables": (SERVICE, None),
}


class Grant(NamedTuple):
    """What a project token allows."""

    project_id: str
    scope: str
    expiry: int  # In seconds since the epoch.


class Access:
    """Makes project tokens, and checks the token of every call."""

    def __init__(self, settings: PublishSettings, database: Database) -> None:
        self._database = database
        self._service_tokens = [settings.token, *settings.extra_tokens]
        self._keys = [keys.derive(key, "tokens") for key in settings.secret_key]

    def create_token(self, request: CreateTokenRequest) -> CreateTokenResponse:
        fields.check_id("project_id", request.project_id)
        if request.scope not in _SCOPE_NAMES:
            raise invalid("scope", "must be SCOPE_WATCH or SCOPE_PUBLISH.")
        seconds = request.ttl.seconds + request.ttl.nanos / 1e9 if request.HasField("ttl") else DEFAULT_TTL_SECONDS
        if not 0 < seconds <= MAX_TTL_SECONDS:
            raise invalid("ttl", "must be more than zero, and at most 24 hours.")
        if not self._keys:
            raise failed_precondition(
                "Project tokens are signed. Set SHIPONCE_SECRET_KEY on the Publish service first."
            )
        expiry = math.ceil(time.time() + seconds)
        claims = {"aud": _AUDIENCE, "sub": request.project_id, "scope": _SCOPE_NAMES[request.scope], "exp": expiry}
        # The console tells agents apart by their tokens, so two that are made in the same second must differ.
        claims["jti"] = secrets.token_urlsafe(12)
        response = CreateTokenResponse(token=jwt.encode(claims, self._keys[0], "HS256"))
        response.expire_time.FromSeconds(expiry)
        return response

    def grant(self, token: str) -> Grant | None:
        """Returns None for a service token, which has no limits. Raises a Refusal if the token is not valid."""
        if is_one_of(token, self._service_tokens):
            return None
        for key in self._keys:  # A token that was signed with an older key stays valid while that key is listed.
            with contextlib.suppress(jwt.InvalidTokenError):
                try:
                    required = {"require": ["sub", "scope", "exp"]}
                    claims = jwt.decode(token, key, ["HS256"], required, audience=_AUDIENCE)  # type: ignore[arg-type]
                except jwt.ExpiredSignatureError:
                    raise token_expired() from None
                return Grant(claims["sub"], claims["scope"], claims["exp"])
        raise unauthenticated("SHIPONCE_TOKEN, or a project token")

    async def authorize(self, method: str, token: str, request: Any) -> float | None:
        """Returns the seconds until the token expires, if it ever does. Raises a Refusal if it may not call."""
        grant = self.grant(token)
        if grant is None:
            return None
        name = method.rpartition("/")[2]
        scopes, field = RULES.get(name, (SERVICE, None))
        if grant.scope not in scopes:
            needed = "a token with publish scope" if scopes else "the service token"
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, f"A {grant.scope} token cannot call {name}. Use {needed}.")
        if field == "project_id" and request.project_id != grant.project_id:
            message = f"This token is for the project {grant.project_id}. Name that one, or get another token."
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, message)
        if field == "deployment_id":
            fields.check_id(field, request.deployment_id)
            if (await get_deployment(self._database, request.deployment_id)).project_id != grant.project_id:
                # PERMISSION_DENIED would tell the caller that another project has a deployment with this id.
                raise no_such_deployment(request.deployment_id)
        return grant.expiry - time.time()
