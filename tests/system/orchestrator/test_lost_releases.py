"""A rollback to a release whose files are gone says that it is lost, and leaves the live release serving."""

import shutil

import pytest

from shiponce.orchestrator.disk.records import app_folder
from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM, FAILURE_KIND_UNHEALTHY
from tests.system.orchestrator.test_containers import image as image


@pytest.mark.parametrize(
    ("kind", "lost"),
    [("site", "artifacts/{}"), ("server", "artifacts/{}"), ("server", "builds/{}"), ("image", "images")],
)
async def test_lost_files(request, local_settings, serving, caller, scripted, get, kind, lost):
    source = scripted("") if kind == "site" else request.getfixturevalue(kind)()
    old = await caller.publish(1, await source)
    await caller.publish(2, await scripted("", page="live"))
    shutil.rmtree(app_folder(local_settings.data_dir / "apps", "app") / lost.format(old))

    failure = (await caller.release(3, old).until()).last.failure
    assert (failure.kind, failure.release_lost) == (FAILURE_KIND_PLATFORM, True)
    assert "This release is lost" in failure.message
    assert (await get()).text == "live"


async def test_a_release_that_the_orchestrator_does_not_know_is_lost(serving, caller):
    assert (await caller.release(1, "0123456789abcdef").until()).last.failure.release_lost


async def test_a_container_that_crashes_is_not_lost(serving, caller, image):
    failure = (await caller.release(1, await caller.built(1, await image(command="exit 1"))).until()).last.failure
    assert (failure.kind, failure.release_lost) == (FAILURE_KIND_UNHEALTHY, False)
