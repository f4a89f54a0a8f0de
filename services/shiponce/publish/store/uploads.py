"""The statements that record which sources the source store holds, and when each was last used."""

from datetime import timedelta

from sqlalchemy import and_, func, null, update
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.expressions import ago, key_to_lock, parameter
from shiponce.publish.store.schema import sources

# A removal that began longer ago than this counts as given up. It is passed as the parameter `lease`.
REMOVAL_LEASE = timedelta(seconds=30)

# A fresh source is so young that retention cannot remove it between a publish's read and its claim.
source_is_fresh = and_(sources.c.delete_time.is_(None), sources.c.use_time > ago("half_source_retention"))

# Keeps a source for another retention period. It returns no row if the source is not stored, or is being removed.
RENEW = (
    update(sources)
    .where(sources.c.digest == key_to_lock("digest"), sources.c.delete_time.is_(None))
    .values(use_time=func.now())
    .returning(sources.c.digest)
)

# Runs before a source is put in the store, and keeps retention from beginning to remove it. Until FINISH_UPLOAD, a new
# source looks like one whose removal was given up. So no publish can use it, and retention removes what an
# interrupted upload leaves behind.
BEGIN_UPLOAD = (
    insert(sources)
    .values(digest=key_to_lock("digest"), delete_time=ago("lease"))
    .on_conflict_do_update(index_elements=["digest"], set_={"use_time": func.now()})
    .returning((sources.c.delete_time > ago("lease")).label("is_being_removed"), sources.c.tree_digest)
)

# An upload that got no tree digest keeps the one that a simultaneous upload of the same bytes has stored.
_tree_digest = func.coalesce(parameter("tree_digest"), sources.c.tree_digest)
FINISH_UPLOAD = (
    insert(sources)
    .values(digest=key_to_lock("digest"), tree_digest=parameter("tree_digest"))
    .on_conflict_do_update(
        index_elements=["digest"], set_={"use_time": func.now(), "delete_time": null(), "tree_digest": _tree_digest}
    )
)
