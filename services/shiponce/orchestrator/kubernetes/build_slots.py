"""Gives build slots to tenants in turn. The queue is the builds' own Jobs, so every replica sees the same one.

A build's Job is created suspended, and a label holds its place:

waiting     It has no slot.
reserved    It has been chosen for a free slot. A new Job begins here, which saves a write when no other is waiting.
running     It has been resumed. The label is removed some time after the Job has ended.

Any replica may move any Job, and each move applies only if the Job has not changed since it was listed. A Job is
resumed only after a list in which it is reserved, and in which the reserved and running Jobs fit in the limit. Two
replicas therefore cannot give away the same slot: the later list shows the other's reservation.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from lightkube.resources import batch_v1

from shiponce.orchestrator.fair_queue import FairQueue
from shiponce.orchestrator.kubernetes import pod_status, record_store
from shiponce.orchestrator.kubernetes.api import Namespace, Object, ObjectConflict, RequestRejected
from shiponce.orchestrator.kubernetes.manifests import DEPLOYMENT_ANNOTATION, PROJECT_ANNOTATION

SLOT_LABEL = "shiponce/slot"
WAITING, RESERVED, RUNNING = "waiting", "reserved", "running"
_TENANT_ANNOTATION = "shiponce/tenant"
# These annotations hold times, in a format that sorts as text.
_QUEUED_ANNOTATION = "shiponce/queued-at"
_STARTED_ANNOTATION = "shiponce/started-at"
_TURN_ENDED_ANNOTATION = "shiponce/tenant-turn-ended-at"  # When another build of this Job's tenant last ended.


@dataclass(frozen=True)
class QueuedJob:
    """What a Job's metadata says about its place in the queue."""

    name: str
    version: str
    state: str
    annotations: dict[str, str]
    is_deleted: bool = False

    @property
    def tenant(self) -> str:
        return self.annotations.get(_TENANT_ANNOTATION, "")

    @property
    def queued_at(self) -> str:
        return self.annotations.get(_QUEUED_ANNOTATION, "")


def choose(jobs: Sequence[QueuedJob], limit: int) -> list[QueuedJob]:
    """Returns the Jobs that should get the free slots. It does no I/O."""
    slots_in_use = Counter(job.tenant for job in jobs if job.state == RUNNING)
    turn_ended: dict[str, str] = {}
    for job in jobs:
        turn_ended[job.tenant] = max(turn_ended.get(job.tenant, ""), job.annotations.get(_TURN_ENDED_ANNOTATION, ""))
    queue = FairQueue[int]()
    # When a tenant's build ends, the builds that it has in the queue move to the back.
    order = sorted(jobs, key=lambda job: (max(job.queued_at, turn_ended[job.tenant]), job.queued_at, job.name))
    for index, job in enumerate(order):
        if job.state != RUNNING:
            queue.add(index, job.tenant)
    chosen = []
    while queue and slots_in_use.total() < limit:
        chosen.append(job := order[queue.pop(slots_in_use)])
        slots_in_use[job.tenant] += 1
    return chosen


def state_of(job: Object) -> str:
    """Returns a Job's place in the queue, or an empty string if it is not in the queue."""
    return str(job["metadata"].get("labels", {}).get(SLOT_LABEL, ""))


def started_at(job: Object) -> str:
    """Returns when a Job got its slot, or an empty string."""
    return str(job["metadata"].get("annotations", {}).get(_STARTED_ANNOTATION, ""))


class BuildSlots:
    """Adds Jobs to the queue, and resumes those whose turn has come."""

    def __init__(self, apps: Namespace, builds: Namespace, limit: int) -> None:
        self._apps, self._builds, self.limit = apps, builds, limit
        self._lock = asyncio.Lock()
        self._last_granted = float("-inf")  # When the last complete `grant` began, on the monotonic clock.

    async def enqueue(self, name: str, uid: str, tenant: str) -> None:
        """Adds a suspended Job to the queue, unless it is there already. If a slot is free, the Job gets it."""
        while job := await self._builds.get(batch_v1.Job, name):
            if job["metadata"]["uid"] != uid or state_of(job) or not job["spec"].get("suspend"):
                break
            metadata = {
                "resourceVersion": job["metadata"]["resourceVersion"],
                "labels": {SLOT_LABEL: RESERVED},
                "annotations": {_TENANT_ANNOTATION: tenant, _QUEUED_ANNOTATION: _now()},
            }
            with suppress(ObjectConflict):
                await self._builds.patch(batch_v1.Job, name, {"metadata": metadata})
                break
        await self.grant()

    async def grant(self, unless_within_seconds: float = 0) -> None:
        """Gives the free slots to waiting builds, including those that have no open Build call.

        It does nothing if another complete pass began after this call, or up to `unless_within_seconds` before it.
        """
        asked = time.monotonic()
        async with self._lock:
            if self._last_granted < asked - unless_within_seconds:
                began = time.monotonic()
                while not await self._advance():
                    pass
                self._last_granted = began

    async def _advance(self) -> bool:
        """Lists the queue, and makes the moves that it calls for. Returns False if it must be listed again."""
        jobs = [_queued_job(metadata) async for metadata in self._builds.scan(batch_v1.Job, SLOT_LABEL)]
        # While all Jobs fit in the limit, it does not matter which of them have ended.
        if len(jobs) > self.limit and await self._release_ended(jobs):
            return False
        jobs = [job for job in jobs if not job.is_deleted]
        chosen = choose(jobs, self.limit)
        passed_over = [job for job in jobs if job.state == RESERVED and job not in chosen]
        unreserved = [job for job in chosen if job.state == WAITING]
        if passed_over or unreserved:
            await asyncio.gather(*(self._move(job, WAITING) for job in passed_over))
            await asyncio.gather(*(self._move(job, RESERVED) for job in unreserved))
            return False
        return all(await asyncio.gather(*(self._move(job, RUNNING) for job in chosen)))

    async def _release_ended(self, jobs: list[QueuedJob]) -> bool:
        """Takes the Jobs that have ended out of the queue. Returns whether there were any."""
        running = await self._builds.list(batch_v1.Job, {SLOT_LABEL: RUNNING})
        ended = [job for job in running if pod_status.job_has_ended(job) or "deletionTimestamp" in job["metadata"]]
        for tenant in {_queued_job(job["metadata"]).tenant for job in ended} - {""}:
            if queued := [job for job in jobs if job.tenant == tenant and job.state != RUNNING and not job.is_deleted]:
                # Marking one Job is enough. The newest is the last of the tenant's to leave the queue.
                newest = max(queued, key=lambda job: job.queued_at)
                await self._edit(newest.name, {"annotations": {_TURN_ENDED_ANNOTATION: _now()}})
        return any([await self._edit(job["metadata"]["name"], {"labels": {SLOT_LABEL: None}}) for job in ended])

    async def _edit(self, name: str, metadata: Object) -> bool:
        """Returns False if the Job is gone or the cluster refuses the edit. Neither may hold up the other builds."""
        with suppress(ObjectConflict, RequestRejected):
            await self._builds.patch(batch_v1.Job, name, {"metadata": metadata})
            return True
        return False

    async def _move(self, job: QueuedJob, state: str) -> bool:
        """Returns False if the Job did not move."""
        patch: Object = {"metadata": {"resourceVersion": job.version, "labels": {SLOT_LABEL: state}}}
        if state == RUNNING:
            patch["metadata"]["annotations"] = {_STARTED_ANNOTATION: _now()}
            patch["spec"] = {"suspend": False}
        try:
            await self._builds.patch(batch_v1.Job, job.name, patch)
        except ObjectConflict:
            return False
        except RequestRejected as error:
            # Such a Job would keep its place for ever, and block the builds behind it.
            failure, deployment_id = pod_status.refusal_failure(error.cause), job.annotations[DEPLOYMENT_ANNOTATION]
            project_id = job.annotations[PROJECT_ANNOTATION]
            await record_store.change(
                self._apps, project_id, lambda app: app.work(deployment_id, "build").fail(failure)
            )
            found = {"metadata": {"name": job.name, "resourceVersion": job.version}}
            await self._builds.delete(batch_v1.Job, found, if_same="resourceVersion", propagationPolicy="Background")
            return False
        return True


def _queued_job(metadata: Object) -> QueuedJob:
    return QueuedJob(
        name=metadata["name"],
        version=metadata["resourceVersion"],
        state=metadata["labels"][SLOT_LABEL],
        annotations=metadata.get("annotations", {}),
        is_deleted="deletionTimestamp" in metadata,
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
