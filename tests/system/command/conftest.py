import os
import subprocess

import pytest

from shiponce.dev.service import SHIPONCE
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.disk import leftovers
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.ports import free_address


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The working folder of the orchestrator, and so of its commands."""
    folder = tmp_path / "host"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def configure(tmp_path, host, monkeypatch):
    """Sets SHIPONCE_* variables, and returns the settings that they now give."""

    def configure(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"SHIPONCE_{name.upper()}", str(value))
        return OrchestratorSettings.load()

    settings = configure(
        backend="command",
        data_dir=tmp_path / "data [é] $x",
        orchestrator_address=free_address(),
        orchestrator_token="orchestrator-secret",
        app_url="https://{slug}.example.com",
        retained_releases=2,
        release_command="true",
    )
    yield configure
    leftovers.kill_all(settings.data_dir / "apps")


@pytest.fixture
async def caller(configure):
    caller = Caller(configure())
    async with caller.channel:
        yield caller


@pytest.fixture
def start(configure):
    """Starts an orchestrator that a test can kill."""
    started = []

    def start():
        started.append(subprocess.Popen([*SHIPONCE, "serve", "orchestrator"], env=os.environ))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
