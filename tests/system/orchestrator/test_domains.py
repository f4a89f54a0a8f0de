"""Custom domains on the local back end, over plain HTTP."""

import asyncio

import httpx2
import pytest

from shiponce.orchestrator.local.domain_routes import DomainRoutes
from shiponce.v1.deployment_pb2 import FAILURE_KIND_UNHEALTHY
from shiponce.v1.domains_pb2 import CERTIFICATE_STATE_NOT_MANAGED
from shiponce.v1.orchestrator_pb2 import DescribeDomainsRequest
from tests.support.load import constant_load
from tests.system.orchestrator.test_host_names import SERVER

HOST = "shop.example.com"


@pytest.fixture
async def visit(local_settings):
    async with httpx2.AsyncClient(base_url=f"http://{local_settings.gateway_address}", trust_env=False) as web:
        yield lambda path="/", host=HOST: web.get(path, headers={"host": host}, timeout=60)


async def described(caller):
    return (await caller.call("DescribeDomains", DescribeDomainsRequest(project_id="app"))).domains


async def set_domains(caller, fence, hosts, **fields):
    result = await caller.set_domains(fence, hosts, **fields).until()
    assert result.last.removed, result.last
    return "\n".join(result.lines)


async def test_a_domain_follows_its_app_and_loses_no_request(serving, local_settings, caller, server, get, visit):
    port = local_settings.gateway_address.partition(":")[2]
    assert "not live" in await set_domains(caller, 1, [HOST])
    assert (await visit()).status_code == 404
    [domain] = await described(caller)
    assert (domain.url, domain.certificate.state) == (f"http://{HOST}:{port}", CERTIFICATE_STATE_NOT_MANAGED)

    site = await caller.publish(2, await caller.upload({"index.html": "site"}))
    with constant_load(local_settings.gateway_address, host=HOST, kept_alive=1, reconnecting=1) as load:
        process = await caller.publish(3, await server("server"), slug="second")
        for fence, artifact, slug, page in [(4, process, "third", "server"), (5, site, "second", "site")]:
            release = await caller.release(fence, artifact, slug=slug).until()
            assert release.last.url and not any("operator" in line for line in release.lines), release.lines
            assert (await visit()).text == page
        for old in ("app", "third"):
            assert (await get(slug=old)).status_code == 404
            await caller.publish(1, await caller.upload({"index.html": "another app"}), app=f"new-{old}", slug=old)
        await asyncio.to_thread(load.let_run)
    assert set(load.outcomes) == {"site", "server"}

    assert (await caller.suspend(6, slug="second").until()).last.removed
    assert f"Serving at http://www.{HOST}:{port}" in await set_domains(caller, 7, [HOST, f"www.{HOST}"])
    assert [(await visit(host=host)).status_code for host in (HOST, f"www.{HOST}")] == [503, 503]
    assert (await caller.release(8, site, slug="fourth").until()).last.url
    assert "No longer" in await set_domains(caller, 9, [HOST])
    assert [(await visit(host=host)).status_code for host in (HOST, f"www.{HOST}")] == [200, 404]

    assert (await caller.remove(10, slug="fourth").until()).last.removed
    await caller.publish(11, await caller.upload({"index.html": "made again"}), slug="fourth")
    assert (await visit()).status_code == 404
    await set_domains(caller, 2, [HOST], app="new-third")
    assert (await visit()).text == "another app"


async def test_a_site_has_its_rules_and_kept_files_at_a_domain(serving, caller, visit):
    old = "assets/page-D4fj2Kq1.js"
    await caller.publish(1, await caller.upload({"index.html": "one", old: "old script"}))
    await set_domains(caller, 2, [HOST])
    for fence, rules in [(3, {}), (4, {"_redirects": "/from /to 301", "_headers": "/*\n  X-Own: yes"})]:
        files = {"index.html": "two", "404.html": "lost", "docs/index.html": "docs", **rules}
        await caller.publish(fence, await caller.upload(files))
        assert [(await visit(path)).text for path in ("/", f"/{old}", "/missing")] == ["two", "old script", "lost"]
        assert (await visit("/docs")).headers["location"] == "/docs/"
    assert (await visit("/from")).headers["location"] == "/to" and (await visit()).headers["x-own"] == "yes"


async def test_a_domain_that_would_not_be_served_is_not_added(serving, caller, visit, monkeypatch):
    answer = f"(200, host) if host in ('app.localhost', {HOST!r}) else (400, 'DisallowedHost')"
    files = {"Procfile": "web: python3 server", "server": SERVER.format(answer=answer)}
    await caller.publish(1, await caller.upload(files))
    failure = (await caller.set_domains(2, ["other.example.com"]).until()).last.failure
    assert failure.kind == FAILURE_KIND_UNHEALTHY and 'ALLOWED_HOSTS = ["other.example.com"]' in failure.message
    assert "platform's own domain" in (await caller.set_domains(3, ["a.localhost"]).until()).last.failure.message
    with monkeypatch.context() as patched:
        patched.setattr(DomainRoutes, "lead_to", lambda *_: None)
        assert "does not serve the app" in (await caller.set_domains(4, [HOST]).until()).last.failure.message
    await caller.publish(5, await caller.upload(files))
    assert (await visit()).status_code == 404

    await set_domains(caller, 6, [HOST])
    assert (await visit()).text == HOST
    monkeypatch.setattr(DomainRoutes, "replace", lambda *_: None)
    assert f"still serves {HOST}" in (await caller.set_domains(7, []).until()).last.failure.message
