"""Opens the kubernetes back end, and implements its calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from lightkube.resources.core_v1 import Pod, Service

from shiponce.background import BackgroundTasks
from shiponce.orchestrator.app_domains import own_domains
from shiponce.orchestrator.backend import Backend
from shiponce.orchestrator.kubernetes import (
    api,
    app_output,
    build,
    certificates,
    domains,
    purge,
    record_store,
    release,
    served_apps,
    suspension,
)
from shiponce.orchestrator.kubernetes.attachment import Attachment, Cluster, failure_of
from shiponce.orchestrator.kubernetes.build_slots import BuildSlots
from shiponce.orchestrator.kubernetes.garbage_collector import GarbageCollector
from shiponce.orchestrator.kubernetes.image_collector import ImageCollector
from shiponce.orchestrator.kubernetes.notifier import ChangeNotifier
from shiponce.orchestrator.kubernetes.pod_finder import PodFinder
from shiponce.orchestrator.kubernetes.record import MAX_RETAINED, ClusterAppRecord, app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.kubernetes.work_record import WorkRecord
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.domains_pb2 import Domain

_REQUIRED = ("kubernetes_registry", "kubernetes_builder_image", "kubernetes_runtime_image")


@asynccontextmanager
async def reach_cluster(
    settings: OrchestratorSettings, kubernetes_settings: KubernetesSettings
) -> AsyncIterator[tuple[api.Namespace, api.Namespace]]:
    """Checks the settings and the connection, and yields the apps' and the builds' namespaces.

    It raises SetupError if anything is wrong. It changes nothing, so `shiponce doctor` uses it too.
    """
    if missing := [f"SHIPONCE_{name.upper()}" for name in _REQUIRED if not getattr(kubernetes_settings, name)]:
        raise SetupError(f"The kubernetes back end needs {' and '.join(missing)}. See docs/kubernetes.md.")
    if settings.retained_releases > MAX_RETAINED:
        raise SetupError(f"With the kubernetes back end, set SHIPONCE_RETAINED_RELEASES to at most {MAX_RETAINED}.")
    if kubernetes_settings.kubernetes_ingress_address and not kubernetes_settings.kubernetes_direct_checks:
        raise SetupError(
            "SHIPONCE_KUBERNETES_INGRESS_ADDRESS needs SHIPONCE_KUBERNETES_DIRECT_CHECKS=true. In the chart, turn on "
            "apps.directChecks, or remove ingress.address."
        )
    async with api.connect(kubernetes_settings) as (apps, builds):
        try:
            # No app has this name. The read only proves that the API server answers and that the role allows it.
            await apps.get(Service, app_name(""))
        except api.ClusterUnavailable as error:
            raise SetupError(
                f"{error.message} If it happens again, check the cluster's address and the chart's roles."
            ) from error
        yield apps, builds


@asynccontextmanager
async def open_backend(settings: OrchestratorSettings) -> AsyncIterator[Backend]:
    kubernetes_settings = KubernetesSettings.load()
    async with reach_cluster(settings, kubernetes_settings) as (apps, builds):
        notifier, pods, images = ChangeNotifier(), PodFinder(), ImageCollector(apps, builds, kubernetes_settings)
        collector = GarbageCollector(apps, builds, images)
        slots = BuildSlots(apps, builds, kubernetes_settings.kubernetes_max_builds)
        cluster = Cluster(apps, builds, notifier, pods, collector, images, slots, settings, kubernetes_settings)
        try:
            async with BackgroundTasks() as background:
                background.start("sweep the cluster", collector.keep_sweeping)
                background.start("collect due apps", collector.keep_collecting)
                background.start("sweep the registry", images.keep_sweeping)
                background.start("collect old images", images.keep_collecting)
                background.start("watch Services", partial(notifier.watch, apps, Service))
                background.start("watch app pods", partial(notifier.watch, apps, Pod, pods.notice))
                background.start("watch build pods", partial(notifier.watch, builds, Pod, pods.notice))
                yield KubernetesBackend(cluster, background)
        finally:
            await collector.close()
            await images.close()


class KubernetesBackend:
    """The `Backend` that builds and runs apps in a Kubernetes cluster."""

    def __init__(self, cluster: Cluster, background: BackgroundTasks) -> None:
        self._cluster = cluster
        self._background = background

    def failing_tasks(self) -> list[str]:
        return [*self._background.failing(), *self._cluster.collector.failing_tasks()]

    async def build(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]:
        attachment = Attachment(self._cluster, "build", request)
        await build.start(attachment)
        return build.follow(attachment)

    async def release(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        attachment = Attachment(self._cluster, "release", request)
        await release.start(attachment)
        return release.follow(attachment)

    async def remove(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        return await self._remove(request, lambda record, work: record.go_offline(work, request.claim.fence))

    async def _remove(
        self, request: pb.RemoveRequest, update: Callable[[ClusterAppRecord, WorkRecord], None]
    ) -> AsyncGenerator[pb.RemoveResponse, None]:
        """Drops something from the record with `update`, and deletes the objects that it needed."""
        attachment = Attachment(self._cluster, "remove", request)
        await attachment.begin()
        work = await attachment.change(update)
        await self._cluster.collector.collect(attachment.app)

        async def outcome() -> AsyncGenerator[pb.RemoveResponse, None]:
            if not (failure := failure_of(work)):
                # An address is offline only once the ingress controller has dropped its Ingress.
                await asyncio.sleep(self._cluster.kubernetes_settings.kubernetes_ingress_delay_seconds)
                await self._cluster.collector.collect(attachment.app)
            yield pb.RemoveResponse(failure=failure) if failure else pb.RemoveResponse(removed=True)

        return outcome()

    def capabilities(self) -> pb.GetCapabilitiesResponse:
        return pb.GetCapabilitiesResponse(
            can_suspend=True,
            can_purge=True,
            can_list_served_apps=True,
            can_preview=True,
            can_serve_domains=True,
            runs_release_step=True,
            own_domains=own_domains(self._cluster.settings),
        )

    async def build_preview(self, request: pb.BuildRequest) -> AsyncGenerator[pb.BuildResponse, None]:
        return await self.build(request)  # The request's operation says that it is a preview.

    async def serve_preview(self, request: pb.ReleaseRequest) -> AsyncGenerator[pb.ReleaseResponse, None]:
        return await self.release(request)

    async def remove_previews(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        fence, kept = request.claim.fence, request.kept_previews
        return await self._remove(request, lambda record, work: record.remove_previews(work, fence, kept))

    async def set_domains(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        attachment = Attachment(self._cluster, "remove", request)
        await domains.start(attachment)
        return domains.follow(attachment)

    async def describe_domains(self, project_id: str) -> list[Domain]:
        return await certificates.describe_domains(self._cluster, project_id)

    async def suspend(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        attachment = Attachment(self._cluster, "remove", request)
        await suspension.start(attachment)
        return suspension.follow(attachment)

    async def purge(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]:
        attachment = Attachment(self._cluster, "remove", request)
        await purge.start(attachment)
        return purge.follow(attachment)

    async def list_served_apps(self, after_project_id: str) -> list[pb.ServedApp]:
        return await served_apps.list_after(self._cluster, after_project_id)

    async def stop(self, request: pb.StopRequest) -> None:
        claim = request.claim
        await record_store.change(
            self._cluster.apps, claim.project_id, lambda record: record.stop(claim.fence, request.deployment_id)
        )
        if not await self._cluster.collector.stop_aborted_work(app_name(claim.project_id)):
            raise api.ClusterUnavailable("a node has not yet confirmed that the deployment's pod has ended")

    async def get_output(self, request: pb.GetOutputRequest) -> list[str]:
        return await app_output.of_live_release(self._cluster.apps, request.project_id, request.max_lines)
