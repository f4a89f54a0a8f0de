import functools
import os
import shutil

import pytest

from tests.support.cluster import TOKEN
from tests.support.typescript import rest
from tests.system.console.conftest import console, make_console  # noqa: F401


@pytest.fixture(scope="session")
def consumer(npm_package):
    return npm_package.consumer


@pytest.fixture
def start_script(npm_package, consumer, console):  # noqa: F811
    return functools.partial(npm_package.start_script, baseUrl=console.url, token=TOKEN)


@pytest.fixture
def run_script(start_script):
    """Runs a script to its end, and returns what it printed. Node exits only if the client left nothing running."""

    async def run(script, **given):
        async with start_script(script, **given) as process:
            messages, exit_status = await rest(process)
        assert exit_status == 0
        return messages

    return run


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_bytes(os.urandom(2_000_000))  # more than nginx takes by default
    return folder


@pytest.fixture
def archive(site):
    return shutil.make_archive(site, "gztar", site)


@pytest.fixture
async def start_proxy(replica, console, tmp_path, monkeypatch):  # noqa: F811
    """Starts nginx or Traefik as documented, with `edits`. Node trusts the certificate of the last one started."""
    proxies = []

    async def start(kind, edits=None):
        proxy = kind(tmp_path / f"proxy-{len(proxies)}", [replica.address] * 2, console.address, edits or {})
        proxies.append(proxy)
        await proxy.start()
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(proxy.certificate))
        return proxy

    yield start
    for proxy in proxies:
        proxy.kill()
