"""Deleting an old build delays no new one."""

import asyncio
import threading
from types import SimpleNamespace

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.local.builds import Builds
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import Source
from tests.support.waiting import eventually


async def test_a_build_starts_while_an_old_one_is_being_deleted(tmp_path, monkeypatch):
    (tmp_path / "builds/old/app").mkdir(parents=True)
    is_deleting, may_finish, delete = threading.Event(), threading.Event(), files.delete

    def slow_delete(path):
        is_deleting.set()
        may_finish.wait()
        delete(path)

    monkeypatch.setattr(files, "delete", slow_delete)
    builds = Builds(OrchestratorSettings.model_construct(data_dir=tmp_path), sandbox=None, networks=None)
    job = SimpleNamespace(app_folder=tmp_path, source=Source(), run_detached=lambda _: asyncio.sleep(0))
    cleanup = asyncio.create_task(builds.delete_unused(tmp_path, running=set))
    try:
        await eventually(is_deleting.is_set)
        await asyncio.wait_for(builds.build(job), 30)
    finally:
        may_finish.set()
        await cleanup
    assert [path.name for path in tmp_path.rglob("*")] == ["builds"]
