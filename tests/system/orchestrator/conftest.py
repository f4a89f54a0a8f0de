import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from shiponce.dev.running import is_alive
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.command_lines import command_line
from tests.support.ports import free_address


@pytest.fixture
def local_settings(tmp_path):
    settings = OrchestratorSettings(
        data_dir=tmp_path / "data [é] {x}",
        orchestrator_address=free_address(),
        gateway_address=free_address(),
        orchestrator_token="test-token",
        sandbox="auto",
        retained_releases=2,
    )
    yield settings
    shut_down(settings.data_dir)


@pytest.fixture
async def caller(local_settings):
    caller = Caller(local_settings)
    async with caller.channel:
        yield caller


@pytest.fixture
async def serving(local_settings):
    async with running(local_settings):
        yield


@pytest.fixture
async def get(local_settings):
    async with httpx2.AsyncClient(
        base_url=f"http://{local_settings.gateway_address}", trust_env=False, timeout=60
    ) as web:
        yield lambda path="/", slug="app", method="GET", **headers: web.request(
            method, path, headers={"host": f"{slug}.localhost", **headers}
        )


@pytest.fixture
def scripted(caller):
    settings = 'build = "sh build.sh"\noutput = "public"'
    return lambda script, page="page": caller.upload(
        {"shiponce.toml": settings, "build.sh": script, "public/index.html": page}
    )


@pytest.fixture
def server(caller):
    """Uploads sample_server.py, under a shell that does not pass signals on."""
    code = Path(__file__).with_name("sample_server.py").read_text()

    def upload(page="page", start="python3 server.py; exit $?", **more):
        settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"start": start, **more}.items())
        return caller.upload({"shiponce.toml": settings, "server.py": code, "page": page})

    return upload


@pytest.fixture
def data_server(caller):
    """Uploads data_server.py with these further files, and these keys in its shiponce.toml."""
    code = Path(__file__).with_name("data_server.py").read_text()

    def upload(page="page", files=None, **keys):
        keys = {"start": "python3 server.py", **keys}
        settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        return caller.upload({"shiponce.toml": settings, "server.py": code, "page": page, **(files or {})})

    return upload


@pytest.fixture
def start(local_settings):
    """Starts the orchestrator as a process of its own, which kills itself at `point`, as crashing.py describes."""
    started = []

    def start(point=""):
        names = ("data_dir", "orchestrator_address", "gateway_address", "orchestrator_token", "sandbox")
        settings = {f"SHIPONCE_{name.upper()}": str(getattr(local_settings, name)) for name in names}
        command = [sys.executable, Path(__file__).with_name("crashing.py"), point]
        started.append(subprocess.Popen(command, env=os.environ | settings))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def processes(local_settings):
    """The live processes of this data folder's apps that have the given argument."""

    def find(word="server.py"):
        folder, found = str(local_settings.data_dir / "servers"), set()
        for process in psutil.process_iter(["cwd"]):
            if process.info["cwd"] == folder:
                with suppress(psutil.Error):
                    found.update([process, *process.children(recursive=True)])
        return [process for process in found if word in command_line(process) and is_alive(process)]

    return find
