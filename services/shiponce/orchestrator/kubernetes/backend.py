"""The back end's five calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from lightkube.resources.core_v1 import Pod, Secret, Service

from shiponce.orchestrator.backend import Backend
from shiponce.orchestrator.kubernetes import api, build, manifests, records, release, verdicts
from shiponce.orchestrator.kubernetes.attachment import Attachment, Cluster, failure_of
from shiponce.orchestrator.kubernetes.changes import Changes
from shiponce.orchestrator.kubernetes.collector import Collector
from shiponce.orchestrator.kubernetes.record import MAX_RETAINED, app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.v1 import orchestrator_pb2 as pb

_REQUIRED = ("kubernetes_registry", "kubernetes_builder_image", "kubernetes_runtime_image")


@asynccontextmanager
async def reach_cluster(
    settings: OrchestratorSettings, own: KubernetesSettings
) -> AsyncIterator[tuple[api.Namespace, api.Namespace]]:
    """The apps' and the builds' namespaces, or a SetupError. It changes nothing, so `doctor` uses it too."""
    if missing := [f"SHIPONCE_{name.upper()}" for name in _REQUIRED if not getattr(own, name)]:
        raise SetupError(f"The kubernetes back end needs {' and '.join(missing)}. See docs/kubernetes.md.")
    if settings.retained_releases > MAX_RETAINED:
        raise SetupError(f"With the kubernetes back end, set SHIPONCE_RETAINED_RELEASES to at most {MAX_RETAINED}.")
    async with api.connect(own) as (apps, builds):
        try:
            await apps.get(Service, app_name(""))
        except api.Unavailable as error:
            raise SetupError(
                f"{error.message} If it lasts, check the cluster's address and the chart's roles."
            ) from error
        yield apps, builds


@asynccontextmanager
async def open_backend(settings: OrchestratorSettings) -> AsyncIterator[Backend]:
    own = KubernetesSettings.load()
    async with reach_cluster(settings, own) as (apps, builds):
        changes, collector = Changes(), Collector(apps, builds)
        chores = (collector.run(), changes.watch(apps, Service), changes.watch(apps, Pod), changes.watch(builds, Pod))
        tasks = [asyncio.create_task(chore, name="kubernetes") for chore in chores]
        try:
            yield KubernetesBackend(Cluster(apps, builds, changes, collector, settings, own))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=5)


class KubernetesBackend:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def build(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]:
        attachment = Attachment(self._cluster, "build", request)
        await build.start(attachment)
        return build.follow(attachment)

    async def release(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        attachment = Attachment(self._cluster, "release", request)
        await release.start(attachment)
        return release.follow(attachment)

    async def remove(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        attachment = Attachment(self._cluster, "remove", request)
        await attachment.begin()
        work = await attachment.change(lambda record, work: record.go_offline(work, request.claim.fence))
        await self._cluster.collector.collect(attachment.app)

        async def outcome() -> AsyncGenerator[pb.RemoveResponse, None]:
            failure = failure_of(work)
            yield pb.RemoveResponse(failure=failure) if failure else pb.RemoveResponse(removed=True)

        return outcome()

    async def stop(self, request: pb.StopRequest) -> None:
        claim = request.claim
        await records.change(self._cluster.apps, claim.project_id, lambda r: r.stop(claim.fence, request.deployment_id))
        if not await self._cluster.collector.halt(app_name(claim.project_id)):
            raise api.Unavailable("a node has not yet confirmed that the deployment's pod has ended")

    async def get_output(self, request: pb.GetOutputRequest) -> list[str]:
        apps = self._cluster.apps
        record = await records.read(apps, app_name(request.project_id))
        # Without the Secret, its values could not be masked.
        if not (record and record.live and (secret := await apps.get(Secret, record.live))):
            return []
        pods = [pod for pod in await apps.list(Pod, {manifests.WORK: record.live}) if verdicts.has_run(pod)]
        if not pods:
            return []
        newest = max(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
        return await release.output_of(apps, newest, manifests.variables_in(secret), request.max_lines)
