"""`shiponce serve console`, as a process."""

import asyncio
import re
import ssl

import httpx2
import pytest

from shiponce.dev.service import Service, is_listening
from tests.support.certificates import certificate
from tests.support.cluster import TOKEN
from tests.support.ports import free_address, free_port
from tests.support.stack import cli, environment
from tests.system.end_to_end.conftest import terminal  # noqa: F401 - a fixture


@pytest.fixture
def serve(tmp_path, request):
    def start(**settings):
        variables = environment(data_dir=tmp_path, **settings)
        console = Service("console", free_address(), variables, tmp_path / "console.log", is_listening)
        request.addfinalizer(console.kill)
        console.start()
        return console

    return start


async def test_sigterm_ends_open_streams_cleanly_and_no_token_is_logged(serve, replica):
    console = await asyncio.to_thread(serve, publish_address=replica.address)
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=60, headers={"Authorization": f"Bearer {TOKEN}"}) as http,
        http.stream("GET", f"http://{console.address}/api/apps/shop/events") as stream,
    ):
        await asyncio.to_thread(console.stop)
        # A stream that outlasted the grace would be cut off, and this would raise.
        assert (await stream.aread()).startswith(b"event: app\n")
    assert console.process.returncode == 0
    assert TOKEN not in console.log.read_text()
    assert '"error"' not in console.log.read_text()


def test_it_serves_mutual_tls(serve, tmp_path):
    cert, key = certificate(tmp_path, "console")
    console = serve(tls_cert_file=cert, tls_key_file=key, tls_client_ca_file=cert)
    url, trust = f"https://{console.address}/healthz", ssl.create_default_context(cafile=cert)
    with pytest.raises(httpx2.TransportError):
        httpx2.get(url, verify=trust, trust_env=False, timeout=60)
    trust.load_cert_chain(cert, key)
    assert httpx2.get(url, verify=trust, trust_env=False, timeout=60).text == "ok\n"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"console_address": f"0.0.0.0:{free_port()}"}, "SHIPONCE_ALLOW_PLAINTEXT"),
        ({"tls_cert_file": __file__, "tls_key_file": __file__}, "Name a PEM certificate"),
        ({"console_origins": "*"}, "SHIPONCE_CONSOLE_ORIGINS: Write each in full"),
    ],
)
def test_it_refuses_to_start_with_advice(tmp_path, settings, advice):
    result = cli(
        "serve", "console", env=environment(data_dir=tmp_path, **{"console_address": free_address()} | settings)
    )
    assert result.returncode != 0
    assert advice in result.stderr
    assert "Traceback" not in result.stderr


def test_dev_prints_a_link_that_signs_in_and_down_stops_the_console(terminal):  # noqa: F811
    output = terminal.start("dev", until_it_says="Ctrl-C stops everything").output()
    url, code = re.search(r"Console +(\S+)#code=(\S+)", output).groups()
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
        token = http.post("api/sign-in", json={"code": code}).json()["token"]
        assert http.get("api/apps", headers={"Authorization": f"Bearer {token}"}).json()["apps"] == []
    assert terminal.run("down").returncode == 0
    assert not is_listening(terminal.settings["console_address"])
