from contextlib import ExitStack

import pytest

from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.ports import free_address
from tests.support.programs import unavailable
from tests.support.small_disk import CannotMount, small_disk
from tests.support.stack import Service, environment


@pytest.fixture
def mount(tmp_path):
    """Mounts a small file system until the test ends."""
    with ExitStack() as on_exit:

        def mount(kind="tmpfs", **size):
            try:
                return on_exit.enter_context(small_disk(tmp_path / "disk", kind, **size))
            except CannotMount as error:
                unavailable(str(error))

        yield mount


@pytest.fixture
def disk(mount, request):
    """A tmpfs, unless the test is parametrized with another kind."""
    return mount(getattr(request, "param", "tmpfs"))


@pytest.fixture
def settings(disk, tmp_path):
    """The sources are on another disk, so that a test can go on uploading."""
    settings = OrchestratorSettings(
        data_dir=disk / "data",
        source_store=(tmp_path / "sources").as_uri(),
        orchestrator_address=free_address(),
        gateway_address=free_address(),
        metrics_address=free_address(),
        orchestrator_token="test-token",
        sandbox="auto",
    )
    yield settings
    shut_down(settings.data_dir)


@pytest.fixture
def start(settings, disk):
    """Starts an orchestrator as a process. Its log is on the small disk too, as under `shiponce dev`."""
    started = []

    def start(**more):
        variables = environment(**settings.model_dump(exclude_unset=True), **more)
        started.append(Service("orchestrator", settings.orchestrator_address, variables, disk / "orchestrator.log"))
        started[-1].start()
        return started[-1]

    yield start
    for service in started:
        service.kill()
        print(service.log.read_text(errors="replace"))


@pytest.fixture
async def caller(settings):
    caller = Caller(settings)
    async with caller.channel:
        yield caller
