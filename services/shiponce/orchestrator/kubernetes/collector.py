"""Deletes the Jobs, Deployments and Ingresses that an app's record does not want. Their Secrets and pods follow."""

import asyncio
import time
from contextlib import suppress

import structlog
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod, Service
from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.kubernetes import records
from shiponce.orchestrator.kubernetes.api import Kind, Namespace, Object
from shiponce.orchestrator.kubernetes.manifests import APP, WORK

log = structlog.get_logger()

_SWEEP_SECONDS = 600
_HALT_SECONDS = 20


class Collector:
    def __init__(self, apps: Namespace, builds: Namespace) -> None:
        self._apps, self._builds = apps, builds
        self._due: dict[str, float] = {}  # When an app's old release has drained. If this is lost, a sweep finds it.

    async def collect(self, app: str) -> bool:
        """Returns whether any work that was cut short is still there."""
        # Listed before the record is read, so that nothing newer than the record can look unwanted.
        found = await self._list(app)
        if not (record := await records.read(self._apps, app)):
            return False
        now = time.time()
        wanted, cut_short, remains = record.wanted(now), record.cut_short(), False
        for namespace, kind, each in found:
            name = each["metadata"]["name"]
            if name in wanted:
                continue
            if kind is Ingress:  # The only name that may be wanted again. A release that wants it writes to it.
                await namespace.delete(kind, each, if_same="resourceVersion")
            elif name not in cut_short:
                await namespace.delete(kind, each, propagationPolicy="Background")
            else:
                remains = True
                if "deletionTimestamp" not in each["metadata"]:
                    await namespace.delete(kind, each, propagationPolicy="Foreground")  # It goes after its last pod.
                for pod in await namespace.list(Pod, {WORK: name}):
                    await namespace.delete(Pod, pod, gracePeriodSeconds=1)  # It never had a request to finish.
        if later := [until for until in record.draining.values() if until > now]:
            self._due[app] = min(later)
        return remains

    async def halt(self, app: str) -> bool:
        """Returns True once no work that was cut short runs or can start, or False if a node is too slow to say so."""
        deadline, pause = time.monotonic() + _HALT_SECONDS, 0.05
        while await self.collect(app):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(pause := min(pause * 1.5, 1))
        return True

    async def sweep(self) -> None:
        """Finds what a replica left when it died, or made when it woke from a freeze."""
        found = await self._list(None)
        wanted = set[tuple[str, str]]()
        for service in await self._apps.list(Service, {APP: None}):
            with suppress(KeyError, ValueError):
                wanted |= {
                    (service["metadata"]["name"], name) for name in records.record_of(service).wanted(time.time())
                }
        present = {(each["metadata"]["labels"][APP], each["metadata"]["name"]) for _, _, each in found}
        self._due |= {app: 0 for app, _ in present - wanted}

    async def run(self) -> None:
        swept = -float("inf")
        while True:
            try:
                if time.monotonic() - swept > _SWEEP_SECONDS:
                    swept = time.monotonic()
                    await self.sweep()
                for app in [app for app, due in self._due.items() if due <= time.time()]:
                    del self._due[app]
                    await self.collect(app)
            except Exception as error:
                log.warning("cannot collect old objects; the next sweep tries again", error=repr(error))
            await asyncio.sleep(1)

    async def _list(self, app: str | None) -> list[tuple[Namespace, Kind, Object]]:
        places = ((self._apps, Ingress), (self._apps, Deployment), (self._builds, Job))
        return [
            (namespace, kind, each) for namespace, kind in places for each in await namespace.list(kind, {APP: app})
        ]
