"""A caller keeps what it does not mention: the app's labels and its slug."""

import asyncio

import pytest

from shiponce.v1.deployment_pb2 import Source
from shiponce.v1.errors_pb2 import PublishInProgress, SlugTaken
from tests.support.cluster import refusal, state

QUEUE, REPLACE = "CONFLICT_POLICY_QUEUE", "CONFLICT_POLICY_REPLACE"
EU, US = {"region": "eu"}, {"region": "us"}


async def keep(caller, source="edit", **fields):
    """Publishes as a caller who knows neither the labels nor the slug, and returns the deployment."""
    fields = {"project_id": "shop", "default_slug": "shop", "source": Source(reference=source), **fields}
    return (await caller.PublishKeepingLabels(**fields)).deployment


async def fail(cluster, replica, **fields):
    cluster.orchestrator.hold_builds = True
    deployment = await replica.publish(**fields)
    (await cluster.build_of(deployment)).fail()
    cluster.orchestrator.hold_builds = False
    assert state(await replica.ended(deployment.id)) == "FAILED"


async def test_the_live_labels_are_kept_and_reach_the_back_end(cluster, replica):
    await replica.deploy(labels=EU)
    await fail(cluster, replica, labels=US)
    kept = await keep(replica)
    assert kept.labels == (await cluster.build_of(kept)).request.labels == EU


async def test_after_a_rollback_the_restored_labels_are_kept(replica):
    await replica.deploy(labels=EU)
    await replica.deploy(labels=US)
    await replica.ended((await replica.RollbackApp(project_id="shop")).deployment.id)
    assert (await keep(replica)).labels == EU


async def test_a_plain_publish_without_labels_still_clears_them(replica):
    await replica.deploy(labels=EU)
    assert not (await replica.deploy()).labels
    assert not (await keep(replica)).labels


async def test_the_fix_for_a_failed_first_publish_keeps_its_labels(cluster, replica):
    await fail(cluster, replica, labels=EU)
    assert (await keep(replica)).labels == EU


@pytest.mark.parametrize("policy", [QUEUE, REPLACE])
async def test_the_newest_publish_in_line_gives_the_labels(replica, orchestrator, policy):
    await replica.deploy(labels={"region": "old"})
    orchestrator.hold_builds = True
    await replica.publish(labels=EU)
    assert (await keep(replica, on_conflict=policy)).labels == EU
    await replica.publish(labels=US, on_conflict=QUEUE)
    assert (await keep(replica, on_conflict=policy)).labels == US


async def test_keeping_labels_is_the_same_change_but_other_labels_are_not(replica, orchestrator):
    orchestrator.hold_builds = True
    running = await replica.publish(labels=EU)
    assert (await refusal(keep(replica, "v1"), "ABORTED", PublishInProgress)).same_inputs
    assert (await keep(replica, "v1", on_conflict=QUEUE)).id == running.id
    for labels in (US, {}):
        assert not (await refusal(replica.publish(labels=labels), "ABORTED", PublishInProgress)).same_inputs
    assert (await replica.publish(labels=US, on_conflict=QUEUE)).id != running.id


@pytest.mark.parametrize("registered", [False, True])
async def test_labels_never_come_from_before_a_delete(replica, registered):
    await replica.deploy(labels=EU)
    await replica.ended((await replica.DeleteApp(project_id="shop")).deployment.id)
    if registered:
        await replica.RegisterApp(project_id="shop", slug="shop", url="https://shop.example")
    assert not (await keep(replica)).labels


async def test_a_publish_that_waits_behind_a_delete_keeps_no_labels(replica, orchestrator):
    await replica.deploy(labels=EU)
    orchestrator.hold_releases = True
    await replica.DeleteApp(project_id="shop")
    waiting = await keep(replica, on_conflict=QUEUE)
    assert (state(waiting), waiting.labels) == ("QUEUED", {})


async def test_labels_that_change_between_the_read_and_the_claim_are_read_again(cluster, monkeypatch):
    slow, other = await cluster.replica(), await cluster.replica()
    await other.deploy(labels=EU)
    attempts = slow.parts.admission.claim_attempts
    submit = attempts.submit

    async def submit_late(attempt):
        monkeypatch.undo()
        await other.deploy(labels=US)
        return await submit(attempt)

    monkeypatch.setattr(attempts, "submit", submit_late)
    assert (await keep(slow)).labels == US


async def test_a_retry_gets_its_deployment_after_the_labels_and_the_slug_have_changed(replica):
    first = await replica.ended((await keep(replica, request_id="first")).id)
    await replica.deploy(labels=EU)
    second = await replica.ended((await keep(replica, request_id="second")).id)
    await replica.deploy(labels=US, slug="renamed")
    assert (await keep(replica, request_id="first")).id == first.id
    assert (await keep(replica, request_id="second")).id == second.id
    different = [
        keep(replica, "other files", request_id="second"),
        keep(replica, default_slug="other", request_id="first"),
        replica.publish(source="edit", slug="", request_id="second"),  # This one would clear the labels.
    ]
    for call in different:
        assert "different request" in await refusal(call, "INVALID_ARGUMENT")


async def test_a_default_slug_names_a_new_app_and_undoes_no_rename(replica):
    assert (await replica.deploy(slug="", default_slug="first")).slug == "first"
    await replica.ended((await replica.RenameApp(project_id="shop", slug="renamed")).deployment.id)
    await replica.deploy("other", slug="first")
    for unused in ("first", "www"):  # One is taken, and the other is reserved.
        assert (await replica.deploy(slug="", default_slug=unused)).slug == "renamed"
    assert (await replica.deploy("third", slug="named", default_slug="first")).slug == "named"


async def test_a_default_slug_that_is_needed_must_be_free(replica):
    await replica.deploy("other")
    assert (await refusal(keep(replica, default_slug="other"), "ALREADY_EXISTS", SlugTaken)).slug == "other"
    assert "reserved" in await refusal(keep(replica, default_slug="www"), "INVALID_ARGUMENT")


async def test_callers_with_different_default_slugs_share_one_first_build(cluster, orchestrator):
    replicas = [await cluster.replica(), await cluster.replica()]
    orchestrator.hold_builds = True
    calls = [keep(replicas[n % 2], default_slug=f"name-{n}", on_conflict=QUEUE) for n in range(10)]
    (only,) = {(deployment.id, deployment.slug) for deployment in await asyncio.gather(*calls)}
    assert [row["slug"] for row in await cluster.sql("SELECT slug FROM slugs")] == [only[1]]
