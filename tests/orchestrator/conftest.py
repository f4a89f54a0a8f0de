import httpx
import pytest

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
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
    async with httpx.AsyncClient(
        base_url=f"http://{local_settings.gateway_address}", trust_env=False, timeout=60
    ) as web:
        yield lambda path="/", slug="app", **headers: web.get(path, headers={"host": f"{slug}.localhost", **headers})


@pytest.fixture
def scripted(caller):
    settings = 'build = "sh build.sh"\noutput = "public"'
    return lambda script, page="page": caller.upload(
        {"shiponce.toml": settings, "build.sh": script, "public/index.html": page}
    )
