"""Which sources the source store holds, and when each was last wanted."""

from sqlalchemy import and_, func, null, update
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.expressions import ago, arg
from shiponce.publish.store.schema import sources

# Too young for retention to take before a publish that has just read this gets its claim.
source_is_fresh = and_(sources.c.delete_time.is_(None), sources.c.use_time > ago("half_source_retention"))

# Keeps a source for another period. No row means that it is not stored, or that its removal has begun.
USE = (
    update(sources)
    .where(sources.c.digest == arg("digest"), sources.c.delete_time.is_(None))
    .values(use_time=func.now())
    .returning(sources.c.digest)
)

# Comes before a source is put, and keeps any new removal off it. Until STORED, a new source looks like one whose
# removal was given up: no publish can use it, and if the upload is cut off, retention clears it away in time.
EXPECT = (
    insert(sources)
    .values(digest=arg("digest"), delete_time=ago("lease"))
    .on_conflict_do_update(index_elements=["digest"], set_={"use_time": func.now()})
    .returning((sources.c.delete_time > ago("lease")).label("is_being_removed"))
)

STORED = (
    insert(sources)
    .values(digest=arg("digest"))
    .on_conflict_do_update(index_elements=["digest"], set_={"use_time": func.now(), "delete_time": null()})
)
