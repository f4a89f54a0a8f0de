"""The build cache with real npm, sandboxes and servers. tests/unit/orchestrator has the rest of its rules."""

import io
import json
import os
import signal
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shiponce import disk_space
from shiponce.orchestrator.disk import outcomes
from shiponce.orchestrator.disk.worker import Identity, workers_of
from shiponce.orchestrator.local.build_cache.store import PARTS
from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import OPERATION_PROMOTE
from tests.support.programs import need
from tests.support.waiting import eventually
from tests.system.orchestrator.asking import serves

pytestmark = pytest.mark.timeout(900)

# It answers with its page and with the id that its dependency's install script chose. Then it overwrites that id.
SERVER = """
const fs = require('fs'), file = 'node_modules/dependency/id'
const answer = (q, r) => {
  r.end(fs.readFileSync('page') + ' ' + fs.readFileSync(file))
  if (q.url === '/overwrite') fs.writeFileSync(file, 'overwritten')
}
require('http').createServer(answer).listen(process.env.PORT, process.env.HOST)
"""


@pytest.fixture
def dependency(tmp_path, local_settings):
    """The URL of an npm package, on a port that builds may reach."""
    need("npm")
    (tmp_path / "registry").mkdir()
    scripts = {"postinstall": "cat /proc/sys/kernel/random/uuid > id"}
    manifest = json.dumps({"name": "dependency", "version": "1.0.0", "scripts": scripts}).encode()
    with tarfile.open(tmp_path / "registry/dependency.tgz", "w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "registry")
    ) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        local_settings.host_ports = [web.server_port]
        yield f"http://127.0.0.1:{web.server_port}/dependency.tgz"
        web.shutdown()


@pytest.fixture
def source(caller, dependency):
    manifest = json.dumps({"dependencies": {"dependency": dependency}})
    settings = 'build = "sh build.sh"\nstart = "node server.js"'
    files = {"package.json": manifest, "shiponce.toml": settings, "server.js": SERVER}
    return lambda page, script="": caller.upload({**files, "page": page, "build.sh": script})


def spares(settings):
    return list(settings.data_dir.glob("apps/*/cache/installed/spare"))


async def test_an_app_keeps_its_own_dependencies_until_it_is_deleted(local_settings, caller, source, get, tmp_path):
    async def id_of(page, **where):
        served, installed = (await get(**where)).text.split()
        assert served == page
        return installed

    async with running(local_settings):
        await caller.publish(1, await source("one"))
        first_id = await id_of("one")
        await eventually(lambda: spares(local_settings))
        await get("/overwrite")
        spoil = "echo spoiled | tee node_modules/dependency/id"
        assert (await caller.build(2, await source("", f"{spoil}; false")).until()).last.failure.message
        await caller.build(3, await source("", f"{spoil}; sleep 600")).until("spoiled")
        await caller.stop(3)
        second = await caller.publish(4, await source("two"))
        assert await id_of("two") == first_id

    unreleased, three, other = await source("", spoil), await source("three"), await source("other")
    local_settings.data_dir = local_settings.data_dir.rename(tmp_path / "moved")
    async with running(local_settings):
        await serves(get, f"two {first_id}\n")
        build = await caller.build(5, unreleased).until()
        assert "Cache: using installed dependencies." in build.lines
        assert not any(line.startswith("$ npm install") for line in build.lines)

        await caller.publish(6, three, no_cache=True)
        assert await id_of("three") != first_id
        assert (await caller.release(7, second).until()).last.url
        assert await id_of("two") == first_id

        await caller.publish(1, other, app="other")
        assert await id_of("other", slug="other") != first_id
        for app in ("app", "other"):
            assert (await caller.remove(8, app=app).until()).last.removed
        assert not list(local_settings.data_dir.glob("apps/*/cache"))


async def test_a_killed_worker_does_not_spoil_the_cache(local_settings, caller, source, get):
    async with running(local_settings):
        await caller.publish(1, await source("one"))
        first_id = (await get()).text.split()[1]
        spoil = "echo spoiled | tee node_modules/dependency/id; sleep 600"
        build = await caller.build(2, await source("", spoil)).until("spoiled")
        assert "Cache: using installed dependencies." in build.lines
        [app_folder] = local_settings.data_dir.glob("apps/*/")
        [worker] = [each for each in workers_of(app_folder) if each.is_running()]
        os.kill(Identity.model_validate_json((worker.folder / "identity").read_bytes()).pid, signal.SIGKILL)
        assert (await build.until()).last.failure.message == outcomes.PROCESS_GONE
        await eventually(lambda: spares(local_settings))
        await caller.publish(3, await source("two"))
        assert (await get()).text.split() == ["two", first_id]


async def test_caches_are_evicted_when_the_disk_is_nearly_full(local_settings, caller, source, get, monkeypatch):
    async with running(local_settings):
        await caller.publish(1, await source("one"))
        page = (await get()).text
        await eventually(lambda: spares(local_settings))
        monkeypatch.setattr(disk_space, "LOW_BYTES", 1 << 60)
        [cache] = local_settings.data_dir.glob("apps/*/cache")

        def is_evicted():  # It enters no folder that may be deleted meanwhile, which would make it raise.
            has_copies = any((cache / part / copy).exists() for part in PARTS for copy in ("saved", "spare"))
            return not has_copies and all(path.name in PARTS for path in cache.iterdir())

        await eventually(is_evicted)
        assert (await get()).text == page
        build = await caller.build(2, await source("two")).until()
        assert "Cache: not using installed dependencies, because the platform's disk was nearly full." in build.lines
        assert build.last.artifact


async def test_a_preview_reads_the_cache_and_changes_nothing_in_it(local_settings, caller, source, get):
    def cache():
        return {path: path.lstat().st_ctime_ns for path in local_settings.data_dir.glob("apps/*/cache/*/**/*")}

    async with running(local_settings):
        await caller.publish(1, await source("live"))
        installed = (await get()).text.split()[1]
        await eventually(lambda: spares(local_settings))
    async with running(local_settings):  # The last orchestrator may have left work on the cache to this one.
        await eventually(lambda: len(list(local_settings.data_dir.glob("apps/*/cache/*/spare"))) == 2)
        await eventually(lambda: not list(local_settings.data_dir.glob("apps/*/cache/trash-*")))
        before, name = cache(), new_preview_name()
        spoil = "printf ' %s' $(cat node_modules/dependency/id) >> page; echo spoiled > node_modules/dependency/id"
        artifact = await caller.preview(2, await source("preview", spoil), name)
        assert (await get(slug=name)).text.split() == ["preview", installed, "spoiled"]
        assert (await caller.release(3, artifact, operation=OPERATION_PROMOTE).until()).last.url
        assert cache() == before
        await caller.publish(4, await source("next"))
        assert (await get()).text.split() == ["next", installed]
