"""Encrypts the stored variables again under the first secret key, so that the older keys can be dropped.

Apps come first, and then deployments from the oldest. A deployment copies its variables from its app or from an older
deployment, so one that starts meanwhile is either reached later, or has a copy that is already under the first key.
"""

import time

from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.api.tokens import MAX_TTL_SECONDS
from shiponce.publish.store import rekeying
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.publish.store.variables import MissingSecretKey, VariableStore
from shiponce.rpc.errors import failed_precondition
from shiponce.v1.maintenance_pb2 import RekeyRequest, RekeyResponse

ROWS_PER_CALL = 500
# For each table: the statement that reads a page, the one that replaces a row's variables, and the primary key's name.
_TABLES = {
    "apps": (rekeying.APPS, rekeying.REPLACE_APPS, "project_id"),
    "deployments": (rekeying.DEPLOYMENTS, rekeying.REPLACE_DEPLOYMENTS, "id"),
}


async def rekey(database: Database, variables: VariableStore, request: RekeyRequest, caller: Caller) -> RekeyResponse:
    """The page token is a table's name, "/", and the primary key of the last row that was read from it."""
    table, _, after = (request.page_token or "apps/").partition("/")
    if table not in _TABLES:
        raise paging.invalid_page_token()
    paging.id_from_token(after)
    await _check_replicas(database, variables)
    if not request.page_token:
        await database.run(rekeying.RECORD, **entry_parameters(caller.credential))

    read, replace, key_name = _TABLES[table]
    rows = await database.run(read, after=after, limit=ROWS_PER_CALL)
    response = RekeyResponse()
    for row in rows:
        try:
            columns = row["variables"] and variables.under_first_key(row["variables"])
        except MissingSecretKey:
            response.unreadable_project_ids.append(row["project_id"])
            continue
        # If the row has changed since it was read, its variables are gone or were written with the first key.
        if columns and await database.run(replace, seen=row["variables"], **columns, **{key_name: row["key"]}):
            response.reencrypted += 1

    # A deployment that started during this call may have copied one of these rows before it was replaced. So if any
    # row was replaced, one more call follows, which finds such a deployment.
    if len(rows) == ROWS_PER_CALL or response.reencrypted:
        response.next_page_token = f"{table}/{rows[-1]['key']}"
    elif table == "apps":
        response.next_page_token = "deployments/"
    response.tokens_expire_time.FromSeconds(int(time.time()) + MAX_TTL_SECONDS)
    return response


async def _check_replicas(database: Database, variables: VariableStore) -> None:
    if not variables.can_encrypt:
        raise failed_precondition("There is no key to encrypt with. Set SHIPONCE_SECRET_KEY on the Publish service.")
    if others := await database.run(rekeying.OTHER_REPLICAS):
        raise failed_precondition(
            f"The replica {others[0]['name']} encrypts with another key than this one. Put the new key first in "
            "SHIPONCE_SECRET_KEY on every replica, restart them, and run this again. If that replica has just "
            "stopped, wait a few seconds."
        )
