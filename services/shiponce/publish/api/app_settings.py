"""An operator's changes to an app that need no deployment: its tenant, its URL, and whether it is frozen."""

from shiponce.publish.api.callers import Caller
from shiponce.publish.messages import to_app
from shiponce.publish.snapshots import get_app, no_such_app
from shiponce.publish.store import apps, reads
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.rpc import fields
from shiponce.rpc.errors import failed_precondition, invalid
from shiponce.v1.publish_pb2 import App, FreezeAppRequest, UnfreezeAppRequest, UpdateAppRequest


async def update(database: Database, request: UpdateAppRequest, caller: Caller) -> App:
    _check_common_fields(request)
    fields.check_optional_id("tenant", request.tenant)
    tenant = request.tenant if request.HasField("tenant") else None
    url = request.url if request.HasField("url") else None
    if tenant is None and url is None:
        raise invalid("tenant", "or url must be set. Name what to change.")
    if url is not None:
        fields.check_url(url)
        await get_app(database, request.project_id)  # This raises NOT_FOUND if the app does not exist.
    else:
        await database.run(apps.ADD_PROJECT, project_id=request.project_id)

    entry = entry_parameters(
        caller.credential, tenant="(none)" if tenant == "" else request.tenant, url=request.url, reason=request.reason
    )
    (app,) = await database.run(apps.UPDATE_APP, project_id=request.project_id, new_tenant=tenant, url=url, **entry)
    if url is not None and not app["is_registered"]:
        raise failed_precondition(
            "Nothing changed: only a registered app's URL can be set. This app's comes from its back end. "
            "To change it, rename the app, or correct the back end and publish."
        )
    return await _get_project(database, request.project_id)


async def freeze(database: Database, request: FreezeAppRequest, caller: Caller) -> App:
    _check_common_fields(request)
    entry = entry_parameters(caller.credential, reason=request.reason)
    await database.run(apps.FREEZE, project_id=request.project_id, reason=request.reason, **entry)
    app = await get_app(database, request.project_id)
    if not app.HasField("freeze"):
        raise failed_precondition("The app was deleted or unfrozen at the same moment. Read its status.")
    return app


async def unfreeze(database: Database, request: UnfreezeAppRequest, caller: Caller) -> App:
    """A freeze outlasts a delete, so this also works on an app that no longer exists."""
    _check_common_fields(request)
    entry = entry_parameters(caller.credential, reason=request.reason)
    await database.run(apps.UNFREEZE, project_id=request.project_id, **entry)
    return await _get_project(database, request.project_id)


def _check_common_fields(request: UpdateAppRequest | FreezeAppRequest | UnfreezeAppRequest) -> None:
    fields.check_id("project_id", request.project_id)
    fields.check_text("reason", request.reason)


async def _get_project(database: Database, project_id: str) -> App:
    row = await database.first_row(reads.PROJECT, project_id=project_id)
    if row is None:
        raise no_such_app(project_id)
    return to_app(row)
