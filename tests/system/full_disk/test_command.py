"""The `command` back end on a small disk. The hosting that its commands change is on another disk."""

import os

import httpx2
import pytest

from shiponce.orchestrator.command.report import command_ids_with_reports
from shiponce.orchestrator.disk.full_disk import LOST_OUTPUT
from shiponce.orchestrator.disk.records import app_folder
from tests.support.small_disk import filled
from tests.support.waiting import eventually
from tests.system.full_disk.expectations import fails_for_the_disk, on_every_kind_of_full_disk

SCRIPT = """
set -eu
cd "$(dirname "$0")"
echo "$SHIPONCE_STEP $SHIPONCE_DEPLOYMENT_ID" >> runs
while [ -e "pause-$SHIPONCE_STEP" ]; do sleep 0.02; done
seq 20000
[ "$SHIPONCE_STEP" != release ] || echo "https://$SHIPONCE_DEPLOYMENT_ID.example.com" > "$SHIPONCE_URL_FILE"
"""


@pytest.fixture
def orchestrator(start, tmp_path):
    (tmp_path / "deploy.sh").write_text(SCRIPT)
    command = f"sh '{tmp_path}/deploy.sh'"
    return start(backend="command", app_url="https://{slug}.test", release_command=command, remove_command=command)


@on_every_kind_of_full_disk
async def test_each_command_runs_once_and_its_outcome_is_kept(disk, resource, settings, orchestrator, caller, tmp_path):
    def runs():
        return (tmp_path / "runs").read_text().splitlines()

    def metrics():
        return httpx2.get(f"http://{settings.metrics_address}/metrics", trust_env=False, timeout=60).text

    async def restart_during(step, deployment):
        await eventually(lambda: f"{step} {deployment}" in runs())
        orchestrator.kill()
        orchestrator.start()
        (tmp_path / f"pause-{step}").unlink()

    source = await caller.upload({"ballast": bytes(1 << 20)})
    artifact = await caller.publish(1, source)
    (tmp_path / "pause-release").touch()
    (tmp_path / "pause-remove").touch()
    release = caller.release(2, artifact)
    await eventually(lambda: "release app-2" in runs())

    with filled(disk, resource):
        await restart_during("release", "app-2")
        release = await caller.release(2, artifact).until()
        assert release.last.url == "https://app-2.example.com", release.last
        assert ("20000" in release.lines) != (LOST_OUTPUT in release.lines)
        orchestrator.kill()
        orchestrator.start()
        assert (await caller.release(2, artifact).until()).last.url == "https://app-2.example.com"

        # The gauge is a sample, which may be from just before the filler took what the orchestrator had freed.
        nothing_free = f'shiponce_disk_free{{unit="{resource.replace("blocks", "bytes")}"}} 0.0'
        await eventually(lambda: nothing_free in metrics(), interval=0.2)
        await fails_for_the_disk(caller.build(3, source))
        await fails_for_the_disk(caller.release(4, artifact))
        removal = caller.remove(5)
        await restart_during("remove", "app-5")
        removal = await caller.remove(5).until()
        assert removal.last.removed, removal.last
        # Unlike Path.rglob, os.walk passes over a folder that the cleanup after the job deletes while it looks.
        assert not [folder for folder, _, files in os.walk(settings.data_dir) if "ballast" in files]
        assert (await caller.remove(1, app="registered").until()).last.removed

    await caller.publish(6, source)
    await caller.publish(2, source, app="registered")
    assert runs()[:-2] == ["release app-1", "release app-2", "remove app-5", "remove registered-1"]
    # The reports that the removals left in memory are gone.
    assert len(command_ids_with_reports(app_folder(settings.data_dir / "apps", "app"))) == 1
