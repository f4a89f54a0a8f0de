"""An agent and a backend that packs the same folder itself make one change, and the agent keeps what it omits."""

import shutil
from pathlib import Path

import pytest

from shiponce.v1.publish_pb2 import CONFLICT_POLICY_REPLACE
from tests.system.agent.session import action, held_build

LABELS = {"tenant": "acme"}


async def upload_own_archive(replica, root, kind="gztar"):
    return await replica.upload(Path(shutil.make_archive(root.with_name("packed"), kind, root)).read_bytes())


@pytest.mark.parametrize("kind", ["gztar", "zip"])
async def test_one_build_runs_and_the_next_edit_keeps_the_labels_and_slug(replica, orchestrator, new_agent, root, kind):
    orchestrator.hold_builds = True
    theirs = await replica.publish(source=await upload_own_archive(replica, root, kind), slug="store", labels=LABELS)
    async with new_agent() as agent:
        joined = await agent.publish()
        assert (joined["deployment_id"], joined["same_inputs"], action(joined)) == (theirs.id, True, "wait")
        orchestrator.let_go()
        assert action(await agent.wait()) == "done"
        assert (await agent.publish())["status"] == "already_live"
        assert len(orchestrator.builds) == 1

        (root / "index.html").write_text("B")
        edit = await replica.get((await agent.deploy())["deployment_id"])
    assert (dict(edit.labels), edit.slug) == (LABELS, "store")


async def test_live_files_are_built_again_without_the_cache_but_only_once(orchestrator, new_agent):
    async with new_agent() as agent:
        await agent.deploy()
        again = await agent.publish(no_cache=True)
        assert action(await agent.wait()) == "done"
        assert orchestrator.builds[again["deployment_id"]].request.no_cache
        assert (await agent.publish(no_cache=True))["status"] == "already_live"


async def test_a_replacement_with_the_same_files_has_the_agents_change(replica, orchestrator, new_agent, root):
    async with new_agent() as agent:
        await held_build(agent, orchestrator)
        source = await upload_own_archive(replica, root)
        theirs = await replica.publish(source=source, slug="store", labels=LABELS, on_conflict=CONFLICT_POLICY_REPLACE)
        orchestrator.let_go()
        for answer in (await agent.wait(), await agent.status()):
            assert (answer["deployment_id"], action(answer)) == (theirs.id, "done") and "same_inputs" not in answer
