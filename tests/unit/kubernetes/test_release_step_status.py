"""The states of a release step's pod that only a real kubelet reports."""

import pytest

from shiponce.orchestrator.failures import PlatformFailed, ReleaseStepCutOff, ReleaseStepFailed
from shiponce.orchestrator.kubernetes.release_step_status import judge
from shiponce.orchestrator.kubernetes.work_record import ReleaseStepRecord, WorkRecord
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
    job = {"metadata": {"uid": "1"}, "spec": {}, "status": {"startTime": LONG_AGO}}
    pod = {
        "metadata": {"creationTimestamp": LONG_AGO, **metadata},
        "spec": {"nodeName": "node"},
        "status": {"phase": "Running", "containerStatuses": [{"name": "app", **container}]},
    }
    assert type(judge(ReleaseStepRecord(name="step", uid="1"), job, pod, OrchestratorSettings()).failure) is failure


def test_a_job_is_resumed_only_once():
    def verdict(generation):
        job = {"metadata": {"uid": "1", "generation": generation}, "spec": {"suspend": True}}
        return judge(ReleaseStepRecord(name="step", uid="1"), job, None, OrchestratorSettings())

    assert verdict(1) is None and type(verdict(3).failure) is ReleaseStepCutOff


@pytest.mark.parametrize(("uid", "end_time", "is_cut_off"), [("", "", False), ("1", "", True), ("1", LONG_AGO, False)])
def test_any_failure_cuts_off_a_step_that_may_be_running(uid, end_time, is_cut_off):
    work = WorkRecord(name="release", release_step=ReleaseStepRecord(name="step", uid=uid, end_time=end_time))
    work.fail(PlatformFailed("The cluster refused."))
    assert work.outcome.release_step_cut_off == ("Have a person check" in work.outcome.message) == is_cut_off


def test_the_advice_for_a_failed_step_also_suits_a_preview():
    pod = {"metadata": {}, "status": {"containerStatuses": [{"name": "app", **ended(1, "Error")}]}}
    failure = judge(ReleaseStepRecord(name="step", uid="1"), None, pod, OrchestratorSettings()).failure
    assert str(failure).endswith("try again.")
