"""Reads what an app's pod has printed, with secrets masked, for GetOutput and for the log of a failed release."""

import asyncio
import json
import re
from collections.abc import Iterable

from lightkube.resources.core_v1 import Pod, Secret

from shiponce.orchestrator.kubernetes import app_manifests, manifests, pod_status, record_store
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, Object
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.output import Output
from shiponce.v1.deployment_pb2 import Variable

# A failed release's last output goes in the record, which must stay well below an annotation's 256 KiB.
_LAST_LINES, _LAST_LINE_CHARACTERS, _LAST_LINE_JSON_BYTES = 20, 200, 400
_MAX_OUTPUT_BYTES = 4 << 20
# Just after a restart, a kubelet may look for the log of a container that it has removed. It then answers with status
# 200 and one of these errors, with no line end, until its own status of the pod has caught up.
_KUBELET_ERROR = re.compile(rb"(unable to retrieve container logs for|failed to try resolving symlinks in path) .*")
_MAX_KUBELET_ERROR_BYTES = 1024
_LOG_ATTEMPTS, _LOG_PAUSE_SECONDS = 8, 1.0


async def of_live_release(apps: Namespace, project_id: str, max_lines: int) -> list[str]:
    """Returns the last lines of the live release's newest pod."""
    record = await record_store.read(apps, app_name(project_id))
    if not record or not record.live:
        return []
    secret = await apps.get(Secret, record.live)
    if not secret:  # Without the Secret, its values could not be masked. A suspended app has none.
        return []
    pods = [pod for pod in await apps.list(Pod, {manifests.WORK_LABEL: record.live}) if pod_status.has_run(pod)]
    if not pods:
        return []
    newest = max(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    return await output_of(apps, newest, app_manifests.variables_in(secret), max_lines)


async def last_output_notes(apps: Namespace, pod: Object, variables: Iterable[Variable]) -> list[str]:
    """Returns the end of an unhealthy pod's output, shortened to fit in the record."""
    try:
        lines = await output_of(apps, pod, variables, _LAST_LINES)
    except ClusterUnavailable:
        return ["The app's last output could not be read from its node."]
    return ["The app's last output:", *map(_shortened, lines)] if lines else []


def _shortened(line: str) -> str:
    """The record is JSON, in which one character may take six bytes, so that size is limited too."""
    start = line[:_LAST_LINE_CHARACTERS]
    while len(json.dumps(start, ensure_ascii=False).encode()) > _LAST_LINE_JSON_BYTES:
        start = start[:-1]
    return line if start == line else f"{start} [cut]"


async def output_of(apps: Namespace, pod: Object, variables: Iterable[Variable], max_lines: int) -> list[str]:
    """Returns a pod's last lines with secrets masked. If it is waiting to restart, they are from its previous run."""
    variables = list(variables)
    for attempt in range(_LOG_ATTEMPTS):
        await asyncio.sleep(_LOG_PAUSE_SECONDS if attempt else 0)
        output, lines, start = Output(variables, _MAX_OUTPUT_BYTES), [], b""
        async for data in apps.log(pod["metadata"]["name"], container="app", tailLines=max_lines):
            start += data[: _MAX_KUBELET_ERROR_BYTES - len(start)]
            lines += output.feed(data)
        if not _KUBELET_ERROR.fullmatch(start):
            return [*lines, *output.close()][-max_lines:]
    raise ClusterUnavailable("the app's node could not read its output")
