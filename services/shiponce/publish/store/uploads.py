"""Which sources the source store holds, and when each was last wanted."""

from sqlalchemy import and_, case, func, null, update
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.schema import sources
from shiponce.publish.store.sql import ago, arg

# Too young for retention to take before a publish that has just read this gets its claim.
source_is_fresh = and_(sources.c.delete_time.is_(None), sources.c.use_time > ago("half_source_retention"))

# Keeps a source for another period, unless its removal has begun. No row means that it is not stored.
USE = (
    update(sources)
    .where(sources.c.digest == arg("digest"))
    .values(use_time=case((sources.c.delete_time.is_(None), func.now()), else_=sources.c.use_time))
    .returning((func.now() - sources.c.delete_time).label("deleting_for"))
)

STORED = (
    insert(sources)
    .values(digest=arg("digest"))
    .on_conflict_do_update(index_elements=["digest"], set_={"use_time": func.now(), "delete_time": null()})
)
