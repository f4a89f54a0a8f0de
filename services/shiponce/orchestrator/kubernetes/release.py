"""A release is a Deployment: start it, wait until it is ready, claim the route, switch, let the old one drain."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import Pod
from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.failures import PlatformFailed, Unhealthy
from shiponce.orchestrator.kubernetes import changes, manifests, records, verdicts
from shiponce.orchestrator.kubernetes.api import Conflict, Namespace, Object, Rejected, Unavailable
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of, refused
from shiponce.orchestrator.kubernetes.record import Work
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.orchestrator_pb2 import ReleaseRequest, ReleaseResponse

Release = Attachment[ReleaseRequest]

# A failed release's last output goes in the record, which must stay well below an annotation's 256 KiB.
_LAST_LINES, _LAST_LINE_CHARACTERS = 20, 200
_MAX_OUTPUT_BYTES = 4 << 20


async def start(release: Release) -> None:
    cluster, request = release.cluster, release.request
    work = await release.begin()
    if work.outcome:
        return
    record = await records.read(cluster.apps, release.app)
    if not record or request.artifact not in record.artifacts:
        await release.fail(PlatformFailed("This app has no such artifact, or no longer. Publish its source again."))
        return
    await release.note("Starting the app")
    body = manifests.deployment(request, work.name, record.artifacts[request.artifact], cluster.settings, cluster.own)
    await release.start(work, cluster.apps, Deployment, body, "paused", manifests.release_secret(request.variables))


async def follow(release: Release) -> AsyncGenerator[ReleaseResponse, None]:
    while True:
        change = release.cluster.changes.next(release.app)
        work = await release.read()
        if not work.outcome:
            work = await _advance(release, work)
        if notes := release.new_notes(work):
            yield ReleaseResponse(lines=notes, cursor=bytes(release.cursor))
        if work.outcome:
            break
        await changes.wait(change)
    await release.cluster.collector.collect(release.app)  # The caller frees an old slug as soon as it hears.
    if failure := failure_of(work):
        yield ReleaseResponse(failure=failure, cursor=bytes(release.cursor))
    else:
        outcome = work.outcome
        yield ReleaseResponse(url=outcome.url, retained_artifacts=outcome.retained, cursor=bytes(release.cursor))


async def _advance(release: Release, work: Work) -> Work:
    cluster = release.cluster
    deployment = await cluster.apps.get(Deployment, work.name)
    if not deployment or deployment["metadata"]["uid"] != work.uid:
        return await release.fail(verdicts.platform("The release's Deployment was deleted"))
    pods = await cluster.apps.list(Pod, {manifests.WORK: work.name})
    is_overdue = verdicts.age(deployment["metadata"]["creationTimestamp"]) > cluster.settings.release_timeout_seconds
    if sum(map(verdicts.is_ready, pods)) >= max(1, deployment["spec"]["replicas"]):
        try:
            return await _go_live(release, work)
        except Unavailable as error:
            # If the switch was made and only its answer was lost, that outcome stands.
            if isinstance(error, Rejected) or is_overdue:
                return await release.fail(refused(error))
            raise
    for pod in pods:
        health_path = pod["spec"]["containers"][0]["readinessProbe"].get("httpGet", {}).get("path", "")
        if failure := verdicts.of_release(pod, health_path, cluster.settings.health_timeout_seconds):
            lines = []
            if isinstance(failure, Unhealthy):
                with suppress(Unavailable):
                    lines = await output_of(cluster.apps, pod, release.request.variables, _LAST_LINES)
            notes = [
                line if len(line) <= _LAST_LINE_CHARACTERS else f"{line[:_LAST_LINE_CHARACTERS]} [cut]"
                for line in lines
            ]
            return await release.fail(failure, notes=["The app's last output:", *notes] if notes else [])
    waiting = verdicts.waits_for_room(deployment, pods)
    if is_overdue:
        why = "The cluster had no room for the app" if waiting else "The cluster did not start the app in time"
        return await release.fail(verdicts.platform(why))
    return await release.note("Waiting for room in the cluster.") if waiting else work


async def _go_live(release: Release, work: Work) -> Work:
    settings, own, request = release.cluster.settings, release.cluster.own, release.request
    if not await _claim_route(release, work):
        taken = f"Another app is being served as {request.slug}. Choose another slug, or delete that app."
        return await release.fail(PlatformFailed(taken))
    scheme = "https" if own.kubernetes_ingress_tls_secret else "http"
    url = (settings.app_url or f"{scheme}://{{slug}}.{settings.app_domain}").replace("{slug}", request.slug)
    return await release.change(
        lambda record, work: record.switch(
            work, request.claim.fence, request.artifact, url, settings.retained_releases, settings.drain_seconds
        )
    )


async def _claim_route(release: Release, work: Work) -> bool:
    """An Ingress is named after its slug and labelled with its app, and no other app changes it."""
    cluster = release.cluster
    body = manifests.ingress(release.request, work.name, cluster.settings, cluster.own)
    name, asked_owner = body["metadata"]["name"], False
    while True:
        found = await cluster.apps.get(Ingress, name)
        owner = found["metadata"].get("labels", {}).get(manifests.APP, "") if found else release.app
        if owner != release.app:
            if asked_owner or not owner:
                return False
            await cluster.collector.collect(owner)  # It may be a leftover.
            asked_owner = True
            continue
        with suppress(Conflict):
            if found:
                version = {"resourceVersion": found["metadata"]["resourceVersion"]}
                await cluster.apps.patch(Ingress, name, {**body, "metadata": body["metadata"] | version})
            else:
                await cluster.apps.create(Ingress, body)
            return True


async def output_of(apps: Namespace, pod: Object, variables: Iterable[Variable], max_lines: int) -> list[str]:
    """A pod's last lines, masked. While it waits to be restarted, the node serves those of its last run."""
    output, lines = Output(variables, _MAX_OUTPUT_BYTES), []
    async for data in apps.log(pod["metadata"]["name"], tailLines=max_lines):
        lines += output.feed(data)
    return [*lines, *output.close()][-max_lines:]
