"""Lists the audit log."""

import json

from shiponce.publish.api import paging
from shiponce.publish.api.callers import Caller
from shiponce.publish.messages import to_timestamp
from shiponce.publish.store import audit
from shiponce.publish.store.database import Database, Row
from shiponce.rpc import fields
from shiponce.v1.audit_pb2 import AuditEntry, ListAuditEntriesRequest, ListAuditEntriesResponse


async def list_entries(
    database: Database, request: ListAuditEntriesRequest, caller: Caller
) -> ListAuditEntriesResponse:
    fields.check_project_or_tenant(request.project_id, request.tenant)
    project_id, tenant = caller.narrow(request.project_id, request.tenant)
    statement = audit.ENTRIES_OF_PROJECT if project_id else audit.ENTRIES_OF_TENANT if tenant else audit.ENTRIES
    size = paging.page_size(request.page_size)
    before = paging.number_from_token(request.page_token)
    rows = await database.run(statement, project_id=project_id, tenant=tenant, before=before, limit=size + 1)
    page = paging.truncate_to_page_bytes(map(_to_entry, rows[:size]))
    next_token = str(rows[len(page) - 1]["id"]) if len(rows) > len(page) else ""
    return ListAuditEntriesResponse(entries=page, next_page_token=next_token)


def _to_entry(row: Row) -> AuditEntry:
    return AuditEntry(
        time=to_timestamp(row["time"]),
        action=row["action"],
        credential=row["credential"],
        project_id=row["project_id"],
        tenant=row["tenant"],
        details=json.loads(row["details"]),
    )
