"""An app's record is an annotation on its Service, whose selector is what moves traffic. So one write does both."""

from collections.abc import Callable
from typing import TypeVar

from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.kubernetes import manifests
from shiponce.orchestrator.kubernetes.api import Conflict, Namespace, Object
from shiponce.orchestrator.kubernetes.record import Record, app_name

T = TypeVar("T")


async def change(apps: Namespace, project_id: str, rule: Callable[[Record], T]) -> T:
    """The only write to a Service. It applies only if nobody wrote since `rule` saw the record, or else starts over.

    A new fence, a stop and a failure are all such writes. So a replica that freezes before its switch, even one with
    the current fence, wakes to a conflict, reads again, and finds that it may no longer switch.
    """
    while True:
        service = await apps.get(Service, app_name(project_id))
        record = record_of(service) if service else Record(project_id=project_id)
        before = record.model_copy(deep=True)
        result = rule(record)
        try:
            if not service:
                await apps.create(Service, manifests.service(record, {}))
            elif record != before:
                # The metadata carries the resourceVersion that was read.
                await apps.replace(Service, manifests.service(record, service["metadata"]))
        except Conflict:
            continue
        return result


async def read(apps: Namespace, app: str) -> Record | None:
    service = await apps.get(Service, app)
    return record_of(service) if service else None


def record_of(service: Object) -> Record:
    return Record.model_validate_json(service["metadata"]["annotations"][manifests.RECORD])
