"""HTTPS at the gateway, against an ACME authority that validates its challenges."""

import asyncio
import json
import ssl
import subprocess
from contextlib import ExitStack, closing
from functools import partial

import httpx2
import pytest

from shiponce.orchestrator.local import daemons, gateway
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1 import domains_pb2 as pb
from tests.support import pebble
from tests.support.certificates import certificate
from tests.support.load import constant_load
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.orchestrator.test_domains import HOST, described, set_domains
from tests.system.orchestrator.test_host_names import SERVER


@pytest.fixture
def configure(monkeypatch):
    def set_variables(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"SHIPONCE_{name.upper()}", str(value))

    return set_variables


@pytest.fixture
def start_authority(tmp_path, dns_server, local_settings, configure):
    for name in ("*.localhost", HOST, "idle.example.com", "unknown.example.com"):
        dns_server.add(name, "A", "127.0.0.1")
    with ExitStack() as started:

        def start(**options):
            arguments = (tmp_path, dns_server, local_settings.gateway_address)
            authority = started.enter_context(pebble.pebble(*arguments, **options))
            configure(**authority.settings)
            return authority

        yield start


@pytest.fixture
def plain(local_settings):
    with httpx2.Client(base_url=f"http://{local_settings.gateway_address}", trust_env=False, timeout=60) as web:
        yield lambda host, path="/", **headers: web.get(path, headers={"host": host, "connection": "close", **headers})


@pytest.fixture
def gateways(local_settings):
    return lambda: daemons.find(daemons.Kind.GATEWAY, local_settings.data_dir)


def authorities_of(running_gateway):
    """The directories that a gateway would use, as Caddy understands its configuration. It must ask no OCSP server."""
    process = running_gateway.process
    command = [process.exe(), "adapt", "--adapter", "caddyfile", "--config", running_gateway.argument]
    tls = json.loads(subprocess.run(command, env=process.environ(), capture_output=True).stdout)["apps"]["tls"]
    assert tls["disable_ocsp_stapling"]
    policies = [each for each in tls.get("automation", {}).get("policies", []) if each.get("on_demand")]
    return [issuer["ca"] for policy in policies for issuer in policy["issuers"]]


async def test_names_with_a_route_get_certificates_that_last(
    start_authority, local_settings, caller, plain, gateways, tmp_path
):
    authority = start_authority(reaches=["http"])
    secure = authority.settings["gateway_https_address"]
    port, preview = secure.partition(":")[2], new_preview_name()
    answer = "200, f'{self.headers[\"x-forwarded-proto\"]} {host}'"
    source = await caller.upload({"Procfile": "web: python3 server", "server": SERVER.format(answer=answer)})
    async with running(local_settings):
        assert authorities_of(gateways()[0]) == [authority.settings["acme_directory"]]
        release = await caller.release(1, await caller.built(1, source)).until()
        assert release.last.url == f"https://app.localhost:{port}"
        await set_domains(caller, 2, [HOST])
        await set_domains(caller, 1, ["idle.example.com"], app="idle")
        [domain] = await described(caller)
        assert (domain.url, domain.certificate.state) == (f"https://{HOST}:{port}", pb.CERTIFICATE_STATE_PENDING)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("preview")
    Routes(local_settings.data_dir / "gateway").serve_site("app", preview, tmp_path / "site", ())

    # No orchestrator runs now.
    for host in ("none.localhost", "idle.example.com", "unknown.example.com", f"{HOST}:1", "localhost"):
        with pytest.raises(ssl.SSLError):
            authority.get(host)
    assert authority.orders() == 0 and plain("none.localhost").status_code == 404
    for host in ("app.localhost", HOST):
        assert authority.get(host).text == f"https {host}:{port}"
        moved = plain(f"{host.upper()}.:80", "/a%20b?c=d", **{"x-forwarded-proto": "https"})
        assert (moved.status_code, moved.headers["location"]) == (308, f"https://{host}:{port}/a%20b?c=d")
    for headers in (authority.get(f"{preview}.localhost").headers, plain(f"{preview}.localhost").headers):
        assert headers["x-robots-tag"] == "noindex, nofollow"
    assert authority.validated_hosts() == {"app.localhost", HOST, f"{preview}.localhost"}

    [first], orders = gateways(), authority.orders()
    with constant_load(
        secure, host=HOST, connect=partial(authority.connect, HOST), kept_alive=1, reconnecting=1
    ) as load:
        async with running(local_settings.model_copy(update={"trusted_proxies": ["127.0.0.1/32"]})):
            await eventually(lambda: first not in gateways(), interval=0.2)
            await asyncio.to_thread(load.let_run)
            assert plain(HOST, **{"x-forwarded-proto": "https"}).text == f"https {HOST}"
    assert set(load.outcomes) == {f"https {HOST}"}
    gateway.stop(local_settings.data_dir)
    async with running(local_settings):
        [domain] = await described(caller)
        assert domain.certificate.state == pb.CERTIFICATE_STATE_ISSUED
        expiry = ssl.cert_time_to_seconds(authority.get(HOST).certificate["notAfter"])
        assert domain.certificate.expire_time.seconds == expiry
        assert (await caller.suspend(3).until()).last.removed
        assert authority.get(HOST).status == 503
    assert authority.orders() == orders


async def test_a_certificate_is_renewed_and_a_failure_is_described(start_authority, local_settings, caller):
    # Caddy renews any certificate that has less than 50 minutes left.
    authority = start_authority(valid_seconds=1200)
    async with running(local_settings):
        await caller.publish(1, await caller.upload({"index.html": "site"}))
        await set_domains(caller, 2, ["no-record.example.com", HOST])
    first = authority.get(HOST).certificate["serialNumber"]
    await eventually(lambda: authority.get(HOST).certificate["serialNumber"] != first, interval=0.2)

    async def failure():
        found = (await described(caller))[0].certificate
        return found.state == pb.CERTIFICATE_STATE_FAILED and found.detail

    async with running(local_settings):
        with closing(authority.connect("no-record.example.com")) as connection:
            visit = asyncio.create_task(asyncio.to_thread(connection.connect))
            assert "no-record.example.com" in await eventually(failure, interval=0.2)
    for each in daemons.find(daemons.Kind.GATEWAY, local_settings.data_dir):
        each.process.kill()  # It holds the visitor's handshake while it waits to try again.
    with pytest.raises(OSError):
        await visit


async def test_a_wildcard_serves_slugs_alone_or_beside_acme(
    start_authority, configure, local_settings, caller, plain, gateways, tmp_path
):
    settings = local_settings.model_copy(update={"app_domain": "apps.test"})
    folder, secure = tmp_path / "my files", free_address()
    folder.mkdir()
    cert_file, key_file = certificate(folder, "wildcard", "*.apps.test")
    configure(wildcard_cert_file=cert_file, wildcard_key_file=key_file, gateway_https_address=secure)
    async with running(settings):
        assert authorities_of(gateways()[0]) == []
        release = await caller.release(1, await caller.built(1, await caller.upload({"index.html": "site"}))).until()
        assert release.last.url + "/" == plain("app.apps.test").headers["location"]
        assert pebble.get(secure, "app.apps.test", cert_file).text == "site"
        assert pebble.get(secure, "none.apps.test", cert_file).status == 404
        assert f"http://{HOST}" in await set_domains(caller, 2, [HOST])
        assert plain(HOST).text == "site"
        assert (await described(caller))[0].certificate.state == pb.CERTIFICATE_STATE_NOT_MANAGED

    certificate(folder, "wildcard", "*.apps.test")  # It is renewed.
    with pytest.raises(ssl.SSLCertVerificationError):
        pebble.get(secure, "app.apps.test", cert_file)
    async with running(settings):
        assert pebble.get(secure, "app.apps.test", cert_file).text == "site"

    authority = start_authority(reaches=["https"])
    async with running(settings):
        assert authorities_of(gateways()[-1]) == [authority.settings["acme_directory"]]
        assert pebble.get(authority.settings["gateway_https_address"], "app.apps.test", cert_file).text == "site"
        assert authority.get(HOST).text == "site" and plain(HOST).status_code == 308
    assert authority.validated_hosts() == {HOST}
