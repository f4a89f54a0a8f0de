import random
import zipfile
from contextlib import AsyncExitStack

import pytest

from shiponce.client import AsyncClient
from tests.integration.client.conftest import Threaded
from tests.support.cluster import TOKEN
from tests.system.console.conftest import Console
from tests.system.console.tabs import open_browser
from tests.system.proxies.real_proxies import Nginx, Traefik


@pytest.fixture
async def replicas(cluster, replica):
    return [replica, await cluster.replica()]


@pytest.fixture
async def console(replica):
    await (console := Console(replica)).start()
    yield console
    await console.stop()


@pytest.fixture
async def start_proxy(replicas, console, tmp_path):
    proxies = []

    async def start(kind, edits=None):
        addresses = [replica.address for replica in replicas]
        proxies.append(
            kind(tmp_path / f"proxy-{len(proxies)}", addresses, console.settings.console_address, edits or {})
        )
        await proxies[-1].start()
        return proxies[-1]

    yield start
    for proxy in proxies:
        proxy.kill()


@pytest.fixture(params=[Nginx, Traefik])
async def proxy(request, start_proxy):
    """Each proxy, as documented."""
    return await start_proxy(request.param)


@pytest.fixture
async def clients():
    """Gives both kinds of client for a proxy. The blocking one is wrapped, so that it is called as the other is."""
    async with AsyncExitStack() as on_exit:

        def connect(proxy, address=None, **options):
            options = {"token": TOKEN, "tls": proxy.tls} | options
            both = [kind(address or proxy.publish_address, **options) for kind in (AsyncClient, Threaded)]
            for client in both:
                on_exit.push_async_callback(client.close)
            return both

        yield connect


@pytest.fixture
async def browser():
    async with open_browser(ignore_https_errors=True) as browser:
        yield browser


@pytest.fixture
def archive(tmp_path):
    """An app of 4 MiB, which is more than nginx allows by default."""
    with zipfile.ZipFile(tmp_path / "shop.zip", "w") as zipped:
        zipped.writestr("index.html", random.Random(1).randbytes(4 << 20))
    return tmp_path / "shop.zip"
