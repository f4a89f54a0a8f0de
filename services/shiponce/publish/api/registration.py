"""Records an app that was online before shiponce."""

import grpc
from asyncpg import UniqueViolationError

from shiponce.publish.api.callers import Caller
from shiponce.publish.claims.plans import slug_taken
from shiponce.publish.messages import to_app
from shiponce.publish.store import apps, reads
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal
from shiponce.v1.publish_pb2 import App, RegisterAppRequest


async def register(database: Database, request: RegisterAppRequest, caller: Caller) -> App:
    """Registering the same app again is no error, so a caller may safely retry."""
    fields.check_id("project_id", request.project_id)
    fields.check_app_slug("slug", request.slug)
    fields.check_url(request.url)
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
