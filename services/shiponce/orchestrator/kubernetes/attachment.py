"""One caller's hold on a build, release or removal. Any number of them, on any replicas, may drive the same work."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from lightkube.resources.core_v1 import Secret

from shiponce.orchestrator.failures import Failed, PlatformFailed
from shiponce.orchestrator.kubernetes import records
from shiponce.orchestrator.kubernetes.api import Conflict, Kind, Namespace, Object, Rejected, Unavailable
from shiponce.orchestrator.kubernetes.changes import Changes
from shiponce.orchestrator.kubernetes.collector import Collector
from shiponce.orchestrator.kubernetes.record import Record, Step, Work, app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.errors import invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import Failure, FailureKind, LogLine

Request = TypeVar("Request", pb.BuildRequest, pb.ReleaseRequest, pb.RemoveRequest)


@dataclass(frozen=True)
class Cluster:
    apps: Namespace
    builds: Namespace
    changes: Changes
    collector: Collector
    settings: OrchestratorSettings
    own: KubernetesSettings


@dataclass
class Cursor:
    notes: int = 0  # How many of the record's notes were sent.
    stage: int = 0  # Which of a build's containers is being read,
    line: int = 0  # the number of its last line that was sent,
    size: int = 0  # and how many of its bytes were.

    def __bytes__(self) -> bytes:
        return f"{self.notes}:{self.stage}:{self.line}:{self.size}".encode()


class Attachment(Generic[Request]):
    def __init__(self, cluster: Cluster, step: Step, request: Request) -> None:
        if not (place := re.fullmatch(rb"(\d{1,9}):(\d):(\d{1,9}):(\d{1,18})", request.cursor or bytes(Cursor()))):
            raise invalid("cursor", "must be empty, or one that an earlier response had.")
        self.cursor = Cursor(*map(int, place.groups()))
        self.cluster, self.app = cluster, app_name(request.claim.project_id)
        self.request: Request = request
        self._step = step

    async def begin(self) -> Work:
        """Records the fence and the work, and stops the app's other work."""
        claim, deployment_id = self.request.claim, self.request.deployment_id
        slug = self.request.slug if self._step == "release" else ""
        work = await records.change(
            self.cluster.apps,
            claim.project_id,
            lambda record: record.begin(claim.fence, deployment_id, self._step, slug),
        )
        if not work.uid:
            # If a lost node keeps an old pod, go on: that pod can get no traffic, and the app must not be stuck.
            await self.cluster.collector.halt(self.app)
        return work

    async def change(self, rule: Callable[[Record, Work], object]) -> Work:
        def apply(record: Record) -> Work:
            rule(record, work := record.work(self.request.deployment_id, self._step))
            return work

        return await records.change(self.cluster.apps, self.request.claim.project_id, apply)

    async def read(self) -> Work:
        return await self.change(lambda record, work: None)

    async def note(self, text: str) -> Work:
        return await self.change(lambda _, work: work.note(text))

    async def fail(self, error: Failed, has_log: bool = False, notes: list[str] | None = None) -> Work:
        def rule(record: Record, work: Work) -> None:
            if not work.outcome:
                work.notes += notes or []
                work.fail(error, has_log)

        return await self.change(rule)

    async def start(
        self, work: Work, namespace: Namespace, kind: Kind, body: Object, held: str, secret: Object
    ) -> None:
        """Creates an object that the field `held` keeps from running, and lets it go once the record names its uid.

        So one that a frozen replica creates after a stop never runs. Safe to repeat from any point.
        """
        try:
            if not work.uid:
                with suppress(Conflict):
                    await namespace.create(kind, body)
            found = await namespace.get(kind, work.name)
            if not found or not found["spec"].get(held):
                return
            uid = found["metadata"]["uid"]
            owner = {"apiVersion": found["apiVersion"], "kind": found["kind"], "name": work.name, "uid": uid}
            secret["metadata"] |= {"name": work.name, "labels": body["metadata"]["labels"], "ownerReferences": [owner]}
            with suppress(Conflict):
                await namespace.create(Secret, {**secret, "immutable": True})
            work = await self.change(lambda _, work: setattr(work, "uid", work.uid or uid))
            if work.uid == uid and not work.outcome:
                with suppress(Conflict):
                    await namespace.patch(kind, work.name, {"metadata": {"uid": uid}, "spec": {held: False}})
        except Rejected as error:
            await self.fail(refused(error))

    def new_notes(self, work: Work) -> list[LogLine]:
        notes, self.cursor.notes = work.notes[self.cursor.notes :], max(self.cursor.notes, len(work.notes))
        return [LogLine(text=note) for note in notes]


def refused(error: Unavailable) -> PlatformFailed:
    return PlatformFailed(f"The cluster refused this deployment: {error.why}. Tell the platform's operator.")


def failure_of(work: Work) -> Failure | None:
    if work.outcome and work.outcome.failure_kind:
        return Failure(kind=FailureKind.ValueType(work.outcome.failure_kind), message=work.outcome.message)
    return None
