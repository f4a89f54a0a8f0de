"""Signs callers in, and makes SDK clients with their tokens. Only the Publish service checks a token."""

import hmac
from collections.abc import Mapping
from contextlib import suppress

import jwt
from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import AsyncClient, Unauthenticated, connection
from shiponce.client.key_format import scope_of_key
from shiponce.console import bodies, to_json
from shiponce.console.settings import ConsoleSettings

# This is short so that a page soon learns of an outage. The page then tells its user, and retries by itself.
RETRY_SECONDS = 3
# Programs that read /api/session know only "service", "publish" and "watch", so it gives the nearest of those.
_OLDER_SCOPES = {"manage": "publish", "read": "watch", "preview": "watch"}


class _SignInBody(bodies.Body):
    code: str


def settings_of(request: Request) -> ConsoleSettings:
    settings: ConsoleSettings = request.app.state.settings
    return settings


def client_for(request: Request) -> AsyncClient:
    """Returns a client with the caller's token. All callers share one gRPC channel."""
    return AsyncClient(
        settings_of(request).publish_address,
        token=bearer_token(request.headers),
        channel=request.app.state.channel,
        retry_seconds=RETRY_SECONDS,
        reconnect_seconds=RETRY_SECONDS,
    )


async def token_scope(request: Request) -> to_json.Json:
    """Returns the scope and project of the caller's token, or raises if the Publish service refuses the token.

    The signature is not verified here, because the call to the service has just verified it.
    """
    if scope := scope_of_key(bearer_token(request.headers)):
        caller = await client_for(request).get_caller()
        return {"scope": scope, "projectId": caller.project_id or None, "tenant": caller.tenant or None}
    await client_for(request).list_apps(page_size=1)
    with suppress(jwt.InvalidTokenError, KeyError):
        claims = jwt.decode(bearer_token(request.headers), options={"verify_signature": False})
        return {"scope": claims["scope"], "projectId": claims["sub"]}
    return {"scope": "service", "projectId": None}


async def get_session(request: Request) -> JSONResponse:
    session = await token_scope(request)
    scope = _OLDER_SCOPES.get(session["scope"], session["scope"])
    return JSONResponse(session | {"scope": scope, "maxSourceBytes": settings_of(request).max_source_bytes})


async def sign_in(request: Request) -> JSONResponse:
    """Exchanges the code in the link that `shiponce dev` prints for the service token."""
    settings = settings_of(request)
    body = await bodies.read(request, _SignInBody)
    code = settings.console_sign_in_code
    if not code or not hmac.compare_digest(body.code.encode(), code.encode()):
        raise Unauthenticated("This sign-in link is out of date. Use the one that `shiponce dev` printed last.")
    return JSONResponse({"token": settings.token})


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated("Sign in first, or send a token as `Authorization: Bearer <token>`.")
    try:
        return connection.clean_token(token)
    except ValueError as error:
        raise Unauthenticated(str(error)) from None
