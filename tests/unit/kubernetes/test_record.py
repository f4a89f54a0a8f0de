"""The record's rules that are hard to reach through a cluster."""

import pytest

from shiponce.orchestrator.failures import Unhealthy
from shiponce.orchestrator.kubernetes.record import MAX_RETAINED, Artifact, ClusterAppRecord
from shiponce.orchestrator.kubernetes.release import _LAST_LINE_CHARACTERS, _LAST_LINES
from shiponce.rpc.errors import Refusal


def publish(record, fence, deployment):
    build = record.begin(fence, deployment, "build", "")
    record.finish_build(build, Artifact(image="i" * 400, health_path='"' * 1000))
    record.switch(record.begin(fence, deployment, "release", "s" * 63), fence, build.name, "u" * 300, MAX_RETAINED, 30)


def test_only_the_new_owner_of_a_removal_takes_the_app_offline():
    publish(record := ClusterAppRecord(project_id="app"), 1, "published")
    work = record.begin(2, "removal", "remove", "")
    record.begin(3, "removal", "remove", "")
    with pytest.raises(Refusal, match="fence 3"):
        record.go_offline(work, 2)
    assert record.live
    record.go_offline(work, 3)
    assert not record.live


def test_the_largest_record_fits_in_an_annotation():
    record = ClusterAppRecord(project_id="p" * 128)
    for fence in range(1, 60):
        if fence < 50:
            publish(record, fence, f"{fence:0128}")
        else:
            work = record.begin(fence, f"{fence:0128}", "release", "s" * 63)
            work.notes += ["\x1b" * (_LAST_LINE_CHARACTERS + 6)] * (_LAST_LINES + 2)
            work.fail(Unhealthy("m" * 1200))
    assert len(record.model_dump_json().encode()) < 256 << 10
