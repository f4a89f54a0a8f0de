import json
import socket
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.system.orchestrator.conftest import caller, get, local_settings, processes  # noqa: F401

PROBE = Path(__file__).with_name("probe.py").read_text()


@pytest.fixture
def settings(local_settings):  # noqa: F811
    local_settings.network, local_settings.sandbox = "isolated", "required"
    return local_settings


@pytest.fixture
def app(caller):  # noqa: F811
    """Uploads probe.py as a server that listens on the given addresses."""

    def upload(*addresses, **more):
        keys = {"start": f"python3 probe.py serve {' '.join(addresses)}", **more}
        text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        return caller.upload({"shiponce.toml": text, "probe.py": PROBE})

    return upload


@pytest.fixture
def listener():
    """Listens on the host, and returns the port."""
    sockets = []

    def listen(host="127.0.0.1", port=None):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sockets.append(socket.create_server((host, port or free_port()), family=family))
        return sockets[-1].getsockname()[1]

    yield listen
    for each in sockets:
        each.close()


@pytest.fixture
def reaches(get):  # noqa: F811
    """Asks a published probe.py which of these addresses it can connect to."""

    async def ask(*addresses, slug="app"):
        return (await get(f"/reach/{','.join(map(str, addresses))}", slug=slug)).text.split()

    return ask
