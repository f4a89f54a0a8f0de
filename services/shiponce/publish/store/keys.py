"""The statements for keys, and for the revocations that tell other replicas when a credential has lost access."""

from datetime import timedelta

from sqlalchemy import Interval, LargeBinary, exists, func, insert, select, true, update

from shiponce.publish.store.audit import entry_for
from shiponce.publish.store.expressions import Expression, Query, integer_parameter, key_to_lock, parameter
from shiponce.publish.store.schema import Time, apps, keys, limits, revocations

# This is longer than a project token lasts, so a purge is remembered until every token that it ended has expired.
REVOCATION_RETENTION = timedelta(hours=25)


def _generation_of(project_id: Expression) -> Expression:
    return func.coalesce(select(apps.c.token_generation).where(apps.c.project_id == project_id).scalar_subquery(), 0)


_created = (
    insert(keys)
    .values(
        id=key_to_lock("key_id"),
        secret_hash=parameter("secret_hash", LargeBinary),
        **{name: parameter(name) for name in ("project_id", "tenant", "scope", "name")},
        token_generation=_generation_of(parameter("project_id")),
        expire_time=func.now() + parameter("ttl", Interval),
    )
    .returning(keys)
    .cte("created")
)
CREATE = select(_created).add_cte(entry_for(_created, "create_key"))

_revoked = (
    update(keys)
    .where(keys.c.id == key_to_lock("key_id"), keys.c.revoke_time.is_(None))
    .values(revoke_time=func.now())
    .returning(*keys.c["id", "project_id", "tenant"])
    .cte("revoked")
)
REVOKE = insert(revocations).from_select(["key_id"], select(_revoked.c.id)).add_cte(entry_for(_revoked, "revoke_key"))
KEY = select(keys).where(keys.c.id == parameter("key_id"))

_is_usable = (
    keys.c.secret_hash == parameter("secret_hash", LargeBinary),
    keys.c.revoke_time.is_(None),
    func.coalesce(keys.c.expire_time > func.now(), true()),
    # This refuses a key that was made in the instant of a purge, which could not see it to revoke it.
    keys.c.token_generation == _generation_of(keys.c.project_id),
)
# A locked key is skipped, so that no call waits only to record its use.
_unlocked = select(keys.c.id).where(*_is_usable).with_for_update(of=keys, skip_locked=True).correlate(None)
# Returns the key that has this secret, if it is still valid, and records its use.
USE = (
    select(keys)
    .where(*_is_usable)
    .add_cte(update(keys).where(keys.c.id == _unlocked.scalar_subquery()).values(last_use_time=func.now()).cte("used"))
)


def _oldest_first(*conditions: Expression) -> Query:
    page = select(keys).where(keys.c.id > parameter("after"), *conditions)
    return page.order_by(keys.c.id).limit(integer_parameter("limit"))  # An id starts with the time.


KEYS = _oldest_first()
KEYS_OF_PROJECT = _oldest_first(keys.c.project_id == parameter("project_id"))
KEYS_OF_TENANT = _oldest_first(keys.c.tenant == parameter("tenant"))

_now = select(
    func.now().label("now"), exists().where(limits.c.name == "uploads_at_once").label("uploads_are_limited")
).subquery()
_since = func.coalesce(parameter("since", Time), func.now() - parameter("retention", Interval))
# The revocations after `since`, or all within `retention` if that is NULL. Every row also has `now` and
# `uploads_are_limited`. If there are no revocations, it returns one row with only those two set.
REVOCATIONS = select(_now, revocations).select_from(_now.outerjoin(revocations, revocations.c.time > _since))
