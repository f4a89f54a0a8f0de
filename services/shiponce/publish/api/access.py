"""Who may call what. A service token may do anything; a project token, what its scope allows on its one project."""

import contextlib
import math
import time
from typing import Any, NamedTuple

import grpc
import jwt

from shiponce import keys
from shiponce.publish.api.listings import Snapshots, no_such_deployment
from shiponce.publish.settings import DAY, PublishSettings
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, failed_precondition, invalid
from shiponce.rpc.guard import is_one_of, token_expired, unauthenticated
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH, CreateTokenRequest, CreateTokenResponse

DEFAULT_TTL_SECONDS, MAX_TTL_SECONDS = 900, DAY
_AUDIENCE = "shiponce"
_SCOPE_NAMES: dict[int, str] = {SCOPE_WATCH: "watch", SCOPE_PUBLISH: "publish"}

WATCH, PUBLISH, SERVICE = ("watch", "publish"), ("publish",), ()
# For each method: the scopes that may call it, and the request's field that must belong to the token's project.
RULES: dict[str, tuple[tuple[str, ...], str | None]] = {
    "GetApp": (WATCH, "project_id"),
    "GetAppOutput": (WATCH, "project_id"),
    "GetDeployment": (WATCH, "deployment_id"),
    "ListApps": (WATCH, None),  # its handler lists the one project
    "ListDeployments": (WATCH, "project_id"),
    "ListVariables": (WATCH, "project_id"),
    "WatchApp": (WATCH, "project_id"),
    "WatchDeployment": (WATCH, "deployment_id"),
    "ServerReflectionInfo": (WATCH, None),
    "UploadSource": (PUBLISH, None),
    "Publish": (PUBLISH, "project_id"),
    "CancelDeployment": (PUBLISH, "deployment_id"),
    "RollbackApp": (PUBLISH, "project_id"),
    "CreateToken": (SERVICE, None),
    "DeleteApp": (SERVICE, None),
    "RegisterApp": (SERVICE, None),
    "RenameApp": (SERVICE, None),
    "UpdateVariables": (SERVICE, None),
}


class Grant(NamedTuple):
    project_id: str
    scope: str
    expiry: int


class Access:
    def __init__(self, settings: PublishSettings, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._service_tokens = [settings.token, *settings.extra_tokens]
        self._keys = [keys.derive(key, "tokens") for key in settings.secret_key]

    def mint(self, request: CreateTokenRequest) -> CreateTokenResponse:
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
        response = CreateTokenResponse(token=jwt.encode(claims, self._keys[0], "HS256"))
        response.expire_time.FromSeconds(expiry)
        return response

    def grant(self, token: str) -> Grant | None:
        """What a project token allows. None for a service token."""
        if is_one_of(token, self._service_tokens):
            return None
        for key in self._keys:
            with contextlib.suppress(jwt.InvalidTokenError):
                try:
                    required = {"require": ["sub", "scope", "exp"]}
                    claims = jwt.decode(token, key, ["HS256"], required, audience=_AUDIENCE)  # type: ignore[arg-type]
                except jwt.ExpiredSignatureError:
                    raise token_expired() from None
                return Grant(claims["sub"], claims["scope"], claims["exp"])
        raise unauthenticated("SHIPONCE_TOKEN, or a project token")

    async def authorize(self, method: str, token: str, request: Any) -> float | None:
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
            if (await self._snapshots.deployment(request.deployment_id)).project_id != grant.project_id:
                raise no_such_deployment(request.deployment_id)  # nor does it learn that the id exists
        return grant.expiry - time.time()
