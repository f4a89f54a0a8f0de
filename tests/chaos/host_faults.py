"""The faults on the orchestrator's host, and the work that makes sure that each of them meets a deployment."""

import asyncio
import shutil
import subprocess
from contextlib import ExitStack, asynccontextmanager

from tests.chaos import edits
from tests.chaos.world import PATIENCE_SECONDS
from tests.support.small_disk import filled

SPARE_APP, SLOW_APP = "spare", "slow"


async def start_slow_build(world, callers):
    """Returns once a build's command is running, so that a restart has a build to interrupt."""
    async with _patience(world, "a slow build to start"):
        source = await callers.upload(*edits.built(callers.name("edit"), 10, pause=0.5))
        call = await callers.request("publish", SLOW_APP, source=source, slug=SLOW_APP, policy="replace")
        watching = asyncio.create_task(callers.watch(call.deployment))
        try:
            while not watching.done() and not _has_printed(world.history, call.deployment):
                await asyncio.sleep(0.05)
        finally:
            watching.cancel()


def _has_printed(history, deployment_id):
    watches = (watch for watch in history.watches if watch.key == deployment_id)
    return any(event.text.startswith("run ") for watch in watches for event in watch.events)


async def publish_spare_app(world, callers):
    """Gives `fill_disk` a live app to delete."""
    async with _patience(world, "the spare app"):
        await _publish(callers)


async def fill_disk(world, callers, resource, seconds):
    """The disk stays full until a publish and a delete have ended, so neither can pass by waiting for room."""
    with ExitStack() as until_freed:
        await asyncio.to_thread(until_freed.enter_context, filled(world.stack.disk, resource))
        async with _patience(world, "a publish and a delete on a full disk"):
            await asyncio.gather(asyncio.sleep(seconds), _publish(callers))
            await _run_to_end(callers, "delete")
        await asyncio.to_thread(until_freed.close)


def replace_data_folder(stack):
    """The old folder is deleted, so whatever still runs from it is left with nothing. This function blocks."""
    folder = stack.orchestrator_dir
    copy, old = folder.with_name("copy"), folder.with_name("old")
    stack.orchestrator.stop()
    # The copy fails if a build that is still running deletes a file meanwhile.
    while subprocess.run(["cp", "-a", folder, copy], capture_output=True).returncode:
        shutil.rmtree(copy)
    folder.rename(old)
    copy.rename(folder)
    while subprocess.run(["rm", "-rf", old], capture_output=True).returncode:  # So does this, if one adds a file.
        pass
    stack.orchestrator.start()


async def _publish(callers):
    source = await callers.upload(*edits.site(callers.name("edit")))
    await _run_to_end(callers, "publish", source=source, slug=SPARE_APP, policy="queue")


async def _run_to_end(callers, method, **details):
    if deployment_id := (await callers.request(method, SPARE_APP, **details)).deployment:
        await callers.watch(deployment_id)


@asynccontextmanager
async def _patience(world, awaited):
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield
    except TimeoutError:
        world.history.given_up.append(awaited)
