"""Deletes the images and build caches that an app no longer needs from the registry.

It takes no lock, and any replica may run it or stall in it at any time. That is safe for two reasons:

- A build is in the record before it can push, and an image that has left the record never returns to it. The record
  is read after the registry, so an image that it does not name then is unwanted for good.
- A registry deletes by digest, and the builder gives everything that it pushes a unique digest. A delete can therefore
  never remove a later push. Images from an earlier version's builder may share a digest, so they get further checks.

Only a purge waits for this work. If it fails, images stay until the app's next deployment, or the next sweep.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Iterable

import httpx2
import structlog
from lightkube.resources import apps_v1
from lightkube.resources.core_v1 import Secret, Service

from shiponce.orchestrator.kubernetes import image_names, record_store
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, RequestRejected
from shiponce.orchestrator.kubernetes.builder.inputs import PUSH_ID_ANNOTATION
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL
from shiponce.orchestrator.kubernetes.record import ClusterAppRecord
from shiponce.orchestrator.kubernetes.registry_api import Manifest, Repository
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings

log = structlog.get_logger()

_BATCH_SECONDS = 5  # A deployment asks for a collection several times, and these requests become one.
_FIRST_SWEEP_SECONDS = 600
_SWEEP_SECONDS = 24 * 3600


class ImageCollector:
    """Deletes an app's unwanted images soon after it is asked to, and sweeps all apps daily."""

    def __init__(self, apps: Namespace, builds: Namespace, settings: KubernetesSettings) -> None:
        self._apps, self._builds, self._settings = apps, builds, settings
        self._http = httpx2.AsyncClient(verify=not settings.kubernetes_registry_insecure, timeout=30)
        self._due: set[str] = set()
        self._logged_problems: set[str] = set()

    def schedule(self, app: str) -> None:
        if self._settings.kubernetes_delete_images:
            self._due.add(app)

    async def keep_collecting(self) -> None:
        while True:
            await asyncio.sleep(_BATCH_SECONDS)
            due, self._due = self._due, set()
            await self.collect(due)

    async def keep_sweeping(self) -> None:
        """Finds what was missed because a replica ended or the registry was down, and what earlier versions left."""
        await asyncio.sleep(_FIRST_SWEEP_SECONDS)
        while self._settings.kubernetes_delete_images:
            await self.collect([each["name"] async for each in self._apps.scan(Service, record_store.SELECTOR)])
            await asyncio.sleep(_SWEEP_SECONDS)
            self._logged_problems.clear()

    async def collect(self, apps: Iterable[str]) -> None:
        """Deletes these apps' unwanted images. A failure is logged and not raised, since no app is harmed by it."""
        by_repository = defaultdict[str, list[str]](list)
        for app in apps:
            by_repository[image_names.repository(self._settings, app)].append(app)
        for name, its_apps in by_repository.items():
            try:
                repository = await self._open(name)
                tags = await self._tags_by_app(repository, its_apps)
            except Exception as error:
                self._log_once(error, name)
                continue
            for app, its_tags in tags.items():
                try:
                    await self._collect_app(repository, app, its_tags)
                except Exception as error:
                    self._log_once(error, name)

    async def erase(self, app: str) -> str:
        """Deletes a removed app's images now. Returns what is left and why, or an empty string if nothing is."""
        name = image_names.repository(self._settings, app)
        images = f"the images and caches of {app} in {name}"
        if not self._settings.kubernetes_delete_images:
            return f"{images}, because builds.deleteImages is off"
        try:
            repository = await self._open(name)
            await self._collect_app(repository, app, (await self._tags_by_app(repository, [app]))[app])
            left = (await self._tags_by_app(repository, [app]))[app]
        except RequestRejected:
            return f"{images}, because the orchestrator may not read builds.pushSecret"
        except ClusterUnavailable:
            raise  # Publish retries the Purge call, so this is not reported as images that are left.
        except Exception as error:
            self._log_once(error, name)
            if isinstance(error, httpx2.HTTPStatusError):
                return f"{images}, because the registry answered with status {error.response.status_code}"
            return f"{images}, because the request to the registry failed ({type(error).__name__})"
        reason = "because they have a tag of the operator's, or may share their digest with an image that is needed"
        return f"{len(left)} of {images}, such as {min(left)}, {reason}" if left else ""

    async def close(self) -> None:
        await self._http.aclose()

    async def _open(self, name: str) -> Repository:
        """Reads the login each time, because some logins, such as Amazon ECR's, are replaced every few hours."""
        secret_name = self._settings.kubernetes_push_secret
        secret = await self._builds.get(Secret, secret_name) if secret_name else None
        configuration = base64.b64decode(secret["data"][".dockerconfigjson"]) if secret else b"{}"
        return Repository(self._http, name, configuration, self._settings.kubernetes_registry_insecure)

    async def _tags_by_app(self, repository: Repository, apps: list[str]) -> dict[str, set[str]]:
        owners = {image_names.tag_prefix(self._settings, app): app for app in apps}
        prefix_length = len(next(iter(owners)))  # Every app's name has the same length, and so has every prefix.
        tags = defaultdict[str, set[str]](set)
        async for tag in repository.tags():
            if app := owners.get(tag[:prefix_length]):
                tags[app].add(tag)
        return tags

    async def _collect_app(self, repository: Repository, app: str, tags: set[str]) -> None:
        if not (record := await record_store.read(self._apps, app)):
            return  # Without its record, nothing says which of an app's images are needed.
        unwanted = set(filter(image_names.is_our_tag, tags)) - self._wanted_tags(app, record)
        if not unwanted:
            return
        kept_digests = {manifest.digest for tag in tags - unwanted if (manifest := await repository.manifest(tag))}
        for tag in sorted(unwanted):
            manifest = await repository.manifest(tag)
            if manifest and manifest.digest not in kept_digests and await self._may_delete(app, tag, manifest):
                await repository.delete(tag, manifest.digest)
                log.info("deleted an old image", project_id=record.project_id, tag=tag)

    async def _may_delete(self, app: str, tag: str, manifest: Manifest) -> bool:
        """Returns whether nothing needs this image. It reads the record again, as it must be newer than `manifest`."""
        record = await record_store.read(self._apps, app)
        if not record or tag in self._wanted_tags(app, record):
            return False
        if image_names.is_cache_tag(tag):
            return True
        # A release that is draining may have left the record's artifacts, and its pod may yet move to another node.
        deployments = await self._apps.list(apps_v1.Deployment, {APP_LABEL: app})
        in_use = [each["image"] for found in deployments for each in found["spec"]["template"]["spec"]["containers"]]
        in_use += [artifact.image for artifact in record.artifacts.values()]
        if any(image.endswith(f"@{manifest.digest}") for image in in_use):
            return False
        if PUSH_ID_ANNOTATION in manifest.annotations:
            return True
        # Without a push id, this digest may not be unique: a running build or another app may push the same one.
        return not (_running_builds(record) or self._settings.kubernetes_single_repository)

    def _wanted_tags(self, app: str, record: ClusterAppRecord) -> set[str]:
        building = _running_builds(record)
        names = [image_names.image(self._settings, app, build) for build in (*record.artifacts, *building)]
        names += [image_names.cache(self._settings, app, build) for build in (record.last_build(), *building)]
        return {name.rpartition(":")[2] for name in names}

    def _log_once(self, error: Exception, repository: str) -> None:
        """Logs each kind of failure once a day. A registry that never allows deleting would otherwise fill the log."""
        if isinstance(error, httpx2.HTTPStatusError):
            problem, detail = f"status {error.response.status_code}", error.response.text[:300]
        else:
            problem, detail = type(error).__name__, str(error)
        if problem not in self._logged_problems:
            self._logged_problems.add(problem)
            log.warning(
                "old images could not be deleted, which harms no app",
                repository=repository,
                cause=f"{problem}: {detail}",
                advice="Let builds.pushSecret's login delete images, or set builds.deleteImages to false.",
            )


def _running_builds(record: ClusterAppRecord) -> list[str]:
    builds = [deployment.steps.get("build") for deployment in record.deployments.values()]
    return [build.name for build in builds if build and not build.outcome]
