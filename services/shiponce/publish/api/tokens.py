"""Makes and reads project tokens, which are signed and short-lived, and are not stored."""

import hashlib
import math
import secrets
import time

import jwt

from shiponce import keys
from shiponce.publish.api.callers import Caller
from shiponce.publish.settings import DAY, PublishSettings
from shiponce.publish.store import apps
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import failed_precondition, invalid, token_expired, unauthenticated
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH, CreateTokenRequest, CreateTokenResponse

DEFAULT_TTL_SECONDS = 900
MAX_TTL_SECONDS = DAY
_AUDIENCE = "shiponce"
_SCOPE_NAMES: dict[int, str] = {SCOPE_WATCH: "watch", SCOPE_PUBLISH: "publish"}


class Tokens:
    """Creates and verifies project tokens. It signs with the first secret key, and accepts a signature by any."""

    def __init__(self, settings: PublishSettings, database: Database) -> None:
        self._database = database
        self._keys = [keys.derive(key, "tokens") for key in settings.secret_key]

    async def create(self, request: CreateTokenRequest) -> CreateTokenResponse:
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
        app = await self._database.first_row(apps.TOKEN_GENERATION, project_id=request.project_id)
        expiry = math.ceil(time.time() + seconds)
        claims = {"aud": _AUDIENCE, "sub": request.project_id, "scope": _SCOPE_NAMES[request.scope], "exp": expiry}
        # The console tells agents apart by their tokens, so two that are made in the same second must differ.
        claims["jti"] = secrets.token_urlsafe(12)
        # Unlike a time of issue, this says exactly whether the token is older than a purge, whatever the clocks say.
        claims["generation"] = (app and app["token_generation"]) or 0
        response = CreateTokenResponse(token=jwt.encode(claims, self._keys[0], "HS256"))
        response.expire_time.FromSeconds(expiry)
        return response

    def read(self, token: str) -> Caller:
        """Raises a Refusal if the token was not signed here, or has expired."""
        required = {"require": ["sub", "scope", "exp"]}
        for key in self._keys:
            try:
                claims = jwt.decode(token, key, ["HS256"], required, audience=_AUDIENCE)  # type: ignore[arg-type]
            except jwt.ExpiredSignatureError:
                raise token_expired() from None
            except jwt.InvalidTokenError:
                continue
            # The first version's tokens have neither an id nor a generation.
            token_id = claims.get("jti") or hashlib.sha256(token.encode()).hexdigest()[:16]
            return Caller(
                credential=f"token-{token_id}",
                scope=claims["scope"],
                project_id=claims["sub"],
                expiry=claims["exp"],
                token_generation=claims.get("generation", 0),
            )
        raise unauthenticated("SHIPONCE_TOKEN, a key or a project token")
