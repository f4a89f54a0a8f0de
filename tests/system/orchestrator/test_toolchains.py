"""Toolchains are really fetched from conda-forge, and the apps that use them are built and run in the sandbox."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from shiponce.orchestrator.local import host_files, shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM
from tests.support.caches import cache_without_toolchains
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

# It answers with its version of Python, and whether it can write to that Python or see any other toolchain.
SERVER = """import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        others = set(os.listdir("/toolchains")) - {os.path.basename(sys.base_prefix), "zoneinfo"}
        self.wfile.write(f"{sys.version[:4]} {sys.prefix} {os.access(sys.base_prefix, os.W_OK)} {others}".encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.fixture
def use_cache(tmp_path, monkeypatch):
    """Returns a function that switches to a cache folder with the usual programs, and no toolchains."""

    def use_cache(name):
        folder = cache_without_toolchains(tmp_path / name)
        monkeypatch.setenv("SHIPONCE_CACHE_DIR", str(folder))
        return folder

    return use_cache


@pytest.fixture
def host_has(tmp_path, monkeypatch):
    """Puts a program that only prints its version first on the host's PATH."""
    (folder := tmp_path / "host/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def host_has(program, script):
        (folder / program).write_text(f"#!/bin/sh\n{script}\n")
        (folder / program).chmod(0o755)

    return host_has


def site(version, build="mkdir out; python3 -V | tee out/index.html"):
    return {"shiponce.toml": f'build = "{build}"\noutput = "out"', "a.py": "", ".python-version": version}


async def test_a_toolchain_is_fetched_once_and_follows_the_app_to_another_host(
    local_settings, caller, get, use_cache, host_has
):
    async def is_served():
        return (await get()).text == "3.12 /app/.venv False set()"

    settings = local_settings.model_copy(update={"sandbox": "required"})
    host_has("python3", "echo 3.10.1")
    cache = use_cache("first cache")
    files = {"Procfile": "web: python a.py", "a.py": SERVER, "requirements.txt": "", ".python-version": "3.12"}
    async with running(settings):
        source, other = await caller.upload(files), await caller.upload(site("~=3.12.0"))
        builds = await asyncio.gather(caller.build(1, source).until(), caller.build(1, other, app="other").until())
        assert all(build.last.artifact for build in builds), builds
        assert sum("This happens once" in line for build in builds for line in build.lines) == 1
        assert (await caller.release(1, builds[0].last.artifact).until()).last.url
        assert await is_served()
    shut_down(settings.data_dir)

    # The data folder and the cache folder move. With a limit of 0, nothing could be fetched again.
    moved_cache = use_cache("second cache")
    (cache / "toolchains").rename(moved_cache / "toolchains")
    moved = settings.model_copy(update={"data_dir": settings.data_dir.with_name("moved")})
    settings.data_dir.rename(moved.data_dir)
    try:
        async with running(moved.model_copy(update={"max_toolchains": 0})):
            await eventually(is_served)
        shut_down(moved.data_dir)

        shutil.rmtree(moved_cache / "toolchains")
        async with running(moved):
            await eventually(is_served, timeout=600)
    finally:
        shut_down(moved.data_dir)


async def test_the_hosts_copy_is_used_if_it_suits_and_a_version_is_only_text(
    local_settings, caller, use_cache, host_has, tmp_path
):
    host_has("python3", "echo 3.10.1")
    cache = use_cache("cache")
    hostile = f"../../$(touch {tmp_path}/ran)"
    async with running(local_settings):
        for fence, (version, said) in enumerate([("3.10", "Python 3.10.1"), (hostile, "is not a version")], start=1):
            build = await caller.build(fence, await caller.upload(site(version))).until()
            assert build.last.artifact and any(said in line for line in build.lines), build
            assert "3.10.1" in build.lines
    assert not (tmp_path / "ran").exists() and not (cache / "toolchains").exists()


async def test_a_version_that_does_not_exist_is_the_apps_fault(serving, caller):
    build = await caller.build(1, await caller.upload(site("3.99"))).until()
    assert build.last.failure.kind == FAILURE_KIND_BUILD and "in .python-version" in build.last.failure.message
    assert any(line.startswith("Available: Python") and "3.13." in line for line in build.lines)


@pytest.mark.parametrize("obstacle", ["limit", "cache folder"])
async def test_a_fetch_that_cannot_be_made_fails_and_a_limit_of_0_uses_the_host(
    local_settings, caller, use_cache, host_has, obstacle
):
    host_has("python3", "echo 3.10.1")
    cache = use_cache("cache")
    if obstacle == "limit":
        (cache / "toolchains/go-1.26.0").mkdir(parents=True)
        (cache / "toolchains/go-1.26.0/.complete").touch()
    else:
        (cache / "toolchains").touch()
    async with running(local_settings.model_copy(update={"max_toolchains": 1})):
        source = await caller.upload(site("3.12"))
        failure = (await caller.build(1, source).until()).last.failure
    said = "SHIPONCE_MAX_TOOLCHAINS" if obstacle == "limit" else "could not be fetched"
    assert failure.kind == FAILURE_KIND_PLATFORM and said in failure.message
    async with running(local_settings.model_copy(update={"max_toolchains": 0})):
        build = await caller.build(2, source).until()
    assert build.last.artifact and any("asks for Python '3.12', but" in line for line in build.lines)


@pytest.mark.parametrize("host_has_zones", [True, False])
async def test_the_sandbox_has_time_zones(local_settings, caller, monkeypatch, host_has_zones):
    if not host_has_zones:
        monkeypatch.setattr(host_files, "_TIME_ZONES", Path("/no/such/folder"))
    # The host's own zones are still mounted, so the second line shows whose are used.
    script = "TZ=Asia/Tokyo date -d @0 +%H:%M\npython3 -c 'import zoneinfo as z; z.ZoneInfo(\"CET\"); print(*z.TZPATH)'"
    async with running(local_settings):
        source = await caller.upload({"shiponce.toml": 'build = "sh a.sh"\noutput = "."', "a.sh": script})
        build = await caller.build(1, source).until()
    assert "09:00" in build.lines and ("/toolchains/zoneinfo" in build.lines) != host_has_zones
