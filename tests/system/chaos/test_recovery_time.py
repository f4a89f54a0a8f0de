"""With default settings, a build is resumed within 15 seconds of `kill -9` of its replica."""

import asyncio
import time
from random import Random

import pytest

from tests.chaos import edits, evidence
from tests.chaos.callers import Callers
from tests.chaos.checkers import check
from tests.chaos.world import PATIENCE_SECONDS, running_world
from tests.support.programs import need
from tests.support.waiting import eventually

PROMISED_SECONDS = 15


@pytest.fixture(autouse=True)
def gateway():
    need("caddy")


def build_calls(world):
    sightings = evidence.read_sightings(world.stack.data_dir / "sightings")
    return [seen for seen in sightings if (seen.what, seen.step) == ("admitted", "build")]


async def kill_during_a_build(world):
    """Returns the time of the kill."""
    callers, owner = Callers(world, Random(1)), world.replicas[0]
    source = await callers.upload(*edits.built("slow", 1, pause=600))
    await callers.call(owner, "publish", "shop", source, PATIENCE_SECONDS, slug="shop")
    await eventually(lambda: build_calls(world))
    await asyncio.to_thread(owner.service.kill)
    return time.time()


async def violations(world):
    """The build is still running, so every guarantee is checked but that it ends."""
    found = check(await world.collect())
    del found["Always ends"]
    return found


@pytest.mark.parametrize("replicas", [2, 1], ids=["by another replica", "by the same one, restarted"])
async def test_the_same_build_is_resumed_in_time(tmp_path, replicas):
    async with running_world(tmp_path, replicas, default_timing=True) as world:
        killed = await kill_during_a_build(world)
        if replicas == 1:
            await asyncio.to_thread(world.replicas[0].start)
        # A busy test machine can take longer to start a process than the replica may take to resume the build.
        deadline = max(killed + PROMISED_SECONDS, time.time() + 5)
        [resumed] = await eventually(lambda: build_calls(world)[1:])
        assert resumed.fence == 2 and resumed.arrived <= deadline
        assert await violations(world) == {}


async def test_a_late_resume_is_reported(tmp_path):
    async with running_world(tmp_path, sabotage="without_early_resuming", default_timing=True) as world:
        await kill_during_a_build(world)
        found = await eventually(lambda: violations(world), interval=1)
        assert "was not resumed" in found["Alive keeps, dead loses"][0]
