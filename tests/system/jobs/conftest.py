"""Fixtures for the tests that hold on both the `local` and the `command` back end."""

import fnmatch
import os
import subprocess
from pathlib import Path

import httpx2
import pytest

from shiponce.dev.service import SHIPONCE
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.ports import free_address
from tests.support.waiting import eventually


@pytest.fixture
def backend():
    """A test parametrizes this name to run on `command`."""
    return "local"


@pytest.fixture
def configure(tmp_path, backend, monkeypatch):
    """Sets SHIPONCE_* variables, and returns the settings that they now give."""

    def configure(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"SHIPONCE_{name.upper()}", str(value))
        return OrchestratorSettings.load()

    settings = configure(
        backend=backend,
        data_dir=tmp_path / "data [é] $x",
        source_store=(tmp_path / "sources").as_uri(),
        orchestrator_address=free_address(),
        gateway_address=free_address(),
        orchestrator_token="test-token",
        sandbox="auto",
        app_url="https://{slug}.example.com",
        build_command='cd "$SHIPONCE_SOURCE_DIR" && KEY=$SHIPONCE_VAR_KEY sh build.sh',
        release_command="true",
    )
    yield configure
    for data_dir in {settings.data_dir, configure().data_dir}:
        shut_down(data_dir)


@pytest.fixture
async def caller(configure):
    caller = Caller(configure())
    async with caller.channel:
        yield caller


@pytest.fixture
def start(configure):
    """Starts an orchestrator that a test can signal."""
    started = []

    def start():
        started.append(subprocess.Popen([*SHIPONCE, "serve", "orchestrator"], env=os.environ))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def scripted(caller):
    """Uploads a site with this build script. In it, `hold NAME` waits until the test calls `let_go(NAME)`."""
    settings = 'build = "sh build.sh"\noutput = "public"'
    hold = 'hold() { touch "$1.held"; until test -e "$1.go"; do sleep 0.05; done; }'
    return lambda script: caller.upload(
        {"shiponce.toml": settings, "build.sh": f"{hold}\n{script}", "public/index.html": "page"}
    )


@pytest.fixture
def held(configure):
    """Returns the files of the builds and servers that have reached `hold NAME`."""

    def held(name="*"):
        # Unlike Path.glob and Path.rglob, os.walk passes over a folder that is deleted while it looks.
        walk = os.walk(configure().data_dir / "apps")
        return [Path(folder, file) for folder, _, files in walk for file in fnmatch.filter(files, f"{name}.held")]

    return held


@pytest.fixture
def let_go(held):
    async def let_go(name):
        [path] = await eventually(lambda: held(name))
        path.with_suffix(".go").touch()

    return let_go


@pytest.fixture
async def page(configure):
    async with httpx2.AsyncClient(base_url=f"http://{configure().gateway_address}", trust_env=False, timeout=60) as web:

        async def page(slug):
            return (await web.get("/", headers={"host": f"{slug}.localhost"})).text

        yield page
