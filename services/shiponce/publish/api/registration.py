"""Records an app that was online before shiponce."""

import re

import grpc
from asyncpg import UniqueViolationError

from shiponce.publish.api.callers import Caller
from shiponce.publish.api.starting import check_app_slug
from shiponce.publish.claims.plans import slug_taken
from shiponce.publish.messages import to_app
from shiponce.publish.store import apps, reads
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, invalid
from shiponce.v1.publish_pb2 import App, RegisterAppRequest

# An http or https URL that has a host, and no spaces or control characters.
_URL = re.compile(r"https?://[^\s/?#\x00-\x1f\x7f-\x9f][^\s\x00-\x1f\x7f-\x9f]{0,2000}", re.IGNORECASE)


async def register(database: Database, request: RegisterAppRequest, caller: Caller) -> App:
    """Registering the same app again is no error, so a caller may safely retry."""
    fields.check_id("project_id", request.project_id)
    check_app_slug("slug", request.slug)
    check_url(request.url)
    entry = entry_parameters(caller.credential, slug=request.slug, url=request.url)
    try:
        await database.run(apps.REGISTER, project_id=request.project_id, slug=request.slug, url=request.url, **entry)
    except UniqueViolationError:
        raise slug_taken(request.slug) from None
    app = await database.first_row(reads.APP, project_id=request.project_id)
    if app is None or (app["slug"], app["url"]) != (request.slug, request.url):
        message = (
            "This project exists already, with another slug or URL. Publish it, update its URL, or delete it first."
        )
        raise Refusal(grpc.StatusCode.ALREADY_EXISTS, message)
    return to_app(app)


def check_url(url: str) -> None:
    if not _URL.fullmatch(url):
        raise invalid("url", "must be an http or https URL of at most 2,000 characters, without spaces.")
