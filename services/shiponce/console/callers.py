"""Who is calling. The Publish service judges every token: the console only passes it on."""

import hmac
from contextlib import suppress

import jwt
from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import AsyncClient, ConfigurationError, Unauthenticated
from shiponce.console import bodies, shapes
from shiponce.console.settings import ConsoleSettings

# Short, so that a page learns of an outage, says so, and goes on trying by itself.
PATIENCE_SECONDS = 3


class _Code(bodies.Body):
    code: str


def settings_of(request: Request) -> ConsoleSettings:
    settings: ConsoleSettings = request.app.state.settings
    return settings


def client_for(request: Request) -> AsyncClient:
    """A client with the caller's token, on the channel that all callers share."""
    try:
        return AsyncClient(
            settings_of(request).publish_address,
            token=_token(request),
            channel=request.app.state.channel,
            retry_seconds=PATIENCE_SECONDS,
            reconnect_seconds=PATIENCE_SECONDS,
        )
    except ConfigurationError as error:
        raise Unauthenticated(str(error)) from None


async def grant_of(request: Request) -> shapes.Json:
    """What the caller's token allows, once the Publish service has accepted it. It guides pages, and admits nobody."""
    await client_for(request).list_apps(page_size=1)
    with suppress(jwt.InvalidTokenError, KeyError):
        claims = jwt.decode(_token(request), options={"verify_signature": False})
        return {"scope": claims["scope"], "projectId": claims["sub"]}
    return {"scope": "service", "projectId": None}


async def get_session(request: Request) -> JSONResponse:
    return JSONResponse(await grant_of(request) | {"maxSourceBytes": settings_of(request).max_source_bytes})


async def sign_in(request: Request) -> JSONResponse:
    settings, given = settings_of(request), await bodies.read(request, _Code)
    code = settings.console_sign_in_code
    if not code or not hmac.compare_digest(given.code.encode(), code.encode()):
        raise Unauthenticated("This sign-in link is out of date. Use the one that `shiponce dev` printed last.")
    return JSONResponse({"token": settings.token})


def _token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated("Sign in first, or send a token as `Authorization: Bearer <token>`.")
    return token.strip()
