"""The states of a release step's pod that only a real kubelet reports."""

import pytest

from shiponce.orchestrator.failures import ReleaseStepCutOff, ReleaseStepFailed
from shiponce.orchestrator.kubernetes.release_step_status import judge
from shiponce.orchestrator.kubernetes.work_record import ReleaseStepRecord
from shiponce.orchestrator.settings import OrchestratorSettings

LONG_AGO = "2001-01-01T00:00:00Z"


def ended(code, reason):
    return {"state": {"terminated": {"exitCode": code, "reason": reason}}}


@pytest.mark.parametrize(
    ("container", "metadata", "failure"),
    [
        (ended(0, "Completed"), {}, type(None)),
        (ended(1, "Error"), {}, ReleaseStepFailed),
        (ended(128, "StartError"), {}, ReleaseStepFailed),
        (ended(0, "Completed"), {"deletionTimestamp": LONG_AGO}, ReleaseStepCutOff),  # It has obeyed SIGTERM.
        (ended(137, "Error"), {}, ReleaseStepCutOff),
        (ended(255, "Unknown"), {}, ReleaseStepCutOff),  # The node has restarted.
        ({"state": {"waiting": {}}, "lastState": ended(137, "ContainerStatusUnknown")["state"]}, {}, ReleaseStepCutOff),
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, {}, ReleaseStepCutOff),  # The node is silent.
    ],
)
def test_a_step_is_cut_off_unless_it_is_known_to_have_reached_its_end(container, metadata, failure):
    job = {"metadata": {"uid": "1"}, "status": {"startTime": LONG_AGO}}
    pod = {
        "metadata": {"creationTimestamp": LONG_AGO, **metadata},
        "spec": {"nodeName": "node"},
        "status": {"phase": "Running", "containerStatuses": [{"name": "app", **container}]},
    }
    assert type(judge(ReleaseStepRecord(name="step", uid="1"), job, pod, OrchestratorSettings()).failure) is failure
