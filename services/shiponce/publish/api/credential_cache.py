"""What a replica remembers about credentials, so that checking one rarely needs the database.

Whatever takes access away adds a row to `revocations`, in the same statement. Each replica reads the new rows every
second, and drops the cache entries that they affect. If its last read is older than TRUSTED_SECONDS, it must read them
again before it accepts any key or project token.
"""

import time
from datetime import datetime, timedelta

from shiponce.publish.api.callers import Caller
from shiponce.publish.api.keys import hash_of
from shiponce.publish.snapshots import get_deployment
from shiponce.publish.store import apps, keys
from shiponce.publish.store.batches import Batcher
from shiponce.publish.store.database import Database, Row
from shiponce.rpc.errors import credential_revoked
from shiponce.v1.deployment_pb2 import Deployment

REFRESH_SECONDS = 1
TRUSTED_SECONDS = 3
# Cached keys and tenants are dropped this often. That bounds the memory, and makes the next use of each key go to the
# database, which updates its `last_use_time`.
FORGET_SECONDS = 60
# A row's time is when its statement began, and not when it committed. So each read goes back further than a statement
# can last. That also ends a stream that was authorized before a revocation, but opened only after it was first read.
_OVERLAP = timedelta(seconds=20)


class CredentialCache:
    """Remembers valid keys, the tenants of apps, and recent purges."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys_by_hash: dict[bytes, Caller] = {}
        self._tenants_by_project: dict[str, str] = {}
        self._projects_by_deployment: dict[str, str] = {}
        self.tenant_reads: Batcher[apps.TenantLookup] = Batcher(database, apps.TENANTS)
        self._purges_by_project: dict[str, Row] = {}
        # Revocations by id. Any call may run `refresh`, so they are kept here until `Access.apply_revocations` has
        # checked the open streams against them.
        self.unchecked_revocations: dict[int, Row] = {}
        self._read_until: datetime | None = None  # By the database's clock.
        self._trusted_until = 0.0
        self._forget_time = 0.0
        # This rises whenever revocations are applied. If it rises during a lookup, the lookup's answer is not cached,
        # because it may have been read before one of those revocations.
        self.version = 0
        # Whether any limit on uploads is set. It is read with the revocations, which saves each upload a round trip.
        self.uploads_are_limited = False

    async def ensure_fresh(self) -> None:
        if time.monotonic() > self._trusted_until:
            await self.refresh()

    async def refresh(self) -> None:
        """Reads the recent revocations. Call it after making one, so that it applies at once on this replica."""
        began = time.monotonic()
        since = self._read_until - _OVERLAP if self._read_until else None
        rows = await self._database.run(keys.REVOCATIONS, since=since, retention=keys.REVOCATION_RETENTION)
        now = rows[0]["now"]
        revocations = [row for row in rows if row["id"] is not None]
        self._apply(revocations)
        self.unchecked_revocations |= {row["id"]: row for row in revocations}
        if began > self._forget_time:
            self._forget(now)
            self._forget_time = began + FORGET_SECONDS
        self._read_until = now
        self._trusted_until = max(self._trusted_until, began + TRUSTED_SECONDS)
        self.uploads_are_limited = rows[0]["uploads_are_limited"]

    async def read_key(self, secret: str) -> Caller:
        """Raises a Refusal unless the key is valid."""
        secret_hash = hash_of(secret)
        caller = self._keys_by_hash.get(secret_hash)
        if caller is None:
            version = self.version
            key = await self._database.first_row(keys.USE, secret_hash=secret_hash)
            if key is None:
                raise credential_revoked()
            caller = Caller(
                credential=key["id"],
                scope=key["scope"],
                project_id=key["project_id"],
                tenant=key["tenant"],
                expiry=key["expire_time"].timestamp() if key["expire_time"] else None,
                token_generation=key["token_generation"] if key["project_id"] else None,
            )
            if version == self.version:
                self._keys_by_hash[secret_hash] = caller
        if caller.expiry and caller.expiry <= time.time():
            raise credential_revoked()
        return caller

    def is_older_than_a_purge(self, caller: Caller) -> bool:
        purge = self._purges_by_project.get(caller.project_id or "")
        return purge is not None and caller.token_generation < purge["token_generation"]

    async def is_assigned(self, project_id: str, tenant: str) -> bool:
        """Only a positive answer is cached, so that a new assignment takes effect at once on every replica."""
        if self._tenants_by_project.get(project_id) == tenant:
            return True
        version = self.version
        rows = await self.tenant_reads.submit(apps.TenantLookup(project_id))
        if not rows or rows[0]["tenant"] != tenant:
            return False
        self.remember_tenant(project_id, tenant, version)
        return True

    def remember_tenant(self, project_id: str, tenant: str, version: int) -> None:
        """Caches an app's tenant, which has just been read. `version` is this cache's, from before that read."""
        if version == self.version:
            self._tenants_by_project[project_id] = tenant

    async def project_of(self, deployment_id: str) -> str:
        """Raises a Refusal if there is no such deployment."""
        if project_id := self._projects_by_deployment.get(deployment_id):
            return project_id
        deployment = await get_deployment(self._database, deployment_id)
        self.remember_project(deployment)
        return deployment.project_id

    def remember_project(self, deployment: Deployment) -> None:
        """Call it for a deployment that a caller is likely to ask about next. Its project never changes."""
        self._projects_by_deployment[deployment.id] = deployment.project_id

    def _apply(self, revocations: list[Row]) -> None:
        if revocations:
            self.version += 1
        if revoked_ids := {row["key_id"] for row in revocations if row["key_id"]}:
            remembered = self._keys_by_hash.items()
            self._keys_by_hash = {known: key for known, key in remembered if key.credential not in revoked_ids}
        for row in revocations:
            if row["tenant"]:
                self._tenants_by_project.pop(row["project_id"], None)
            if row["token_generation"]:
                known = self._purges_by_project.get(row["project_id"], row)
                self._purges_by_project[row["project_id"]] = max(known, row, key=lambda purge: purge["time"])

    def _forget(self, now: datetime) -> None:
        self._keys_by_hash.clear()
        self._tenants_by_project.clear()
        self._projects_by_deployment.clear()
        oldest = now - keys.REVOCATION_RETENTION
        purges = self._purges_by_project.items()
        self._purges_by_project = {project_id: purge for project_id, purge in purges if purge["time"] > oldest}
