"""The state and the operations that Build, Release and Remove calls have in common."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from lightkube.resources.core_v1 import Secret

from shiponce.orchestrator import messages
from shiponce.orchestrator.failures import Failed
from shiponce.orchestrator.kubernetes import manifests, pod_status, record_store
from shiponce.orchestrator.kubernetes.api import Kind, Namespace, Object, ObjectConflict, RequestRejected
from shiponce.orchestrator.kubernetes.build_slots import BuildSlots
from shiponce.orchestrator.kubernetes.garbage_collector import GarbageCollector
from shiponce.orchestrator.kubernetes.image_collector import ImageCollector
from shiponce.orchestrator.kubernetes.notifier import ChangeNotifier
from shiponce.orchestrator.kubernetes.pod_finder import PodFinder
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord, app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.kubernetes.work_record import Step, WorkRecord
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.errors import invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import Failure, FailureKind, LogLine

Request = TypeVar("Request", pb.BuildRequest, pb.ReleaseRequest, pb.RemoveRequest)


@dataclass(frozen=True)
class Cluster:
    """The connections and settings that all calls share."""

    apps: Namespace
    builds: Namespace
    notifier: ChangeNotifier
    pods: PodFinder
    collector: GarbageCollector
    images: ImageCollector
    slots: BuildSlots
    settings: OrchestratorSettings
    kubernetes_settings: KubernetesSettings


@dataclass
class Cursor:
    """A caller's position in a log. It is sent to the caller as four numbers separated by colons."""

    notes: int = 0  # How many of the work's notes have been sent.
    # This has two meanings. In a build, it is the index in STAGES of the container that is being read. In a release,
    # it is 0 until the caller has had all the output of the release step, and then 1.
    stage: int = 0
    line: int = 0  # The number of the last line that was sent from that container.
    size: int = 0  # How many bytes have been sent from that container.

    def __bytes__(self) -> bytes:
        return f"{self.notes}:{self.stage}:{self.line}:{self.size}".encode()


class Attachment(Generic[Request]):
    """One gRPC call's handle on a build, release or removal, with that caller's position in the log.

    No background task drives the work. It advances only while a Build, Release or Remove call for it is open. Any
    number of such calls, on any replicas, may advance it at once, because every step is safe to repeat.
    """

    def __init__(self, cluster: Cluster, step: Step, request: Request) -> None:
        # INVALID_ARGUMENT promises that nothing has changed, so the cursor is checked before anything is written.
        if not (numbers := re.fullmatch(rb"(\d{1,9}):(\d):(\d{1,9}):(\d{1,18})", request.cursor or bytes(Cursor()))):
            raise invalid("cursor", messages.BAD_CURSOR)
        self.cursor = Cursor(*map(int, numbers.groups()))
        self.cluster, self.app = cluster, app_name(request.claim.project_id)
        self.request: Request = request
        self._step = step

    async def begin(self, name_prefix: str = "") -> WorkRecord:
        """Records the fence and the work, and stops the app's other work."""
        claim, deployment_id = self.request.claim, self.request.deployment_id
        slug = self.request.slug if self._step == "release" else ""
        work = await record_store.change(
            self.cluster.apps,
            claim.project_id,
            lambda record: record.begin(claim.fence, deployment_id, self._step, slug, name_prefix),
        )
        if not work.uid and await self.cluster.collector.has_urgent_work(self.app):
            # The new work starts even if this wait times out. An old pod on an unreachable node gets no traffic, and
            # must not block the app for ever.
            await self.cluster.collector.stop_aborted_work(self.app)
        return work

    async def change(self, update: Callable[[ClusterAppRecord, WorkRecord], object]) -> WorkRecord:
        """Applies `update` to the app's record and this work in one atomic write, and returns the updated work."""

        def apply(record: ClusterAppRecord) -> WorkRecord:
            work = record.work(self.request.deployment_id, self._step)
            update(record, work)
            return work

        return await record_store.change(self.cluster.apps, self.request.claim.project_id, apply)

    async def record(self) -> ClusterAppRecord:
        """Reads the app's whole record. It is empty if someone has deleted the app's Service."""
        record = await record_store.read(self.cluster.apps, self.app)
        return record or ClusterAppRecord(project_id=self.request.claim.project_id)

    async def read(self) -> WorkRecord:
        return await self.change(lambda record, work: None)

    async def note(self, text: str) -> WorkRecord:
        return await self.change(lambda _, work: work.note(text))

    async def fail(self, error: Failed, has_log: bool = False, notes: list[str] | None = None) -> WorkRecord:
        """Records a failure, unless the work already has an outcome."""

        def update(record: ClusterAppRecord, work: WorkRecord) -> None:
            if not work.outcome:
                work.notes += notes or []
                work.fail(error, has_log)

        return await self.change(update)

    async def start(
        self, work: WorkRecord, namespace: Namespace, kind: Kind, body: Object, pause_field: str, secret: Object
    ) -> None:
        """Creates the work's Kubernetes object and its Secret, and lets it run. It is safe to repeat from any point.

        `body` has the spec field `pause_field` set, so the object is created paused. It is resumed only after the
        record has stored its uid. If a stalled replica creates the object after a stop, it therefore never runs.
        A build is resumed when it gets a slot, and a release by a call that comes after its release step.
        """
        try:
            if not work.uid:
                await namespace.create_if_absent(kind, body)
            found = await namespace.get(kind, work.name)
            if not found or not found["spec"].get(pause_field):
                return
            uid, owners = found["metadata"]["uid"], [manifests.owner_reference(found)]
            secret["metadata"] |= {"name": work.name, "labels": body["metadata"]["labels"], "ownerReferences": owners}
            if not work.uid:  # The uid is stored only once the Secret exists.
                await namespace.create_if_absent(Secret, {**secret, "immutable": True})
            work = await self.change(lambda _, work: work.set_uid_once(uid))
            if work.uid != uid or work.outcome or work.awaits_release_step:
                return
            if isinstance(self.request, pb.BuildRequest) and self.cluster.slots.limit:
                await self.cluster.slots.enqueue(work.name, uid, self.request.tenant)
            else:
                with suppress(ObjectConflict):
                    await namespace.patch(kind, work.name, {"metadata": {"uid": uid}, "spec": {pause_field: False}})
        except RequestRejected as error:
            await self.fail(pod_status.refusal_failure(error.cause))

    def new_notes(self, work: WorkRecord, end: int | None = None) -> list[LogLine]:
        """Returns the notes before `end` that this caller has not received yet, and moves the cursor past them."""
        notes = work.notes[self.cursor.notes : end]
        self.cursor.notes += len(notes)
        return [LogLine(text=note) for note in notes]


def failure_of(work: WorkRecord) -> Failure | None:
    if (outcome := work.outcome) and outcome.failure_kind:
        return Failure(
            kind=FailureKind.ValueType(outcome.failure_kind),
            message=outcome.message,
            release_lost=outcome.release_lost,
            release_step_cut_off=outcome.release_step_cut_off,
        )
    return None


def removal_outcome(work: WorkRecord, cursor: Cursor) -> pb.RemoveResponse:
    """Returns the last response of a removal that has ended."""
    if failure := failure_of(work):
        return pb.RemoveResponse(failure=failure, cursor=bytes(cursor))
    return pb.RemoveResponse(removed=True, cursor=bytes(cursor))
