"""An agent never takes a preview for a release, and never runs a release step again after it was cut off."""

import pytest

from shiponce.v1.deployment_pb2 import Failure
from tests.support.waiting import eventually
from tests.system.agent.session import MAX_TOOL_LIST_CHARACTERS, action, remote_agent, sentence, tool_list_characters
from tests.system.agent.test_http import url  # noqa: F401
from tests.system.agent.test_repeats import count


async def test_a_preview_is_not_live_until_it_is_promoted(replica, orchestrator, new_agent):
    async with new_agent() as agent:
        assert (await agent.previews())["previews"] == []
        ready = await agent.finish(await agent.preview())
        preview_id = ready["deployment_id"]
        for answer in (ready, await agent.preview(), await agent.status(), await agent.wait()):
            assert (answer["status"], answer["deployment_id"], action(answer)) == ("preview_ready", preview_id, "done")
            assert "url" not in answer and "preview--" in answer["preview_url"] and "NOT live" in sentence(answer)

        await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "a live secret"}])
        await replica.deploy()
        status = await agent.status()
        assert action(status) == "wait" and preview_id in sentence(status)
        started = await agent.promote(preview_id=preview_id)
        assert "values of KEY" in sentence(started) and "Another release went live" in sentence(started)
        live = await agent.finish(started)
        assert (live["status"], live["url"], action(live)) == ("succeeded", "http://shop.localhost", "done")
        assert [each["promoted"] for each in (await agent.previews())["previews"]] == [True]

        assert action(await agent.finish(await agent.previews(remove=preview_id))) == "done"
        assert (await agent.promote(preview_id=preview_id))["status"] == "already_live"
        assert (await agent.wait())["deployment_id"] == live["deployment_id"]
        assert (await agent.status(deployment_id=preview_id))["status"] == "superseded"
        assert (await agent.preview())["status"] == "started"


async def test_a_preview_and_a_publish_of_the_same_files_are_different_changes(replica, orchestrator, new_agent):
    async with new_agent() as publisher, new_agent() as previewer:
        orchestrator.hold_builds = True
        preview = await previewer.preview()
        assert action(await publisher.publish()) == "wait_then_publish"
        orchestrator.let_go()
        assert action(await publisher.wait()) == "publish_again"

        orchestrator.hold_builds = True
        assert (await publisher.publish())["status"] == "started"
        assert action(await previewer.preview(no_cache=True)) == "wait_then_retry"
        orchestrator.let_go()
        assert action(await publisher.wait()) == "done"
        other = await previewer.wait()
        assert (other["same_inputs"], action(other)) == (False, "retry") and "Call preview" in sentence(other)

        orchestrator.hold_builds = True
        replaced = await previewer.preview(no_cache=True)
        source = (await replica.get(preview["deployment_id"])).source
        await replica.publish(source=source, on_conflict="CONFLICT_POLICY_REPLACE")
        orchestrator.let_go()
        assert action(await previewer.finish(replaced)) == "retry"


async def test_a_preview_between_two_calls_does_not_make_a_repeat_deploy(replica, new_agent):
    await replica.deploy(source="oldest")
    await replica.deploy()
    async with new_agent() as agent:
        await agent.deploy()
        await replica.ended((await replica.preview()).id)
        assert (await agent.publish())["status"] == "already_live"
        await agent.finish(await agent.rollback())
        for number in range(11):  # They fill the first page of the history.
            await replica.ended((await replica.preview(source=f"v{number}")).id)
        assert (await agent.rollback())["status"] == "already_live"


async def test_each_key_is_offered_its_own_tools_over_http(replica, url):  # noqa: F811
    offered, previous = {}, set()
    for scope in ("WATCH", "PREVIEW", "PUBLISH", "MANAGE"):
        async with remote_agent(url, (await replica.with_key(scope, project_id="shop")).secret) as agent:
            tools = (await agent.client.list_tools()).tools
        assert tool_list_characters(tools) < MAX_TOOL_LIST_CHARACTERS
        names = {tool.name for tool in tools}
        offered[scope], previous = names - previous, names
    assert offered == {
        "WATCH": {"wait", "status", "logs", "app_output", "list_variables"},
        "PREVIEW": {"preview", "previews", "cancel"},
        "PUBLISH": {"publish", "promote", "rollback"},
        "MANAGE": {"domains", "data"},
    }

    async with remote_agent(url, (await replica.with_key("PREVIEW", project_id="shop")).secret) as agent:
        ready = await agent.finish(await agent.preview(files={"index.html": "A"}))
        assert ready["status"] == "preview_ready" and "a person promotes" in sentence(ready)
        for refused in (await agent.promote(preview_id=ready["deployment_id"]), await agent.publish(reference="v1")):
            assert action(refused) == "stop" and "A person promotes" in sentence(refused)
        await replica.run("PromotePreview", preview_id=ready["deployment_id"])
        live = await agent.status()
        assert (live["url"], action(live), live.get("same_inputs")) == ("http://shop.localhost", "done", None)


async def test_a_preview_whose_step_was_cut_off_holds_up_only_previews(orchestrator, new_agent):
    async with new_agent() as agent, new_agent() as publisher:
        orchestrator.hold_releases = True
        cut_id = (await agent.preview())["deployment_id"]
        serving = await eventually(lambda: orchestrator.previews.get(cut_id))
        assert action(await publisher.publish()) == "wait_then_publish"
        serving.finish(failure=Failure(kind="FAILURE_KIND_PLATFORM", message="Cut off.", release_step_cut_off=True))
        orchestrator.let_go()
        for answer in (await agent.wait(), await agent.preview()):
            assert action(answer) == "stop" and "preview's release step was cut off" in sentence(answer)
        assert action(await publisher.wait()) == "publish_again"
        assert action(await publisher.deploy()) == "done"
        assert (await agent.finish(await agent.preview(person_checked=cut_id)))["status"] == "preview_ready"


@pytest.mark.parametrize("kind", ["FAILURE_KIND_PLATFORM", "FAILURE_KIND_UNHEALTHY"])
async def test_after_a_cut_off_release_step_only_a_person_lets_it_run(replica, orchestrator, new_agent, root, kind):
    async with new_agent() as agent:
        preview_id = (await agent.finish(await agent.preview()))["deployment_id"]
        orchestrator.hold_releases = True
        cut_id = (await agent.publish())["deployment_id"]
        release = await eventually(lambda: orchestrator.releases.get(cut_id))
        release.finish(failure=Failure(kind=kind, message="It was cut off.", release_step_cut_off=True))
        orchestrator.let_go()
        failed = await agent.wait()
        assert action(failed) == "stop" and "Ask a person" in sentence(failed)

    await replica.ended((await replica.preview()).id)
    async with new_agent() as agent:  # This one remembers nothing.
        refusals = [await agent.publish(), await agent.promote(preview_id=preview_id)]
        (root / "index.html").write_text("edited")
        refusals += [await agent.publish(), await agent.publish(person_checked="yes")]
        for refused in (*refusals, await agent.wait(deployment_id=cut_id)):
            assert action(refused) == "stop" and f'person_checked="{cut_id}"' in sentence(refused)
        assert await count(replica) == 3
        assert action(await agent.deploy(person_checked=cut_id)) == "done"
        assert action(await agent.deploy(no_cache=True)) == "done"
