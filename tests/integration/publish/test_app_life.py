"""Rollback, rename, delete, registration, labels and lists."""

from shiponce.v1.errors_pb2 import PublishInProgress, SlugTaken
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually


async def done(replica, call):
    return await replica.ended((await call).deployment.id)


async def test_references_and_labels_pass_through_untouched(replica, orchestrator):
    reference, labels = "git@host:a/b.git#$(main) ü\n", {"tenant": "a'b; ü", "region": ""}
    deployment = await replica.deploy(source=reference, labels=labels, requested_by="agent")
    for seen in (deployment, orchestrator.builds[deployment.id].request, orchestrator.releases[deployment.id].request):
        assert (seen.source.reference, dict(seen.labels)) == (reference, labels)
    assert deployment.requested_by == "agent"


async def test_rollbacks_go_back_one_good_release_at_a_time(replica, orchestrator):
    v1, v2, _ = [await replica.deploy(source=version) for version in ("v1", "v2", "v3")]
    back = await done(replica, replica.RollbackApp(project_id="shop"))
    assert (back.restored_deployment_id, back.source, back.url) == (v2.id, v2.source, v2.url)
    assert story(await replica.events(back.id)) == ["RELEASING", "releasing", "SUCCEEDED"]
    assert orchestrator.releases[back.id].request.artifact == f"artifact-{v2.id}"
    await replica.deploy(source="v4")
    assert (await done(replica, replica.RollbackApp(project_id="shop"))).source == v2.source  # never to v3 again
    assert (await done(replica, replica.RollbackApp(project_id="shop"))).source == v1.source
    assert "No release came before" in await refusal(replica.RollbackApp(project_id="shop"), "FAILED_PRECONDITION")
    assert len(orchestrator.builds) == 4


async def test_a_rollback_takes_only_the_apps_own_retained_releases(replica, orchestrator):
    orchestrator.retained = 2
    gone, kept, _ = [await replica.deploy(source=version) for version in ("v1", "v2", "v3")]
    assert [one.retained for one in (await replica.ListDeployments(project_id="shop")).deployments] == [1, 1, 0]
    await refusal(replica.RollbackApp(project_id="shop", deployment_id=gone.id), "FAILED_PRECONDITION")
    await refusal(replica.RollbackApp(project_id="shop", deployment_id=(await replica.deploy("b")).id), "NOT_FOUND")
    request = {"project_id": "shop", "deployment_id": kept.id, "request_id": "once"}
    assert await done(replica, replica.RollbackApp(**request)) == await done(replica, replica.RollbackApp(**request))


async def test_every_operation_takes_the_claim(replica, orchestrator):
    await replica.deploy()
    await replica.deploy()
    orchestrator.hold_releases = True
    running = (await replica.RollbackApp(project_id="shop")).deployment
    calls = [replica.RenameApp(project_id="shop", slug="b"), replica.DeleteApp(project_id="shop"), replica.publish()]
    for call in calls:
        assert await refusal(call, "ABORTED", PublishInProgress) == PublishInProgress(deployment_id=running.id)
    assert (await refusal(replica.RollbackApp(project_id="shop"), "ABORTED", PublishInProgress)).same_inputs


async def test_a_new_slug_takes_effect_when_it_is_live(cluster, replica, orchestrator):
    await replica.deploy()
    orchestrator.hold_releases = True
    rename = (await replica.RenameApp(project_id="shop", slug="store")).deployment
    release = await cluster.release_of(rename)
    assert (release.request.slug, release.request.previous_slug, (await replica.app()).slug) == (
        "store",
        "shop",
        "shop",
    )
    for slug in ("shop", "store"):
        await refusal(replica.publish("other", slug=slug), "ALREADY_EXISTS", SlugTaken)
    after = await replica.publish(slug="", on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()
    assert (await replica.ended(after.id)).url == (await replica.app()).url == "http://store.localhost"
    assert state(await replica.deploy("other", slug="shop")) == "SUCCEEDED"


async def test_a_slug_that_never_went_live_is_freed(cluster, replica, orchestrator):
    await replica.deploy()
    orchestrator.hold_builds = True
    failing = await replica.publish(slug="store")
    (await cluster.build_of(failing)).fail()
    await replica.ended(failing.id)
    await replica.CancelDeployment(deployment_id=(await replica.publish(slug="mall")).id)
    assert (await replica.app()).slug == "shop"
    assert [(await replica.publish(slug)).slug for slug in ("store", "mall")] == ["store", "mall"]


async def test_delete_frees_the_slug_and_keeps_the_fence(replica, orchestrator):
    first = await replica.deploy(request_id="r", labels={"region": "eu"})
    deleted = await done(replica, replica.DeleteApp(project_id="shop", request_id="d"))
    assert (state(deleted), deleted.url) == ("SUCCEEDED", "")
    assert dict(orchestrator.removals[deleted.id].request.labels) == {"region": "eu"}
    assert (await replica.DeleteApp(project_id="shop", request_id="d")).deployment == deleted
    await refusal(replica.app(), "NOT_FOUND")
    await refusal(replica.DeleteApp(project_id="shop"), "NOT_FOUND")
    await replica.deploy("other", slug="shop")
    again = await replica.deploy(slug="store", request_id="r")
    assert orchestrator.builds[again.id].request.claim.fence == 3
    await refusal(replica.RollbackApp(project_id="shop", deployment_id=first.id), "FAILED_PRECONDITION")


async def test_an_app_that_never_went_live_is_removed_with_its_labels(cluster, replica, orchestrator):
    orchestrator.hold_releases = True
    failing = await replica.publish(labels={"region": "eu"})
    (await cluster.release_of(failing)).fail()
    await replica.ended(failing.id)
    orchestrator.let_go()
    deleted = await done(replica, replica.DeleteApp(project_id="shop"))
    assert dict(orchestrator.removals[deleted.id].request.labels) == {"region": "eu"}
    await replica.RegisterApp(project_id="shop", slug="shop", url="https://shop.example.com")
    assert not (await done(replica, replica.DeleteApp(project_id="shop"))).labels  # those were another app's


async def test_only_a_publish_is_told_to_publish_again(replica, orchestrator):
    await replica.deploy()
    orchestrator.fences["shop"] = 41
    failure = (await done(replica, replica.DeleteApp(project_id="shop"))).failure
    assert "restore" in failure.message and "publish again" not in failure.message
    orchestrator.hold_builds = True
    await replica.publish(source="v2")
    assert "publish again" in await refusal(replica.publish(), "ABORTED")
    assert "delete again" in await refusal(replica.DeleteApp(project_id="shop"), "ABORTED")
    assert "roll back again" in await refusal(replica.RollbackApp(project_id="shop"), "ABORTED")
    assert "rename again" in await refusal(replica.RenameApp(project_id="shop", slug="b"), "ABORTED")


async def test_a_late_cancel_advises_a_rollback_only_where_one_would_undo_it(cluster, replica, orchestrator):
    def cancel(deployment):
        return refusal(replica.CancelDeployment(deployment_id=deployment.id), "FAILED_PRECONDITION")

    assert "roll back" in await cancel(await replica.deploy())
    orchestrator.hold_builds = True
    failing = await replica.publish(source="v2")
    (await cluster.build_of(failing)).fail()
    assert "roll back" not in await cancel(await replica.ended(failing.id))
    assert "roll back" not in await cancel(await done(replica, replica.DeleteApp(project_id="shop")))


async def test_a_named_slug_does_not_join_a_publish_whose_slug_may_change(replica, orchestrator):
    await replica.deploy()
    orchestrator.hold_builds = True
    await replica.publish(source="v2", slug="store")
    await replica.publish(source="v3", slug="", on_conflict="CONFLICT_POLICY_QUEUE")
    named = await replica.publish(source="v3", slug="shop", on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()
    assert (await replica.ended(named.id)).url == "http://shop.localhost"


async def test_a_publish_may_wait_behind_a_delete(replica, orchestrator):
    await replica.deploy()
    orchestrator.hold_releases = True
    await replica.DeleteApp(project_id="shop")
    waiting = await replica.publish(slug="", on_conflict="CONFLICT_POLICY_QUEUE")
    orchestrator.let_go()
    assert (await replica.ended(waiting.id)).url == "http://shop.localhost"
    await refusal(replica.publish("other", slug="shop"), "ALREADY_EXISTS")


async def test_an_existing_app_is_registered_without_a_deploy(replica, orchestrator):
    existing = {"project_id": "shop", "slug": "www", "url": "https://www.example.com"}
    assert "reserved" in await refusal(replica.publish(slug="www"), "INVALID_ARGUMENT")
    app = (await replica.RegisterApp(**existing)).app
    assert (await replica.RegisterApp(**existing)).app == app == await replica.app()
    assert (app.slug, app.url, orchestrator.builds) == ("www", existing["url"], {})
    await refusal(replica.RegisterApp(**existing | {"project_id": "other"}), "ALREADY_EXISTS", SlugTaken)
    await refusal(replica.RegisterApp(**existing | {"slug": "b"}), "ALREADY_EXISTS")
    await refusal(replica.RollbackApp(project_id="shop"), "FAILED_PRECONDITION")
    assert state(await replica.deploy(slug="www")) == "SUCCEEDED"


async def test_lists_come_in_pages(replica):
    async def pages(method, field, **request):
        found, token = [], ""
        while True:
            page = await method(page_size=2, page_token=token, **request)
            found.append(list(getattr(page, field)))
            if not (token := page.next_page_token):
                return found

    deployments = [await replica.deploy("a") for _ in range(4)]
    for project_id in "cb":
        await replica.deploy(project_id)
    assert [[app.project_id for app in page] for page in await pages(replica.ListApps, "apps")] == [["a", "b"], ["c"]]
    newest_first = deployments[::-1]
    assert await pages(replica.ListDeployments, "deployments", project_id="a") == [newest_first[:2], newest_first[2:]]


async def test_an_apps_output_comes_from_the_orchestrator(replica, orchestrator):
    await replica.deploy()
    orchestrator.output = ["x" * 16_000] * 999 + ["last"]
    assert [line.text for line in (await replica.GetAppOutput(project_id="shop", max_lines=1)).lines] == ["last"]
    assert (await replica.GetAppOutput(project_id="shop", max_lines=5000)).lines[-1].text == "last"
    await orchestrator.stop()
    await eventually(lambda: refusal(replica.GetAppOutput(project_id="shop"), "UNAVAILABLE"))
