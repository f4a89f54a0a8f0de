from contextlib import asynccontextmanager

import pytest
from mcp import Client

from shiponce.agent import local
from tests.support.cluster import TOKEN
from tests.system.agent.session import Agent


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "index.html").write_text("A")
    return folder


@pytest.fixture
def new_agent(replica, root, monkeypatch):
    """Use `async with new_agent() as agent`. Its server runs in the test's own process, and so starts quickly."""
    monkeypatch.setenv("SHIPONCE_PUBLISH_ADDRESS", replica.address)

    @asynccontextmanager
    async def new_agent(token=TOKEN):
        monkeypatch.setenv("SHIPONCE_TOKEN", token)
        async with Client(local.make_server(root, "shop")) as client:
            yield Agent(client)

    return new_agent
