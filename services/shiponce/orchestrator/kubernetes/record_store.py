"""Stores an app's record as an annotation on its Service.

The Service's selector decides which release gets the traffic, so one write both moves traffic and records the move.
"""

from collections.abc import Callable
from typing import TypeVar

from lightkube.resources.core_v1 import Service

from shiponce.orchestrator.kubernetes import app_manifests, manifests
from shiponce.orchestrator.kubernetes.api import Namespace, Object, ObjectConflict
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord, app_name

T = TypeVar("T")
# This selects the Services that hold a record. A preview's Service holds none, and has the label of its work.
SELECTOR = f"{manifests.APP_LABEL},!{manifests.WORK_LABEL}"


async def change(apps: Namespace, project_id: str, update: Callable[[ClusterAppRecord], T]) -> T:
    """Reads the record, lets `update` modify it, writes it back, and returns what `update` returned.

    This is the only function that writes a record. The write applies only if nobody else has written since the read;
    otherwise everything is repeated. A new fence, a stop and a failure are all written this way. A replica that stalls
    just before its switch therefore gets a conflict, reads the record again, and finds that it may no longer switch.
    """
    while True:
        service = await apps.get(Service, app_name(project_id))
        record = record_of(service) if service else ClusterAppRecord(project_id=project_id)
        before = record.model_copy(deep=True)
        result = update(record)
        record.format = record.required_format()
        try:
            if not service:
                await apps.create(Service, app_manifests.service(record, {}))
            elif record != before or not app_manifests.has_named_target_port(service):
                # The metadata carries the resourceVersion that was read.
                await apps.replace(Service, app_manifests.service(record, service["metadata"]))
        except ObjectConflict:
            continue
        return result


async def read(apps: Namespace, app: str) -> ClusterAppRecord | None:
    service = await apps.get(Service, app)
    return record_of(service) if service else None


def record_of(service: Object) -> ClusterAppRecord:
    return ClusterAppRecord.model_validate_json(service["metadata"]["annotations"][manifests.RECORD_ANNOTATION])
