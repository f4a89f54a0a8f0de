"""The builder's three stages, run as a pod would run them, with a real registry and Caddy. No cluster is needed."""

import asyncio
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass, replace

import httpx2
import pytest

from shiponce import programs
from shiponce.dev.service import is_listening
from shiponce.orchestrator.kubernetes.builder import STAGES, BuildSpec, StageResult, from_frame, inputs
from shiponce.sources.store import SourceStore
from tests.support.daemons import daemon
from tests.support.ports import free_port
from tests.support.programs import need, unavailable
from tests.support.waiting import until
from tests.system.kubernetes.registry import Registry, tar_of

_LIMITS = inputs.BuildLimits(40, 1 << 30, 3600, 1 << 20)
_OLD_SCRIPT, _NEW_SCRIPT = "assets/index-D4fj2Kq1.js", "assets/index-Bx7Qm9z3.js"


@dataclass
class Built:
    result: StageResult
    log: list[str]


class Builds:
    """The builds of one app. Each runs in the same folder, emptied, as each pod has an empty /work."""

    def __init__(self, registry, folder):
        self.registry, self.folder, self.work = registry, folder, folder / "work"
        self.path, self._count, self._cache = f"apps/{folder.name.lower().strip('_')}", 0, ""

    def run(self, files, limits=_LIMITS, use_cache=True, seconds=900):
        self._count += 1
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        repository, store = f"{self.registry.address}/{self.path}", (self.folder / "sources").as_uri()
        digest = f"sha256:{hashlib.sha256(tar_of(files)).hexdigest()}"
        asyncio.run(SourceStore(store).put(digest, io.BytesIO(tar_of(files))))
        runtime, cache = f"{self.registry.address}/runtime:1", f"{repository}:cache-{self._count}"
        spec = BuildSpec(store, digest, runtime, f"{repository}:{self._count}", True, seconds, 1 << 20, 1 << 20, 100)
        login = {inputs.PUSH_LOGIN_VARIABLE: str(self.registry.auth_file)}
        variables = {
            "fetch": {**login, inputs.CACHE_FROM_VARIABLE: self._cache if use_cache else ""},
            "build": {inputs.LIMITS_VARIABLE: limits.to_json()},
            "push": {**login, inputs.CACHE_TO_VARIABLE: cache},
        }
        log, result_file = [], self.folder / "result"
        shared = {**os.environ, "SHIPONCE_ORDER": spec.to_json(), "SHIPONCE_RESULT_FILE": str(result_file)}
        for stage in STAGES:
            command = [sys.executable, "-P", "-m", "shiponce.orchestrator.kubernetes.builder", stage]
            done = subprocess.run(command, cwd=self.work, env=shared | variables[stage], stdout=subprocess.PIPE)
            log += [from_frame(line)[1] for line in done.stdout.split(b"\n") if line]
            if done.returncode:
                break
        else:
            self._cache = cache
        print(*log, sep="\n")
        return Built(StageResult.from_json(result_file.read_text()), log)

    def manifest(self, built):
        assert not built.result.message, built
        return self.registry.http.get(f"{self.path}/manifests/{built.result.image.rpartition('@')[2]}").json()

    def blob(self, entry):
        return self.registry.http.get(f"{self.path}/blobs/{entry['digest']}").raise_for_status().content

    def unpack(self, built, into):
        """Unpacks the layers that the build added, and returns the image's settings."""
        manifest = self.manifest(built)
        for layer in manifest["layers"][1:]:
            with tarfile.open(fileobj=io.BytesIO(self.blob(layer))) as tar:
                tar.extractall(into, filter="tar")
        return json.loads(self.blob(manifest["config"]))["config"]

    @contextmanager
    def serving(self, built):
        root, port = self.folder / f"image-{built.result.image[-12:]}", free_port()
        settings = self.unpack(built, root)
        assert (settings["WorkingDir"], settings["Cmd"][0]) == ("/srv", "caddy")
        environment = {"HOME": str(root), "HOST": "127.0.0.1", "PORT": str(port)}
        command = (str(programs.find("caddy")), *settings["Cmd"][1:])
        with (
            daemon(root / "srv", *command, env=environment, is_ready=lambda: is_listening(f"127.0.0.1:{port}")),
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
        ):
            yield client


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    need("crane")
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        registry.start()
        registry.put_image("runtime", "1", {"base": "runtime"})
        yield registry


@pytest.fixture
def builds(registry, tmp_path):
    return Builds(registry, tmp_path)


def server(build, start="true", **more):
    return {"shiponce.toml": f"build = {json.dumps(build)}\nstart = {json.dumps(start)}\n", **more}


def test_a_site_is_served_by_the_rules_of_the_local_back_end(builds):
    site = {"index.html": "home " * 1000, "200.html": "shell", "app.webmanifest": "{}", _OLD_SCRIPT: "old", ".env": "x"}
    rules = {"_redirects": "/old /new 302", "_headers": "/*\n  X-Frame-Options: DENY"}
    with builds.serving(builds.run(site | rules)) as visitor:
        home, redirect = visitor.get("/").headers, visitor.get("/old")
        assert (home["Cache-Control"], home["X-Frame-Options"]) == ("no-cache", "DENY")
        assert home["Content-Encoding"] in ("gzip", "zstd")
        assert (redirect.status_code, redirect.headers["Location"]) == (302, "/new")
        assert visitor.get("/a/route").text == "shell"
        assert "immutable" in visitor.get(_OLD_SCRIPT).headers["Cache-Control"]
        assert visitor.get("/app.webmanifest").headers["Content-Type"].startswith("application/manifest+json")
        assert [visitor.get(path).status_code for path in ("/.env", "/missing.js")] == [404, 404]
    with builds.serving(builds.run({"index.html": '<meta name="generator" content="Hugo">'})) as visitor:
        assert visitor.get("/missing").status_code == 404


def test_an_earlier_builds_hashed_files_are_served_until_a_build_without_the_cache(builds):
    builds.run({"index.html": "one", _OLD_SCRIPT: "old", "plain.js": "plain"})
    builds.run({"index.html": "two", _NEW_SCRIPT: "new"})
    with builds.serving(builds.run({"index.html": "three"})) as visitor:
        assert [visitor.get(path).text for path in ("/", _OLD_SCRIPT, _NEW_SCRIPT)] == ["three", "old", "new"]
        assert "immutable" in visitor.get(_OLD_SCRIPT).headers["Cache-Control"]
        assert visitor.get("/plain.js").status_code == 404
        assert visitor.get("/assets/").text == "three"
    with builds.serving(builds.run({"index.html": "four"}, use_cache=False)) as visitor:
        assert visitor.get(_OLD_SCRIPT).status_code == 404


def test_a_running_site_stops_serving_a_kept_file_when_its_time_is_over(builds):
    builds.run({"index.html": "one", _OLD_SCRIPT: "old"})
    built = builds.run({"index.html": "two"}, replace(_LIMITS, keep_hashed_files_seconds=3))
    with builds.serving(built) as visitor:
        assert list(builds.folder.glob(f"image-*/srv/kept/*/{_OLD_SCRIPT}"))
        until(lambda: visitor.get(_OLD_SCRIPT).status_code == 404, interval=0.2)


def test_the_cache_passes_on_downloads_and_a_frameworks_work_and_stays_out_of_the_image(builds, tmp_path):
    folders = "$XDG_CACHE_HOME .next/cache .next/cache/fetch-cache"
    count = f"for f in {folders}; do mkdir -p $f; echo x >> $f/runs; wc -l < $f/runs; done | xargs echo runs"
    assert "runs 1 1 1" in builds.run(server(count)).log
    assert builds.run(server(f"{count}; false")).result.apps_fault
    built = builds.run(server(count))
    assert "runs 2 2 1" in built.log
    builds.unpack(built, tmp_path / "image")
    assert [path.name for path in (tmp_path / "image").rglob("*") if path.is_file()] == ["shiponce.toml"]

    built = builds.run(server(count), replace(_LIMITS, max_build_cache_bytes=1))
    assert built.result.image and any("cache is larger than 1 bytes" in line for line in built.log)
    assert "runs 1 1 1" in builds.run(server(count)).log


def test_a_damaged_cache_does_not_fail_the_next_build(builds):
    assert builds.run(server("seq 1000 > ../new-cache.tar.zst")).result.image
    built = builds.run(server("true"))
    assert built.result.image and "The build cache is damaged, so it is not used." in built.log


def test_a_named_pipe_that_a_build_leaves_blocks_no_stage(builds):
    built = builds.run(server("mkfifo ../new-cache.tar.zst"))
    assert built.result.image and "The build cache could not be pushed" in built.log[-1]
    for script in ("mkdir ../layers; mkfifo ../layers/toolchains.tar.gz", "mkfifo ../image"):
        result = builds.run(server(script)).result
        assert result.apps_fault and "special file" in result.message
    result = builds.run(server("mkdir ../layers; mkfifo ../layers/settings.json"), seconds=2).result
    assert result.apps_fault and "deadline" in result.message


def test_a_start_command_reaches_the_image_unchanged(builds, tmp_path):
    start = "echo \"a,b\" 'c' \\\n  --tag=x $PORT"
    settings = builds.unpack(builds.run(server("true", start)), tmp_path / "image")
    assert (settings["Cmd"], settings["User"]) == (["/bin/sh", "-c", start], "10001:10001")
    assert {"PYTHONUNBUFFERED=1", "NODE_ENV=production"} <= set(settings["Env"])


@pytest.fixture
def hugo_app():
    """Hugo is the smallest toolchain that needs no other."""
    if shutil.which("hugo"):
        unavailable("This test needs a host without Hugo.")
    return server("hugo version", "hugo version", **{"hugo.toml": ""})


@pytest.mark.timeout(900)
def test_a_toolchain_is_fetched_once_and_is_in_the_servers_image(builds, hugo_app):
    first, second = builds.run(hugo_app), builds.run(hugo_app)
    assert [any(line.startswith("Fetching Hugo") for line in each.log) for each in (first, second)] == [True, False]
    assert builds.manifest(first)["layers"][1] == builds.manifest(second)["layers"][1]

    shutil.rmtree(builds.work)
    settings = builds.unpack(second, builds.folder / "image")
    (builds.folder / "image" / builds.work.relative_to("/")).rename(builds.work)
    environment = dict(each.split("=", 1) for each in settings["Env"]) | {"HOME": str(builds.folder)}
    assert subprocess.check_output(settings["Cmd"], cwd=settings["WorkingDir"], env=environment).startswith(b"hugo")


def test_a_toolchain_that_may_not_be_fetched_is_the_platforms_fault(builds, hugo_app):
    result = builds.run(hugo_app, replace(_LIMITS, max_toolchains=0)).result
    assert not result.apps_fault and "SHIPONCE_MAX_TOOLCHAINS" in result.message


def test_a_dockerfiles_steps_may_open_many_files_and_an_id_that_is_too_high_is_named(builds):
    need("buildah")
    dockerfile = 'FROM scratch\nCOPY busybox /\nRUN ["/busybox", "sh", "-c", "echo files $(ulimit -n); exit 1"]\n'
    files = {"Dockerfile": f"{dockerfile}USER 100000\n"}
    copy = f"cp {need('busybox')} busybox"
    built = builds.run(files | {"shiponce.toml": f'build = "{copy}"\ndockerfile = "Dockerfile"\n'})
    assert int(next(line for line in built.log if line.startswith("files ")).split()[1]) > 1024
    assert built.result.apps_fault and "names the id 100000" in built.result.message
