"""Deletes the Kubernetes Jobs, Deployments and Ingresses that an app's record no longer needs.

Kubernetes then deletes the Secrets, pods and previews' Services that they own.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from lightkube.resources import apps_v1, batch_v1
from lightkube.resources.core_v1 import Pod, Secret, Service
from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.kubernetes import record_store
from shiponce.orchestrator.kubernetes.api import Kind, Namespace, Object, RequestRejected
from shiponce.orchestrator.kubernetes.image_collector import ImageCollector
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL, WORK_LABEL
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord, route_name
from shiponce.orchestrator.tasks import RetriedTasks

_SWEEP_SECONDS = 600
_STOP_WAIT_SECONDS = 20
_MAX_NAMED_OBJECTS = 5
_INGRESS_GONE_SECONDS = 10  # After this long, the ingress controller has seen that an Ingress was deleted.


class GarbageCollector:
    """Deletes an app's unwanted objects on request, and sweeps all apps periodically."""

    def __init__(self, apps: Namespace, builds: Namespace, images: ImageCollector) -> None:
        self._apps, self._builds, self._images = apps, builds, images
        self._places = ((apps, Ingress), (apps, apps_v1.Deployment), (apps, batch_v1.Job), (builds, batch_v1.Job))
        # When to collect each app next, as a Unix time. A restart loses this, but a sweep then finds those apps again.
        self._due: dict[str, float] = {}
        self._collections = RetriedTasks("delete old cluster objects")

    async def collect(self, app: str) -> bool:
        """Deletes an app's unwanted objects. Returns whether an object of failed or stopped work still existed."""
        # The objects are listed before the record is read, so that a new object cannot be taken for an unwanted one.
        found = await self._list(app, self._places)
        if not (record := await record_store.read(self._apps, app)):
            return False
        now = time.time()
        wanted = record.wanted(now)
        aborted = record.aborted_work()
        remains = False
        for namespace, kind, each in found:
            name = each["metadata"]["name"]
            if name in wanted:
                continue
            if kind is Ingress:
                # Only an Ingress can become wanted again, when later work reuses its host. That work writes to it,
                # which changes its resourceVersion, so this delete then does nothing.
                await namespace.delete(kind, each, if_same="resourceVersion")
            elif name not in aborted:
                await namespace.delete(kind, each, propagationPolicy="Background")
            else:
                remains = True
                if "deletionTimestamp" not in each["metadata"]:
                    # With Foreground, the object exists until its last pod is gone, so that a stop can wait for it.
                    await namespace.delete(kind, each, propagationPolicy="Foreground")
                for pod in await namespace.list(Pod, {WORK_LABEL: name}):
                    # The pod never received traffic, so it needs no time to finish requests.
                    await namespace.delete(Pod, pod, gracePeriodSeconds=1)
        if later := [until for until in record.draining.values() if until > now]:
            self._due[app] = min(later)
        if record.can_free_address():
            # The Ingresses that are still wanted are those of previews, which do not lead to the app's Service.
            if any(kind is Ingress and each["metadata"]["name"] not in wanted for _, kind, each in found):
                self._due[app] = now + _INGRESS_GONE_SECONDS
            else:
                await record_store.change(self._apps, record.project_id, ClusterAppRecord.free_address)
        self._images.schedule(app)
        return remains

    def collect_soon(self, app: str) -> None:
        self._due[app] = 0

    async def has_urgent_work(self, app: str, previous_slug: str = "") -> bool:
        """Returns whether failed or stopped work may still run, or a slug that the app has left is still routed.

        A deployment calls this to learn whether it must wait for `collect`. This reads objects by name, so it stays
        fast, whereas `collect` lists them by label, which gets slower as the number of apps grows.
        """
        if not (record := await record_store.read(self._apps, app)):
            return False
        slugs = {previous_slug, *(work.slug for work in record.all_work())} - {""}
        old_routes = set(map(route_name, slugs)) - record.wanted(time.time())
        suspects: list[tuple[Namespace, Kind, str]] = [(self._apps, Ingress, name) for name in old_routes]
        release_steps = {work.release_step.name for work in record.all_work() if work.release_step}
        for name in record.aborted_work():
            if name in release_steps:
                suspects.append((self._apps, batch_v1.Job, name))
            else:
                suspects += [(self._apps, apps_v1.Deployment, name), (self._builds, batch_v1.Job, name)]
        return any([await namespace.list(kind, {APP_LABEL: app}, name) for namespace, kind, name in suspects])

    async def stop_aborted_work(self, app: str) -> bool:
        """Returns True once no failed or stopped work runs or can start, or False if no node confirms that in time."""
        deadline, pause = time.monotonic() + _STOP_WAIT_SECONDS, 0.05
        while await self.collect(app):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(pause := min(pause * 1.5, 1))
        return True

    async def wait_until_collected(self, app: str, due: float, with_builds: bool) -> str:
        """Waits until the objects, pods and Secrets of the app's unwanted work are gone. Call `collect` first.

        They should be gone by the Unix time `due`. Shortly after that, it gives up and returns the names of the first
        few that are left. Otherwise it returns an empty string.
        """
        places = [(self._apps, apps_v1.Deployment), (self._apps, batch_v1.Job), (self._apps, Pod)]
        places += [(self._builds, batch_v1.Job), (self._builds, Pod)] if with_builds else []
        secrets, pause = set[str](), 0.05
        while True:
            found = await self._list(app, places)
            record = await record_store.read(self._apps, app)
            wanted = record.wanted(time.time()) if record else set()
            left = []
            for namespace, kind, each in found:
                if (work := each["metadata"]["labels"].get(WORK_LABEL)) not in wanted:
                    left.append(f"{kind.__name__} {each['metadata']['name']}")
                    # The orchestrator may list no Secrets, and may read only those in the apps' namespace, by name.
                    secrets |= {work} if work and namespace is self._apps else set()
            left = left or [f"Secret {name}" for name in sorted(secrets) if await self._apps.get(Secret, name)]
            if not left or time.time() > due + _STOP_WAIT_SECONDS:
                more = len(left) - _MAX_NAMED_OBJECTS
                return ", ".join(left[:_MAX_NAMED_OBJECTS]) + (f" and {more} more" if more > 0 else "")
            await asyncio.sleep(pause := min(pause * 1.5, 2))

    async def sweep(self) -> None:
        """Schedules the collection of every app that has unwanted objects, or a cluster IP that it no longer needs.

        A replica leaves these if it dies, or if it stalls and creates an object after its work was stopped.
        """
        # Only names are held, so that a sweep needs little memory however many apps there are.
        present = defaultdict[str, list[str]](list)
        for namespace, kind in self._places:
            with self._allowing_older_roles(namespace, kind):
                async for metadata in namespace.scan(kind, APP_LABEL):
                    present[metadata["labels"][APP_LABEL]].append(metadata["name"])
        async for metadata in self._apps.scan(Service, record_store.SELECTOR):
            # An app whose record is unreadable is scheduled too. Its collection then fails, which reports the problem.
            with suppress(KeyError, ValueError):
                record = record_store.record_of({"metadata": metadata})
                if record.can_free_address():
                    self.collect_soon(metadata["name"])
                elif record.wanted(time.time()).issuperset(present[metadata["name"]]):
                    del present[metadata["name"]]
        self._due |= {app: 0 for app, names in present.items() if names}

    async def keep_sweeping(self) -> None:
        """Sweeps now and then periodically. It raises if a sweep fails, so run it as a background task."""
        while True:
            await self.sweep()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_collecting(self) -> None:
        """Collects each app when it is due. An app whose collection hangs or fails is left to a task of its own."""
        while True:
            for app in [app for app, due in self._due.items() if due <= time.time()]:
                del self._due[app]
                await self._collections.start_and_wait_briefly(app, partial(self.collect, app))
            await asyncio.sleep(1)

    def failing_tasks(self) -> list[str]:
        return self._collections.failing()

    async def close(self) -> None:
        await self._collections.close()

    async def _list(self, app: str, places: Iterable[tuple[Namespace, Kind]]) -> list[tuple[Namespace, Kind, Object]]:
        found = []
        for namespace, kind in places:
            with self._allowing_older_roles(namespace, kind):
                found += [(namespace, kind, each) for each in await namespace.list(kind, {APP_LABEL: app})]
        return found

    def _allowing_older_roles(self, namespace: Namespace, kind: Kind) -> AbstractContextManager[None]:
        """Roles that were written for an earlier version give no right to Jobs beside the apps, so there are none."""
        return suppress(RequestRejected) if (namespace, kind) == (self._apps, batch_v1.Job) else nullcontext()
