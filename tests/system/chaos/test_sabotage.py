"""The suite can fail: with a safeguard taken away, it reports the guarantee that rests on it.

Each scene forces its race, mostly by holding statements in the network, and is also played on the product as it is.
"""

import asyncio
from random import Random

import pytest

from tests.chaos import edits
from tests.chaos.callers import Callers
from tests.chaos.checkers import check
from tests.chaos.faults import Faults, Planned
from tests.chaos.world import PATIENCE_SECONDS, running_world
from tests.support.programs import need
from tests.support.waiting import eventually


async def two_claims_from_one_reading(world, callers):
    """Both replicas have read that the app is free before either claim arrives."""
    async with world.connect() as database:
        # Each of these would stop the second deployment by itself. The condition must do so without them.
        await database.execute("DROP INDEX shiponce.one_at_a_time, shiponce.app_events")
        await database.execute("ALTER TABLE shiponce.deployments DROP CONSTRAINT deployments_in_order")
        # The race for an app that has no row yet is decided by the primary key, and not by the condition.
        await database.execute("INSERT INTO shiponce.apps (project_id) VALUES ('shop')")
    source = await callers.upload(*edits.built("slow", 1, pause=600))
    traps = [replica.database.catch(b"call-") for replica in world.replicas]
    calls = [asyncio.create_task(publish(callers, replica, source)) for replica in world.replicas]
    for claim, call in zip(await asyncio.gather(*traps), calls, strict=True):
        claim.deliver()
        await call
    for deployment in callers.deployments:
        await callers.request("cancel", "shop", deployment=deployment)


async def a_write_after_a_takeover(world, callers):
    """An owner freezes with a write on its way, which arrives once another replica has the claim."""
    old, new = world.replicas
    source = await callers.upload(*edits.site("one"))
    new.service.freeze()
    traps = [replica.database.catch(b'["') for replica in world.replicas]  # the first lines of the log
    call = await publish(callers, old, source)
    stale = await traps[0]
    old.service.freeze()
    new.service.thaw()
    rightful = await traps[1]

    await commit_unheard(world, stale)
    rightful.deliver()
    old.service.thaw()
    await callers.watch(call.deployment)


async def a_lost_reply(world, callers):
    """A state change commits, and its owner is cut off before it can do anything more."""
    source = await callers.upload(*edits.site("one"))
    traps = [replica.database.catch(b"RELEASING") for replica in world.replicas]
    await publish(callers, world.replicas[0], source)
    caught, others = await asyncio.wait(traps, return_when=asyncio.FIRST_COMPLETED)
    for trap in others:
        trap.cancel()
    for trap in caught:
        await commit_unheard(world, trap.result())
    await world.settle()


async def commit_unheard(world, write):
    """A write skips an app that is locked, so every heartbeat is kept out of its way."""
    for replica in world.replicas:
        replica.database.stall(sparing=write)
    await eventually(lambda: all(replica.database.is_quiet() for replica in world.replicas))
    assert await write.commit_unheard()
    for replica in world.replicas:
        replica.database.resume()


async def a_restart_during_a_build(world, callers):
    await Faults(world, callers).run([Planned("orchestrator", "kill", 0, 0, b"")], is_due=lambda _: True)
    await world.settle()


def publish(callers, replica, source):
    return callers.call(replica, "publish", "shop", source, PATIENCE_SECONDS, slug="shop")


SCENES = [
    (two_claims_from_one_reading, "without_claim_condition", "One at a time", "at once"),
    (a_write_after_a_takeover, "without_fence_check", "Fenced", "without holding its claim"),
    (a_lost_reply, "without_single_transaction", "Gapless", "events, and has"),
    (a_restart_during_a_build, "without_surviving_builds", "Survives restarts", "failed during a restart"),
]


async def play(scene, folder, sabotage=None):
    need("caddy")
    async with running_world(folder, sabotage=sabotage) as world:
        await scene(world, Callers(world, Random(1)))
        return check(await world.collect())


@pytest.mark.parametrize(("scene", "sabotage", "guarantee", "words"), SCENES, ids=[scene[1] for scene in SCENES])
async def test_a_missing_safeguard_is_reported(tmp_path, scene, sabotage, guarantee, words):
    found = await play(scene, tmp_path, sabotage)
    assert any(words in violation for violation in found.get(guarantee, ())), found


@pytest.mark.parametrize("scene", [scene[0] for scene in SCENES])
async def test_the_same_scene_does_the_product_no_harm(tmp_path, scene):
    assert await play(scene, tmp_path) == {}
