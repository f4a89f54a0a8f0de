from contextlib import AsyncExitStack

import httpx2
import pytest

from shiponce.client import AsyncClient
from shiponce.console.server import running
from shiponce.console.settings import ConsoleSettings
from tests.support.cluster import TOKEN
from tests.support.ports import free_address
from tests.system.console.tabs import open_browser


class Console:
    """A console in the test's own event loop. A restart keeps its address."""

    def __init__(self, replica, **settings):
        self.settings = ConsoleSettings(console_address=free_address(), publish_address=replica.address, **settings)
        self.address = self.settings.console_address
        self.url = f"http://{self.address}"
        self._exit_stack = AsyncExitStack()

    async def start(self):
        await self._exit_stack.enter_async_context(running(self.settings))

    async def stop(self):
        await self._exit_stack.aclose()


@pytest.fixture
async def sdk(replica):
    async with AsyncClient(replica.address, token=TOKEN) as client:
        yield client


@pytest.fixture
async def make_console(replica):
    async with AsyncExitStack() as consoles:

        async def make(**settings):
            await (console := Console(replica, **settings)).start()
            consoles.push_async_callback(console.stop)
            return console

        yield make


@pytest.fixture
async def console(make_console):
    return await make_console()


@pytest.fixture
async def http(console):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(base_url=console.url, headers=headers, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
async def browser():
    async with open_browser() as browser:
        yield browser


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "My Shop").mkdir()
    (folder / "index.html").write_text("<h1>Shop</h1>")
    return folder
