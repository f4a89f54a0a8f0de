"""A build is a Job. It runs with no replica's help; whoever is attached copies its log and records its outcome."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.kubernetes import changes, manifests, verdicts
from shiponce.orchestrator.kubernetes.api import Object
from shiponce.orchestrator.kubernetes.attachment import Attachment, failure_of
from shiponce.orchestrator.kubernetes.build_log import BuildLog
from shiponce.orchestrator.kubernetes.builder import STAGES
from shiponce.orchestrator.kubernetes.record import Artifact, Work
from shiponce.v1.deployment_pb2 import LogLine
from shiponce.v1.orchestrator_pb2 import BuildRequest, BuildResponse

Build = Attachment[BuildRequest]


async def start(build: Build) -> None:
    cluster, request = build.cluster, build.request
    work = await build.begin()
    if request.source.reference:
        await build.fail(
            BuildFailed("This platform builds uploaded sources, not references. Publish a folder or an archive.")
        )
    elif not work.outcome:
        job = manifests.job(request, work.name, cluster.settings, cluster.own)
        await build.start(work, cluster.builds, Job, job, "suspend", manifests.build_secret(request.variables))


async def follow(build: Build) -> AsyncGenerator[BuildResponse, None]:
    cluster = build.cluster
    log = BuildLog(cluster.builds, build.cursor, cluster.settings.max_log_bytes)
    while True:
        change = cluster.changes.next(build.app)
        # Each is read after the one that it brings about, so a pod is never older than the news of its end.
        work = await build.read()
        job = None if work.outcome else await cluster.builds.get(Job, work.name)
        pods = await cluster.builds.list(Pod, {"batch.kubernetes.io/controller-uid": work.uid}) if work.uid else []
        pod = pods[0] if pods else None
        if not work.outcome and (work := await _judge(build, work, job, pod)).outcome:
            continue
        if notes := build.new_notes(work):
            yield BuildResponse(lines=notes, cursor=bytes(build.cursor))
        if work.outcome and not work.outcome.has_log:
            break
        async with aclosing(log.read(pod, has_ended=bool(work.outcome))) as batches:
            async for lines in batches:
                yield BuildResponse(lines=[LogLine(text=line) for line in lines], cursor=bytes(build.cursor))
        if work.outcome and log.is_read(pod):
            break
        await changes.wait(change)
    if failure := failure_of(work):
        await cluster.collector.collect(build.app)
        yield BuildResponse(failure=failure, cursor=bytes(build.cursor))
    else:
        yield BuildResponse(artifact=work.name, cursor=bytes(build.cursor))


async def _judge(build: Build, work: Work, job: Object | None, pod: Object | None) -> Work:
    """Records the outcome, if there is one yet."""
    phase = pod.get("status", {}).get("phase") if pod else None
    if pod and phase == "Succeeded":
        image, health_path = verdicts.result_of(pod, "push").image, verdicts.result_of(pod, "fetch").health_path
        return await build.change(
            lambda record, work: record.built(work, Artifact(image=image, health_path=health_path))
        )
    if pod and (failure := verdicts.of_build(pod)):
        has_ended = phase == "Failed" or any(verdicts.exit_code(pod, stage) for stage in STAGES)
        return await build.fail(failure, has_log=has_ended and "deletionTimestamp" not in pod["metadata"])
    if not job or job["metadata"]["uid"] != work.uid:
        return await build.fail(verdicts.platform("The build's Job was deleted"))
    if not pod and (verdicts.condition(job, "Failed") or verdicts.condition(job, "Complete")):
        return await build.fail(verdicts.platform("The build's pod was lost, or the cluster never had room for it"))
    if verdicts.waits_for_room(job, [pod] if pod else []):
        return await build.note("Waiting for room in the cluster, or for another build to end.")
    return work
