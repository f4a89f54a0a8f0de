"""The record's rules that are hard to reach through a cluster."""

import time

import pytest

from shiponce.orchestrator.failures import PlatformFailed, Unhealthy
from shiponce.orchestrator.kubernetes.app_output import _LAST_LINES, _shortened
from shiponce.orchestrator.kubernetes.record import MAX_RETAINED, Artifact, ClusterAppRecord
from shiponce.orchestrator.kubernetes.work_record import PREVIEW_PREFIX, ReleaseStepRecord
from shiponce.rpc import route_names
from shiponce.rpc.errors import Refusal


def publish(record, fence, deployment):
    build = record.begin(fence, deployment, "build", "")
    record.finish_build(build, Artifact(image="i" * 400, health_path='"' * 1000, release_command="r" * 1000))
    release = record.begin(fence, deployment, "release", "s" * 63)
    record.switch(release, fence, build.name, "u" * 300, MAX_RETAINED, 30)
    record.confirm_switch(release, 30)


def preview(record, fence, artifact, kept=None):
    """Returns the name of a new preview, or None if the record has no room for it."""
    name, kept = route_names.new_preview_name(), list(record.previews) if kept is None else kept
    build = record.begin(fence, f"{fence:0128}", "build", "")
    record.finish_build(build, artifact.model_copy(update={"from_preview": True}))
    if not record.has_room_for_preview(build.name, kept):
        return None
    work = record.begin(fence, f"{fence:0128}", "release", name, PREVIEW_PREFIX)
    record.show_preview(work, fence, build.name, "u" * 300, kept)
    record.confirm_switch(work, 30)
    return name


def switched(record, fence, slug):
    """Returns a release whose switch is pending. One release is retained, and an old one has no time to drain."""
    build = record.begin(fence, f"d{fence}", "build", "")
    record.finish_build(build, Artifact(image=f"image-{fence}"))
    release = record.begin(fence, f"d{fence}", "release", slug)
    record.switch(release, fence, build.name, "url", 1, 0)
    return release


def test_what_a_switch_replaced_is_kept_until_it_is_confirmed():
    record = ClusterAppRecord(project_id="app")
    record.confirm_switch(old := switched(record, 1, "old"), 0)
    new, later = switched(record, 2, "new"), time.time() + 3600
    assert {old.name, "route-old", new.name, "route-new"} <= record.wanted(later)
    record.confirm_switch(new, 7200)
    assert old.name in record.wanted(later) and "route-old" not in record.wanted(later)
    assert [artifact.image for artifact in record.artifacts.values()] == ["image-2"]


def test_only_the_new_owner_of_a_pending_switch_undoes_it():
    record = ClusterAppRecord(project_id="app")
    record.confirm_switch(old := switched(record, 1, "old"), 0)
    new = switched(record, 2, "new")
    record.begin(3, "d2", "release", "new")
    with pytest.raises(Refusal, match="fence 3"):
        record.undo_switch(new, 2, PlatformFailed("It is gone."))
    record.undo_switch(new, 3, PlatformFailed("It is gone."))
    record.confirm_switch(new, 0)  # Another replica was about to confirm it.
    assert (record.live, record.slug, new.outcome.message) == (old.name, "old", "It is gone.")
    assert [record.artifacts[name].image for name in record.released] == ["image-1"]


def test_a_stop_makes_a_pending_switch_final():
    record = ClusterAppRecord(project_id="app")
    release = switched(record, 1, "app")
    record.stop(1, "d1")
    record.undo_switch(release, 1, PlatformFailed("It is gone."))
    assert record.live == release.name and release.outcome.url and "not confirmed" in release.notes[-1]


def test_the_old_release_drains_in_full_when_a_long_pending_switch_is_stopped(monkeypatch):
    publish(record := ClusterAppRecord(project_id="app"), 1, "old")
    old, later = record.live, time.time() + 3600
    record.switch(record.begin(2, "new", "release", "app"), 2, record.released[0], "url", 2, 30)
    monkeypatch.setattr(time, "time", lambda: later)
    record.stop(2, "new")
    assert old in record.wanted(later + 29) and old not in record.wanted(later + 31)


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
    record.domains = ["h" * 253] * route_names.MAX_DOMAINS
    for fence in range(1, 160):
        if fence < 50:
            publish(record, fence, f"{fence:0128}")
        elif fence < 150:
            assert preview(record, fence, Artifact(image="i" * 400))
        else:
            work = record.begin(fence, f"{fence:0128}", "release", "s" * 63)
            work.notes += [_shortened("\x1b" * 1000)] * (_LAST_LINES + 6)
            work.fail(Unhealthy("m" * 1200))
    assert len(record.model_dump_json().encode()) < 256 << 10
    assert not preview(record, 200, Artifact(image="i" * 400, health_path='"' * 1000, release_command="r" * 1000))


def test_previews_and_promotes_leave_the_cache_and_keep_each_others_artifacts():
    publish(record := ClusterAppRecord(project_id="app"), 1, "published")
    live, cached, released = record.live, record.last_build(), record.released
    old, new = preview(record, 2, Artifact(image="old")), preview(record, 3, Artifact(image="new"))
    assert (record.live, record.released, record.draining) == (live, released, {})

    for fence, name in ((4, old), (5, new)):
        promote = record.begin(fence, f"d{fence}", "release", "app")
        record.switch(promote, fence, record.previews[name].artifact, "url", 1, 0)
        record.confirm_switch(promote, 0)
    assert {each.image for each in record.artifacts.values()} == {"old", "new"} and record.last_build() == cached
    record.remove_previews(record.begin(6, "d6", "remove", ""), 6, kept=[])
    assert [each.image for each in record.artifacts.values()] == ["new"]


@pytest.mark.parametrize("take_offline", [ClusterAppRecord.go_offline, ClusterAppRecord.suspend])
@pytest.mark.parametrize("is_stopped_first", [True, False])
def test_a_delete_or_suspend_drops_the_previews_only_if_it_succeeds(take_offline, is_stopped_first):
    """Publish goes on listing the previews after a failure."""
    publish(record := ClusterAppRecord(project_id="app"), 1, "published")
    name = preview(record, 2, Artifact(image="proposed"))
    work = record.begin(3, "d3", "remove", "")
    if is_stopped_first:
        record.stop(3, "d3")
    take_offline(record, work, 3)
    record.stop(4, "d4")
    assert bool(work.outcome.failure_kind) == (name in record.previews) == is_stopped_first


def test_a_preview_whose_deployment_is_lost_replaces_nothing():
    publish(record := ClusterAppRecord(project_id="app"), 1, "published")
    live, old = record.live, preview(record, 2, Artifact(image="old"))
    work = record.begin(3, "d3", "release", "new", PREVIEW_PREFIX)
    record.show_preview(work, 3, record.previews[old].artifact, "url", kept=[])
    record.undo_switch(work, 3, PlatformFailed("It is gone."))
    assert (record.live, list(record.previews)) == (live, [old]) and record.previews[old].artifact in record.artifacts


@pytest.mark.parametrize(
    ("uid", "has_ended", "is_cut_off"), [("", False, False), ("1", False, True), ("1", True, False)]
)
def test_a_stop_cuts_off_only_a_release_step_that_may_be_running(uid, has_ended, is_cut_off):
    record = ClusterAppRecord(project_id="app")
    work = record.begin(1, "d1", "release", "app")
    work.release_step = ReleaseStepRecord(name="step", uid=uid)
    if has_ended:
        work.end_release_step(None)
    record.stop(1, "d1")
    work.allow_release_step("2")  # Another replica was about to start it.
    assert (work.outcome.release_step_cut_off, work.release_step.uid) == (is_cut_off, uid)
    assert ("step" in record.aborted_work(), "step" in record.wanted(0)) == (not has_ended, has_ended)
