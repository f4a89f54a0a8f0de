"""Reads from a release step's Job and pod how the step has ended. This module does no I/O.

If the step may have begun, and it is not known that its command reached its own end, it counts as cut off.
"""

import math
import time
from typing import NamedTuple

from shiponce.orchestrator.failures import Failed, ReleaseStepCutOff, ReleaseStepFailed, ReleaseStepTimedOut
from shiponce.orchestrator.kubernetes import pod_status
from shiponce.orchestrator.kubernetes.manifests import Object
from shiponce.orchestrator.kubernetes.work_record import CUT_OFF_ADVICE, ReleaseStepRecord
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY

_KILLED = 137  # The exit code of a process that got SIGKILL.
_RESUMED_GENERATION = 2  # A Job is created with generation 1, and each change of its spec adds one.


class Verdict(NamedTuple):
    """How a release step has ended."""

    failure: Failed | None
    has_exited: bool = False  # True if its command no longer runs, so that its pod can be kept for its log.


class _OverLimit(ReleaseStepCutOff):
    """The step was cut off by the app's limit on memory or disk, which is the app's own fault."""

    kind = FAILURE_KIND_UNHEALTHY


def judge(
    step: ReleaseStepRecord, job: Object | None, pod: Object | None, settings: OrchestratorSettings
) -> Verdict | None:
    """Returns None while the step runs, or may still start."""
    if not step.uid:
        return None
    if job and job["metadata"]["uid"] != step.uid:
        job = None
    if job and pod_status.condition(job, "Complete"):
        return Verdict(None, has_exited=True)
    if pod and (verdict := _judge_pod(pod, settings)):
        return verdict
    if not job:
        return _cut_off("its Job was deleted")
    if job["spec"].get("suspend") and job["metadata"]["generation"] > _RESUMED_GENERATION:
        return _cut_off("someone suspended its Job")  # Resuming it would run the command again in a new pod.
    if pod and "running" in pod_status.state(pod, "app"):
        return None
    if not pod and (job.get("status", {}).get("failed") or pod_status.job_has_ended(job)):
        return _cut_off("its pod was lost")
    since = job.get("status", {}).get("startTime")  # This is set when the Job is resumed.
    if since and pod_status.age(since) > settings.release_timeout_seconds:
        if pod and pod["spec"].get("nodeName"):
            return _cut_off("its node has not reported on it in time")
        return Verdict(pod_status.platform_failure("The cluster had no room for the release step"))
    return None


def deadline_of(pod: Object | None, settings: OrchestratorSettings) -> float:
    """Returns the Unix time at which a running step is cut off. Its time counts from the start of its command."""
    if pod and (running := pod_status.state(pod, "app").get("running")):
        # Kubernetes rounds the start down to a whole second.
        return time.time() - pod_status.age(running["startedAt"]) + 1 + settings.release_step_timeout_seconds
    return math.inf


def _judge_pod(pod: Object, settings: OrchestratorSettings) -> Verdict | None:
    status, ended = pod.get("status", {}), pod_status.state(pod, "app").get("terminated", {})
    if pod_status.filled_its_disk(pod) or ended.get("reason") == "OOMKilled":
        what = "memory" if ended.get("reason") == "OOMKilled" else "disk space"
        message = f"The release step ran out of {what}. {CUT_OFF_ADVICE} {pod_status.USE_LESS_ADVICE}"
        return Verdict(_OverLimit(message), has_exited=bool(ended))
    # This comes before the exit code, because a command that is told to stop may exit with 0.
    if "deletionTimestamp" in pod["metadata"]:
        return _cut_off("its pod was deleted")
    if reason := (pod_status.condition(pod, "DisruptionTarget") or status).get("reason"):
        return _cut_off(f"the cluster ended its pod ({reason})")
    if ended:
        return _judge_exit(ended)
    if status.get("phase") == "Failed" or (pod_status.has_run(pod) and "waiting" in pod_status.state(pod, "app")):
        return _cut_off("its node has lost its container")
    if time.time() > deadline_of(pod, settings):
        limit = f"{settings.release_step_timeout_seconds:g} seconds"
        return Verdict(ReleaseStepTimedOut(f"The release step passed its deadline of {limit}. {CUT_OFF_ADVICE}"))
    failure = pod_status.release_failure(pod, settings.health_timeout_seconds)  # Its container cannot be started.
    return Verdict(failure) if failure else None


def _judge_exit(ended: Object) -> Verdict:
    code, reason = ended["exitCode"], ended.get("reason", "Error")
    failure: Failed | None = None
    if reason == "StartError":
        failure = ReleaseStepFailed("The release step could not be started. Check that the app's image has /bin/sh.")
    elif code == _KILLED or (code and reason != "Error"):  # A node that has restarted gives the reason Unknown.
        failure = _cut_off(f"it was killed ({reason}, exit code {code})").failure
    elif code:
        failure = ReleaseStepFailed(
            f"The release step ended with exit code {code}, so the new release was not started. Read its output in "
            "the log, fix it and try again."
        )
    return Verdict(failure, has_exited=True)


def _cut_off(cause: str) -> Verdict:
    return Verdict(ReleaseStepCutOff(f"The release step was cut off, because {cause}. {CUT_OFF_ADVICE}"))
