"""A proxy's refusal is reported once, with its likely cause. An outage behind a proxy is still retried."""

import asyncio
import logging

import pytest
from playwright.async_api import expect

from shiponce.client import (
    ConfigurationError,
    LimitExceeded,
    PermissionDenied,
    Source,
    Tls,
    Unauthenticated,
    Unavailable,
)
from tests.support.cluster import story
from tests.support.waiting import eventually
from tests.system.console.tabs import button, choose, open_tab
from tests.system.proxies.real_proxies import Nginx, Traefik, slow_link

DEFAULT_SIZE_LIMIT = {"client_max_body_size 0;": ""}
GRPC_PASS = "grpc_pass grpc://shiponce_publish;"
NO_ROUTE = {"Host(`publish.example.com`)": "Host(`other.example.com`)"}


def all_had_lost_status(retries):
    """gRPC sometimes loses the status of a call that streams, and the SDK must then try again to learn it."""
    return all("END_STREAM" in message or "Internal error from Core" in message for message in retries)


@pytest.fixture
def retries(caplog):
    """A function that returns what the SDK has logged about its retries since the last call."""
    caplog.set_level(logging.INFO, "shiponce.client")

    def take():
        messages = [record.getMessage() for record in caplog.records if record.name == "shiponce.client"]
        caplog.clear()
        return messages

    return take


async def test_an_upload_past_the_default_size_limit_of_nginx(start_proxy, clients, archive, retries):
    proxy = await start_proxy(Nginx, DEFAULT_SIZE_LIMIT)
    # Whether gRPC keeps the status 413 depends on a race, so each client tries often enough to meet both cases.
    for client in clients(proxy) * 5:
        with pytest.raises(LimitExceeded, match="client_max_body_size"):
            await client.upload(archive)
        messages = retries()
        assert sum("END_STREAM" in message for message in messages) <= 1
        assert all_had_lost_status(messages)


async def test_a_slow_upload_is_cut_by_the_read_timeout_of_traefik(start_proxy, clients, archive, retries):
    async def upload_with_both_clients(proxy):
        async with slow_link(proxy.port, bytes_per_second=2 << 20) as port:
            uploads = [client.upload(archive) for client in clients(proxy, f"127.0.0.1:{port}")]
            return await asyncio.gather(*uploads, return_exceptions=True)

    for error in await upload_with_both_clients(await start_proxy(Traefik, {"readTimeout: 1h": "readTimeout: 1s"})):
        assert isinstance(error, LimitExceeded) and "readTimeout" in str(error)
    assert sum("Internal error from Core" not in message for message in retries()) == 2  # One for each client.
    for source in await upload_with_both_clients(await start_proxy(Traefik)):
        assert isinstance(source, Source)


@pytest.mark.parametrize(
    ("kind", "edits", "error", "cause"),
    [
        (Nginx, {GRPC_PASS: f"{GRPC_PASS} deny all;"}, PermissionDenied, "HTTP 403. Its own sign-in or access rules"),
        (Nginx, {GRPC_PASS: "return 401;"}, Unauthenticated, "HTTP 401. Its own sign-in or access rules"),
        (Nginx, {GRPC_PASS: "return 301 https://localhost/;"}, ConfigurationError, "does not follow redirects"),
        (Nginx, {" http2;": ";"}, ConfigurationError, "has HTTP/2 turned on"),
        (Traefik, NO_ROUTE, ConfigurationError, "HTTP 404. It has no route"),
    ],
    ids=["access rule", "sign-in", "redirect", "no HTTP/2", "no route"],
)
async def test_a_refusal_is_not_retried(start_proxy, clients, archive, retries, kind, edits, error, cause):
    for client in clients(await start_proxy(kind, edits)):
        with pytest.raises(error, match=cause):
            await client.list_apps()
        assert not retries()
        with pytest.raises(error, match=cause):
            await anext(client.watch_app("shop"))
        with pytest.raises(error, match=cause):
            await client.upload(archive)
        assert all_had_lost_status(retries())


async def test_the_address_of_the_console_or_a_tls_port_without_tls(start_proxy, clients, console, retries):
    proxy = await start_proxy(Nginx)
    for address in (console.settings.console_address, proxy.publish_address):
        for client in clients(proxy, address, tls=Tls()):
            with pytest.raises(ConfigurationError, match="does not speak HTTP/2"):
                await client.list_apps()
    assert not retries()


async def test_a_proxy_that_does_not_use_grpc_is_named_in_the_outage(start_proxy, clients):
    client, _ = clients(await start_proxy(Traefik, {"url: h2c://": "url: http://"}), retry_seconds=0)
    with pytest.raises(Unavailable, match="nginx needs grpc_pass, and Traefik an h2c://"):
        await client.list_apps()


async def test_an_upload_outlasts_an_outage_behind_the_proxy(proxy, clients, cluster, replicas, archive, retries):
    for replica in replicas:
        await replica.stop()
    uploads = asyncio.gather(*(client.upload(archive) for client in clients(proxy, retry_seconds=120)))
    seen = []
    await eventually(lambda: seen.extend(retries()) or len(seen) >= 8 or uploads.done())
    await cluster.replica(publish_address=replicas[0].address)
    first, second = await uploads
    assert first == second and len(seen) >= 8


async def test_a_watch_outlasts_a_route_that_is_missing_for_a_while(start_proxy, clients, cluster, retries):
    cluster.orchestrator.hold_builds = True
    proxy = await start_proxy(Traefik)
    client, _ = clients(proxy)
    watch = client.watch((await client.publish("shop", Source(reference="v1"), slug="shop")).deployment_id)
    assert story([await anext(watch)]) == ["BUILDING"]
    next_event = asyncio.ensure_future(anext(watch))

    routes = proxy.folder / "shiponce.yml"
    working = routes.read_text()
    proxy.kill()
    routes.write_text(working.replace("Host(`127.0.0.1`)", "Host(`other.example.com`)"))
    await proxy.start()
    await eventually(lambda: any("HTTP 404" in message for message in retries()) or next_event.done())
    cluster.orchestrator.let_go()
    routes.write_text(working)
    assert story([await next_event]) == ["RELEASING"]
    await watch.aclose()


async def test_the_console_reports_the_size_limit_of_nginx_once(start_proxy, browser, archive):
    proxy = await start_proxy(Nginx, DEFAULT_SIZE_LIMIT)
    tab = await open_tab(browser, f"{proxy.console_url}/apps/shop")
    await choose(tab, archive)
    await button(tab, "Publish").click()
    await expect(tab.get_by_role("alert")).to_contain_text("client_max_body_size")
    assert await eventually(lambda: proxy.requests_to("archive")) == 1
