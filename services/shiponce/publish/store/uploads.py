"""The statements that record which sources the source store holds, and when each was last used."""

from datetime import timedelta

from sqlalchemy import Interval, Text, and_, case, delete, func, null, select, update
from sqlalchemy.dialects.postgresql import ARRAY, insert

from shiponce.publish.store.expressions import ago, constant, integer_parameter, key_to_lock, parameter
from shiponce.publish.store.refusals import UNASSIGNED_PREFIX
from shiponce.publish.store.schema import apps, sources, upload_slots

# A removal that began longer ago than this counts as given up. It is passed as the parameter `lease`.
REMOVAL_LEASE = timedelta(seconds=30)
# An upload of a source that is being removed waits only until the lease is over, so a removal must end well before.
REMOVAL_SECONDS = REMOVAL_LEASE.total_seconds() / 2

# A fresh source is so young that retention cannot remove it between a publish's read and its claim.
source_is_fresh = and_(sources.c.delete_time.is_(None), sources.c.use_time > ago("half_source_retention"))

# Keeps a source for another retention period. It returns no row if the source is not stored, or is being removed.
RENEW = (
    update(sources)
    .where(sources.c.digest == key_to_lock("digest"), sources.c.delete_time.is_(None))
    .values(use_time=func.now())
    .returning(sources.c.digest)
)

# The account of the credential that uploads, which has a project or a tenant. It is NULL for a service token.
_account = func.coalesce(
    parameter("uploading_tenant"),
    select(apps.c.tenant).where(apps.c.project_id == parameter("uploading_project")).scalar_subquery(),
    constant(UNASSIGNED_PREFIX).concat(parameter("uploading_project")),
)
_new_source = insert(sources).values(
    digest=key_to_lock("digest"),
    delete_time=ago("lease"),
    size=integer_parameter("size"),
    account=_account,
    project_id=parameter("uploading_project"),
)

# Runs before a source is put in the store, and keeps retention from beginning to remove it. Until FINISH_UPLOAD, a new
# source looks like one whose removal was given up. So no publish can use it, and retention removes what an
# interrupted upload leaves behind.
BEGIN_UPLOAD = _new_source.on_conflict_do_update(
    index_elements=["digest"],
    # Bytes that are stored already stay with the account that has them.
    set_={
        "use_time": func.now(),
        "size": _new_source.excluded.size,
        "account": func.coalesce(sources.c.account, _new_source.excluded.account),
        "project_id": case((sources.c.account.is_(None), _new_source.excluded.project_id), else_=sources.c.project_id),
    },
).returning((sources.c.delete_time > ago("lease")).label("is_being_removed"), sources.c.tree_digest)

# An upload that got no tree digest keeps the one that a simultaneous upload of the same bytes has stored.
_tree_digest = func.coalesce(parameter("tree_digest"), sources.c.tree_digest)
FINISH_UPLOAD = (
    insert(sources)
    .values(digest=key_to_lock("digest"), tree_digest=parameter("tree_digest"))
    .on_conflict_do_update(
        index_elements=["digest"], set_={"use_time": func.now(), "delete_time": null(), "tree_digest": _tree_digest}
    )
)

_slot_expiry = func.now() + parameter("lease", Interval)
# A trigger fails this if the account has as many uploads in progress as its limit allows.
TAKE_SLOT = insert(upload_slots).values(id=key_to_lock("slot_id"), account=_account, expire_time=_slot_expiry)
FREE_SLOT = delete(upload_slots).where(upload_slots.c.id == key_to_lock("slot_id"))
_held = select(upload_slots.c.id).where(upload_slots.c.id == func.any(parameter("slot_ids", ARRAY(Text))))
_unlocked = func.array(_held.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
RENEW_SLOTS = update(upload_slots).where(upload_slots.c.id == func.any(_unlocked)).values(expire_time=_slot_expiry)
