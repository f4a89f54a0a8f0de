"""Removes an app, and erases what the cluster and the registry hold of it.

A removal only asks for the app's objects and images to be deleted. A purge also waits for that, and its log names
whatever is left.
"""

import asyncio
import time
from collections.abc import AsyncGenerator

from shiponce.orchestrator.kubernetes import app_manifests, image_names
from shiponce.orchestrator.kubernetes.attachment import Attachment, removal_outcome
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.v1.orchestrator_pb2 import RemoveRequest, RemoveResponse

Purge = Attachment[RemoveRequest]

_OUT_OF_REACH = (
    "The registry keeps deleted images' layers until its own garbage collection, and nodes keep the images that they "
    "have pulled until theirs."
)


async def start(purge: Purge) -> None:
    """Takes the app offline, and drops everything but the fence and this work from its record."""
    repository = image_names.repository(purge.cluster.kubernetes_settings, purge.app)

    def forget(record: ClusterAppRecord, work: WorkRecord) -> None:
        # The operator may have changed the registry since these were built. Only the record still knows their names.
        used = {artifact.image.partition("@")[0].rpartition(":")[0] for artifact in record.artifacts.values()}
        for other in sorted(used - {repository}):
            work.note(_not_erased(f"the app's images in {other}, where this platform no longer pushes"))
        record.forget_all_but(work, purge.request.claim.fence, purge.request.deployment_id)

    await purge.begin()
    await purge.change(forget)
    await purge.cluster.collector.collect(purge.app)


async def follow(purge: Purge) -> AsyncGenerator[RemoveResponse, None]:
    """Erases the rest, unless an earlier call has done so. Yields the log, and then the outcome."""
    work = await purge.read()
    if not work.outcome:
        notes = [*map(_not_erased, await _erase(purge)), _OUT_OF_REACH]
        work = await purge.change(lambda _, work: work.succeed(notes))
        await purge.cluster.collector.collect(purge.app)  # The app's cluster IP can be freed only now.
    if lines := purge.new_notes(work):
        yield RemoveResponse(lines=lines, cursor=bytes(purge.cursor))
    yield removal_outcome(work, purge.cursor)


async def _erase(purge: Purge) -> list[str]:
    """Returns a description of each thing that is left."""
    cluster, began = purge.cluster, time.time()
    deadline = began + app_manifests.grace_seconds(cluster.settings)
    objects = await cluster.collector.wait_until_collected(purge.app, deadline, with_builds=True)
    left = [f"{objects}, whose deletion the cluster has not confirmed"] if objects else []
    # The images come second, because a build's pod can push one until it is gone.
    if images := await cluster.images.erase(purge.app):
        left.append(images)
    # The app is offline only once the ingress controller has dropped its Ingress.
    await asyncio.sleep(began + cluster.kubernetes_settings.kubernetes_ingress_delay_seconds - time.time())
    return left


def _not_erased(what: str) -> str:
    return f"Not erased: {what}. Ask the platform's operator to delete what is left."
