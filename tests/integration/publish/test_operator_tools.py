"""Forced rollbacks, freezing, a rollback's variables, rekeying, and correcting a URL."""

import pytest

from shiponce.client import AsyncClient, next_action
from shiponce.publish.api import rekey
from shiponce.publish.claims import restrictions
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.errors_pb2 import AppFrozen, PublishInProgress
from tests.support.cluster import TOKEN, refusal, state
from tests.support.waiting import eventually

QUEUE, REPLACE = "CONFLICT_POLICY_QUEUE", "CONFLICT_POLICY_REPLACE"


def set_variables(replica, project_id="shop", unset=(), **values):
    variables = [Variable(name=name, value=value) for name, value in values.items()]
    return replica.UpdateVariables(project_id=project_id, set=variables, unset=unset)


def values_in(orchestrator, deployment):
    return {each.name: each.value for each in orchestrator.releases[deployment.id].request.variables}


async def test_a_forced_rollback_cancels_what_builds_and_waits(replica, orchestrator):
    good = await replica.deploy()
    await replica.deploy(source="bad")
    orchestrator.hold_builds = True
    others = [await replica.publish(source="v3"), await replica.publish(source="v4", on_conflict=QUEUE)]
    await refusal(replica.RollbackApp(project_id="shop"), "ABORTED")
    forced = await replica.run("ForceRollbackApp")
    assert (state(forced), forced.restored_deployment_id) == ("SUCCEEDED", good.id)
    assert [state(await replica.get(each.id)) for each in others] == ["CANCELLED"] * 2
    async with AsyncClient(replica.address, token=TOKEN) as client:
        assert next_action(await client.follow(others[0].id)).action == "stop"


async def test_a_forced_rollback_waits_for_a_release_and_cannot_be_displaced(cluster, replica, orchestrator):
    good = await replica.deploy()
    await replica.deploy(source="bad")
    orchestrator.hold_releases = True
    releasing = await replica.publish(source="worse")
    await cluster.release_of(releasing)
    forced = (await replica.ForceRollbackApp(project_id="shop")).deployment

    for has_expired in (False, True):
        if has_expired:
            await cluster.silence()
        for policy in (QUEUE, REPLACE, "CONFLICT_POLICY_REJECT"):
            lost = await refusal(replica.publish(source="v4", on_conflict=policy), "ABORTED", PublishInProgress)
            assert (lost.deployment_id, lost.same_inputs) == (forced.id, False)
    await refusal(replica.CancelDeployment(deployment_id=forced.id), "FAILED_PRECONDITION")
    await refusal(replica.ForceRollbackApp(project_id="shop", deployment_id=good.id), "ABORTED")
    assert (await replica.ForceRollbackApp(project_id="shop")).deployment.id == forced.id

    orchestrator.let_go()
    assert state(await replica.ended(forced.id)) == state(await replica.get(releasing.id)) == "SUCCEEDED"
    assert (await replica.app()).live_deployment_id == forced.id
    assert orchestrator.releases[forced.id].request.artifact == f"artifact-{good.id}"
    assert forced.id not in orchestrator.builds


@pytest.mark.parametrize("refused_by", ["the replica", "the database"])
async def test_a_frozen_app_refuses_only_new_publishes(replica, orchestrator, monkeypatch, refused_by):
    if refused_by == "the database":
        monkeypatch.setattr(restrictions, "check", lambda *_: None)
    await refusal(replica.FreezeApp(project_id="shop"), "NOT_FOUND")
    orchestrator.hold_builds = True
    await replica.publish()
    waiting = await replica.publish(source="v2", on_conflict=QUEUE)
    assert (await replica.FreezeApp(project_id="shop", reason="a sale")).app.freeze.reason == "a sale"
    refused = await refusal(replica.publish(source="v3", on_conflict=REPLACE), "FAILED_PRECONDITION", AppFrozen)
    assert refused.reason == "a sale"
    orchestrator.let_go()
    assert state(await replica.ended(waiting.id)) == "SUCCEEDED"
    await set_variables(replica, KEY="new")
    assert state(await replica.run("RollbackApp")) == state(await replica.run("DeleteApp")) == "SUCCEEDED"

    await refusal(replica.publish(), "FAILED_PRECONDITION", AppFrozen)
    await replica.UnfreezeApp(project_id="shop")
    assert state(await replica.deploy()) == "SUCCEEDED"


async def test_a_rollback_names_the_variables_that_differ_and_can_use_todays(replica, orchestrator):
    await set_variables(replica, KEY="leaked", SAME="1", GONE="x")
    first = await replica.deploy()
    await set_variables(replica, KEY="rotated", NEW="y", unset=["GONE"])
    await replica.deploy(source="v2")

    response = await replica.RollbackApp(project_id="shop")
    assert response.changed_variables == ["GONE", "KEY", "NEW"]
    assert values_in(orchestrator, await replica.ended(response.deployment.id))["KEY"] == "leaked"

    await refusal(replica.RollbackApp(project_id="shop", current_variables=True), "INVALID_ARGUMENT")
    for method, fields in (("RollbackAppWithCurrentVariables", {}), ("ForceRollbackApp", {"current_variables": True})):
        response = await getattr(replica, method)(project_id="shop", deployment_id=first.id, **fields)
        ended = await replica.ended(response.deployment.id)
        assert values_in(orchestrator, ended) == {"KEY": "rotated", "SAME": "1", "NEW": "y"}
        assert not response.changed_variables and not ended.variables_changed


async def test_after_a_rekey_the_old_key_can_go(cluster, replica, orchestrator, monkeypatch):
    monkeypatch.setattr(rekey, "ROWS_PER_CALL", 2)
    for project in ("shop", "suspended"):
        await set_variables(replica, project, KEY="one")
        await replica.deploy(project)
        await set_variables(replica, project, KEY="two")
        live = await replica.deploy(project, "v2")
    await replica.run("SuspendApp", "suspended")
    stranger = await cluster.replica(secret_key=["a lost key"])
    await set_variables(stranger, "unreadable", KEY="lost")

    both = await cluster.replica(secret_key=["new key", "a secret key"])
    await eventually(lambda: cluster.sql("SELECT FROM replicas HAVING count(*) = 3"))
    assert "another key" in await refusal(both.Rekey(), "FAILED_PRECONDITION")
    await replica.stop()
    await stranger.stop()
    await cluster.sql("UPDATE replicas SET resume_time = now() WHERE name <> $1", both.parts.name)
    async with AsyncClient(both.address, token=TOKEN) as client:
        done = await client.rekey()
        assert (done.reencrypted, done.unreadable_project_ids) == (6, ("unreadable",))
        assert (await client.rekey()).reencrypted == 0
    await both.stop()

    new = await cluster.replica(secret_key=["new key"])
    assert not (await new.get(live.id)).variables_changed
    assert values_in(orchestrator, await new.run("RollbackApp")) == {"KEY": "one"}
    assert values_in(orchestrator, await new.run("ResumeApp", "suspended")) == {"KEY": "two"}


async def test_only_a_registered_url_can_be_corrected(replica):
    await refusal(replica.UpdateApp(project_id="shop", url="https://shop.example"), "NOT_FOUND")
    await replica.RegisterApp(project_id="shop", slug="shop", url="https://typo.example")
    for bad in ({}, {"url": "javascript:x"}, {"url": ""}, {"tenant": "~shop"}):
        await refusal(replica.UpdateApp(project_id="shop", **bad), "INVALID_ARGUMENT")
    assert (await replica.UpdateApp(project_id="shop", url="https://shop.example")).app.url == "https://shop.example"
    await replica.deploy()
    before = await replica.app()
    await refusal(replica.UpdateApp(project_id="shop", url="https://x.example", tenant="acme"), "FAILED_PRECONDITION")
    assert await replica.app() == before
