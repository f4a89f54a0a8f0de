"""Reads from a pod's status whether it has failed, and whether the app or the platform is at fault. It does no I/O."""

import time
from datetime import datetime

from shiponce.orchestrator import health_rules
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed, Unhealthy
from shiponce.orchestrator.kubernetes.builder import STAGES, StageResult
from shiponce.orchestrator.kubernetes.manifests import Object

NOINDEX_PROXY = "noindex"  # The name of a container in a preview's pod. See preview_manifests.py.
_RETRY_ADVICE = "Nothing is wrong with the app: try again, and tell the platform's operator if it happens again."
USE_LESS_ADVICE = "Make it use less, or ask the operator for more."
_IMAGE_PULL_ERRORS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
_SETTLE_SECONDS = 30  # A new object may be in a waiting state for this long before that counts as a problem.
_START_SECONDS = 600  # This includes the time to pull the builder's image.


def platform_failure(what: str) -> PlatformFailed:
    return PlatformFailed(f"{what.rstrip('.')[:1000]}. {_RETRY_ADVICE}")


def refusal_failure(cause: object) -> PlatformFailed:
    return PlatformFailed(f"The cluster refused this deployment: {cause}. Tell the platform's operator.")


def job_has_ended(job: Object) -> bool:
    return bool(condition(job, "Failed") or condition(job, "Complete"))


def pod_has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def pod_of_job(pods: list[Object], job_uid: str) -> Object | None:
    return next((pod for pod in pods if pod["metadata"]["labels"].get(_JOB_UID_LABEL) == job_uid), None)


def build_failure(pod: Object) -> Failed | None:
    """Returns why a build's pod has failed, or None if it has not."""
    if filled_its_disk(pod):
        return BuildFailed(f"The build ran out of disk space. {USE_LESS_ADVICE}")
    if disrupted := _disrupted(pod):
        return disrupted
    for stage in STAGES:
        ended = state(pod, stage).get("terminated")
        if ended and ended["exitCode"]:
            if stage == "build" and ended.get("reason") == "OOMKilled":
                return BuildFailed(f"The build ran out of memory. {USE_LESS_ADVICE}")
            if (result := result_of(pod, stage)).message:
                return (BuildFailed if result.apps_fault else PlatformFailed)(result.message)
            return platform_failure(
                f"The builder ended with exit code {ended['exitCode']} ({ended.get('reason')}) in {stage}"
            )
    return cannot_start(pod) or _never_started(pod)


def release_failure(pod: Object, health_seconds: float) -> Failed | None:
    """Returns why a release's pod has failed, or None if it runs or may still start."""
    if filled_its_disk(pod):
        return Unhealthy(f"The app ran out of disk space as it started. {USE_LESS_ADVICE}")
    if failure := _disrupted(pod) or cannot_start(pod):
        return failure
    if _status(pod, NOINDEX_PROXY).get("restartCount") and not has_run(pod):
        return platform_failure("The preview's proxy, which runs Caddy from the runtime image, failed to start")
    status = _status(pod, "app")
    if ended := status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated"):
        if ended.get("reason") == "OOMKilled":
            return Unhealthy(f"The app ran out of memory as it started. {USE_LESS_ADVICE}")
        if ended.get("reason") == "StartError":
            return Unhealthy("The app's command could not be run. Check the image's CMD and ENTRYPOINT.")
        code = ended["exitCode"]
        return Unhealthy(f"The app exited with code {code} as it started. {health_rules.explain_exit(code)}")
    if state(pod, "app").get("waiting", {}).get("reason") == "CreateContainerError":
        message = state(pod, "app")["waiting"].get("message", "")
        if age(pod["metadata"]["creationTimestamp"]) > health_seconds:
            return Unhealthy(f"The app's container could not be made: {message[:500]}. Check the image's CMD and USER.")
    return None


def waits_for_room(owner: Object, pods: list[Object], started_at: str = "") -> bool:
    """Returns True if the scheduler has no node for a pod, or a quota keeps the controller from creating one.

    `started_at` is when the owner was allowed to create pods, if that was later than its own creation.
    """
    if not pods:
        since = started_at or owner["metadata"]["creationTimestamp"]
        return bool(condition(owner, "ReplicaFailure")) or age(since) > _SETTLE_SECONDS
    return any(condition(pod, "PodScheduled", "False") for pod in pods)


def filled_its_disk(pod: Object) -> bool:
    """An eviction for the pod's own disk limit differs from one for a full node only in its message."""
    status = pod.get("status", {})
    return status.get("reason") == "Evicted" and " limit " in status.get("message", "")


def _disrupted(pod: Object) -> Failed | None:
    """Returns a platform failure if the cluster evicted, preempted or deleted the pod."""
    status = pod.get("status", {})
    if status.get("phase") == "Succeeded":
        return None
    if disruption := condition(pod, "DisruptionTarget"):
        return platform_failure(f"The cluster evicted the pod ({disruption.get('reason')})")
    if status.get("phase") == "Failed" and status.get("reason"):
        return platform_failure(f"The node ended the pod ({status['reason']}): {status.get('message', '')}")
    if "deletionTimestamp" in pod["metadata"]:
        return platform_failure("The pod was deleted")
    return None


def cannot_start(pod: Object) -> Failed | None:
    for name in (*STAGES, NOINDEX_PROXY, "app"):
        waiting = state(pod, name).get("waiting", {})
        if waiting.get("reason") in _IMAGE_PULL_ERRORS:
            return platform_failure(f"The node cannot pull an image from the registry ({waiting['reason']})")
        is_old = age(pod["metadata"]["creationTimestamp"]) > _SETTLE_SECONDS
        if waiting.get("reason") == "CreateContainerConfigError" and is_old:
            return platform_failure(f"The pod cannot start: {waiting.get('message')}")
    return None


def _never_started(pod: Object) -> Failed | None:
    """Returns a failure if a container has waited too long to start.

    A node that cannot mount a Secret or create a user namespace retries for ever, and reports that only in events.
    """
    if not (scheduled := condition(pod, "PodScheduled")):
        return None
    since = scheduled["lastTransitionTime"]
    for stage in STAGES:
        if ended := state(pod, stage).get("terminated"):
            since = ended["finishedAt"]
        elif "running" in state(pod, stage) or age(since) <= _START_SECONDS:
            return None
        else:
            return platform_failure(
                f"The node did not start the build's pod {pod['metadata']['name']} in {_START_SECONDS} seconds. Its "
                "events say why: often a Secret is missing from the builds' namespace, or user namespaces do not work"
            )
    return None


def is_ready(pod: Object) -> bool:
    return bool(condition(pod, "Ready")) and "deletionTimestamp" not in pod["metadata"]


def has_run(pod: Object) -> bool:
    """Returns whether the app's container has ever started, so that it has a log."""
    return bool(state(pod, "app").keys() - {"waiting"} or _status(pod, "app").get("lastState"))


def condition(owner: Object, kind: str, status: str = "True") -> Object | None:
    """Returns the object's status condition of this type, if it has this status."""
    conditions = owner.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def state(pod: Object, container: str) -> Object:
    return dict(_status(pod, container).get("state", {}))


def exit_code(pod: Object, container: str) -> int | None:
    code: int | None = state(pod, container).get("terminated", {}).get("exitCode")
    return code


def result_of(pod: Object, stage: str) -> StageResult:
    """Returns the result in a build container's termination message. It is empty until that container has ended."""
    return StageResult.from_json(state(pod, stage).get("terminated", {}).get("message", ""))


def age(moment: datetime | str) -> float:
    """Returns the seconds that have passed since a Kubernetes timestamp."""
    return time.time() - datetime.fromisoformat(str(moment)).timestamp()


def _status(pod: Object, container: str) -> Object:
    status = pod.get("status", {})
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return next((each for each in statuses if each["name"] == container), {})
