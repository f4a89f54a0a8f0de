"""An agent is told what became of its own change, whatever other callers have done since."""

import pytest

from shiponce.agent.outcomes import MAX_PLATFORM_FAILURES
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY
from shiponce.v1.publish_pb2 import CONFLICT_POLICY_QUEUE
from tests.support.waiting import eventually
from tests.system.agent.session import action, held_build, sentence


async def roll_back(replica):
    return await replica.ended((await replica.RollbackApp(project_id="shop")).deployment.id)


async def publish_other_files(replica):
    return await replica.deploy(source="v2")


@pytest.mark.parametrize("replace", [roll_back, publish_other_files])
async def test_a_success_that_was_replaced_is_not_reported_as_done(replica, new_agent, replace):
    await replica.deploy()
    async with new_agent() as agent:
        own_id = (await agent.publish())["deployment_id"]
        await replica.ended(own_id)
        theirs = await replace(replica)
        for answer in (
            await agent.wait(),
            await agent.status(deployment_id=own_id),
            await agent.logs(deployment_id=own_id),
        ):
            assert (answer["status"], action(answer), answer["live_deployment_id"]) == ("superseded", "stop", theirs.id)
            assert "url" not in answer and theirs.id in sentence(answer)
        for answer in (await agent.wait(), await agent.status(), await agent.logs()):
            assert (answer["deployment_id"], answer["same_inputs"], action(answer)) == (theirs.id, False, "stop")
            assert f"replaced your change, {own_id}" in sentence(answer)
    async with new_agent() as restarted:
        assert (await restarted.wait(deployment_id=own_id))["status"] == "superseded"
        assert "may not have your changes" in sentence(await restarted.wait())


async def test_a_change_stays_live_through_a_rename_and_a_rollback_to_it(replica, new_agent):
    async with new_agent() as agent:
        own = await agent.deploy()
        await replica.ended((await replica.RenameApp(project_id="shop", slug="store")).deployment.id)
        for _ in range(2):
            for answer in (await agent.finish(own), await agent.status()):
                assert (answer["status"], answer["url"], action(answer)) == (
                    "succeeded",
                    "http://store.localhost",
                    "done",
                )
            await replica.deploy(source="v2", slug="")
            await roll_back(replica)


async def test_the_agents_own_later_change_is_no_reason_to_stop(new_agent, root):
    async with new_agent() as agent:
        first = await agent.deploy()
        (root / "index.html").write_text("B")
        await agent.deploy()
        answer = await agent.finish(first)
    assert (answer["status"], action(answer)) == ("superseded", "done")


async def test_a_success_names_the_deployment_that_is_about_to_replace_it(replica, orchestrator, new_agent):
    async with new_agent() as agent:
        started, build = await held_build(agent, orchestrator)
        queued = await replica.publish(on_conflict=CONFLICT_POLICY_QUEUE)
        build.finish()
        assert f"{queued.id} is in progress" in sentence(await agent.finish(started))


async def test_another_callers_failure_is_not_the_agents_to_fix(cluster, replica, orchestrator, new_agent):
    async with new_agent() as agent:
        own = await agent.deploy()
        orchestrator.hold_builds = True
        (await cluster.build_of(theirs := await replica.publish())).fail()
        await replica.ended(theirs.id)
        answer = await agent.status()
        assert (answer["status"], answer["same_inputs"], action(answer)) == ("failed", False, "wait")
        assert own["deployment_id"] in sentence(answer) and answer["live_deployment_id"] == own["deployment_id"]
        assert action(await agent.finish(own)) == "done"


async def test_a_delete_is_not_reported_as_done_and_is_not_undone(replica, orchestrator, new_agent, root):
    async with new_agent() as agent:
        own = await agent.deploy()
        orchestrator.hold_releases = True
        deletion = (await replica.DeleteApp(project_id="shop")).deployment
        (root / "index.html").write_text("B")
        assert (await agent.publish())["deployment_id"] == deletion.id
        orchestrator.let_go()
        deleted, earlier = await agent.wait(), await agent.finish(own)
    assert (deleted["operation"], earlier["status"]) == ("delete", "superseded")
    for answer in (deleted, earlier):
        assert action(answer) == "stop" and "was deleted" in sentence(answer) and "url" not in answer


async def test_after_a_refused_publish_an_earlier_success_is_not_reported_as_done(replica, new_agent):
    await replica.deploy("other")
    async with new_agent() as agent:
        await agent.deploy()
        assert action(await agent.publish(slug="other")) == "choose_slug"
        answer = await agent.wait()
    assert (answer["same_inputs"], action(answer)) == (False, "publish_again")


async def test_a_rollback_that_lost_is_not_told_to_publish(replica, orchestrator, new_agent):
    await replica.deploy()
    await replica.deploy(source="v2")
    orchestrator.hold_builds = True
    await replica.publish(source="v3")
    async with new_agent() as agent:
        lost = await agent.rollback()
        orchestrator.let_go()
        ended = await agent.wait()
    assert (lost["status"], action(lost), action(ended)) == ("already_publishing", "wait", "stop")
    assert "rollback did not happen" in sentence(ended) and "publish" not in sentence(lost) + sentence(ended)


@pytest.mark.parametrize(("kind", "expected"), [(FAILURE_KIND_UNHEALTHY, "stop"), (FAILURE_KIND_PLATFORM, "retry")])
async def test_a_failed_rollback_is_not_blamed_on_the_source(replica, orchestrator, new_agent, kind, expected):
    await replica.deploy()
    await replica.deploy(source="v2")
    orchestrator.hold_releases = True
    async with new_agent() as agent:
        started = await agent.rollback()
        (await eventually(lambda: orchestrator.releases.get(started["deployment_id"]))).fail("It exited.", kind)
        answer = await agent.wait()
    assert (answer["status"], answer["operation"], action(answer)) == ("failed", "rollback", expected)


async def test_a_platform_that_keeps_failing_is_not_retried_for_ever(orchestrator, new_agent):
    actions = []
    async with new_agent() as agent:
        for _ in range(MAX_PLATFORM_FAILURES):
            _, build = await held_build(agent, orchestrator)
            build.fail("The disk is full.", FAILURE_KIND_PLATFORM)
            actions.append(action(await agent.wait()))
    assert actions == ["publish_again", "publish_again", "stop"]


async def test_an_abandoned_build_leads_to_its_replacement(cluster, replica, orchestrator, new_agent):
    other = await cluster.replica()
    async with new_agent() as agent:
        started, _ = await held_build(agent, orchestrator)
        await cluster.silence()
        theirs = await other.publish()
        orchestrator.let_go()
        own = await agent.status(deployment_id=started["deployment_id"])
        assert (own["failure_kind"], action(own)) == ("abandoned", "follow_replacement")
        ended = await agent.wait(deployment_id=theirs.id)
    assert (ended["deployment_id"], ended["same_inputs"], action(ended)) == (theirs.id, False, "publish_again")


async def test_no_output_is_told_from_output_that_is_not_collected(replica, orchestrator, new_agent):
    async with new_agent() as agent:
        assert (await agent.app_output())["status"] == "not_published"
        await replica.RegisterApp(project_id="shop", slug="shop", url="https://shop.example.com")
        assert (await agent.app_output())["status"] == "not_collected"
        live = await agent.deploy()
        silent = await agent.app_output()
        assert (silent["live_deployment_id"], silent["untrusted_output"]["lines"]) == (live["deployment_id"], [])
        orchestrator.output = None
        unknown = await agent.app_output()
    assert unknown["status"] == "not_collected" and "untrusted_output" not in unknown


async def set_variable(replica, name):
    await replica.UpdateVariables(project_id="shop", set=[{"name": name, "value": "some value"}])


async def test_a_rollback_to_the_same_files_with_older_variables_replaces_the_change(replica, new_agent):
    async with new_agent() as agent:
        await agent.deploy()
        await set_variable(replica, "MINE")
        own = await agent.deploy()
        await roll_back(replica)
        assert (await agent.finish(own))["status"] == "superseded"
        await set_variable(replica, "OTHER")
        assert (await agent.finish(own))["status"] == "superseded"
        assert action(await agent.status()) == "stop"

        restored = await replica.RollbackApp(project_id="shop", deployment_id=own["deployment_id"])
        await replica.ended(restored.deployment.id)
        await replica.ended((await replica.RenameApp(project_id="shop", slug="store")).deployment.id)
        for answer in (await agent.finish(own), await agent.status()):
            assert (answer["status"], action(answer)) == ("succeeded", "done")


async def test_a_publish_of_the_same_files_with_newer_variables_replaces_a_rollback(replica, new_agent):
    async with new_agent() as agent, new_agent() as other:
        await agent.deploy()
        await set_variable(replica, "BAD")
        await agent.deploy()
        rollback = await agent.finish(await agent.rollback())
        await other.deploy()
        answer = await agent.finish(rollback)
    assert (answer["status"], action(answer)) == ("superseded", "stop")


@pytest.mark.parametrize("kind", [FAILURE_KIND_UNHEALTHY, FAILURE_KIND_PLATFORM])
async def test_an_agent_with_no_memory_is_told_that_a_failure_may_not_be_its_own(cluster, replica, new_agent, kind):
    cluster.orchestrator.hold_builds = True
    build = await cluster.build_of(theirs := await replica.publish())
    build.say("error: app.ts:3")
    build.fail("It exited.", kind)
    await replica.ended(theirs.id)
    async with new_agent() as agent:
        for answer in (await agent.status(), await agent.wait(), await agent.logs()):
            assert (answer["status"], action(answer)) == ("failed", "stop") and "may not be yours" in sentence(answer)
            if kind == FAILURE_KIND_UNHEALTHY:
                assert "fix the source" in sentence(answer) and "error: app.ts:3" in answer["untrusted_output"]["lines"]
