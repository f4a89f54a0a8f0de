"""TLS as an operator sets it up: real processes, from the commands, the SDK and the console to the orchestrator."""

import re
import ssl

import httpx2
import pytest

from shiponce.client import AsyncClient, Client, ConfigurationError, Tls, Unavailable
from shiponce.problems import SetupError
from tests.support.certificates import certificate
from tests.system.end_to_end.conftest import site, terminal  # noqa: F401 - fixtures


@pytest.mark.parametrize("mutual", [False, True])
def test_every_hop_is_secured(terminal, site, tmp_path, mutual):  # noqa: F811
    server, own, stranger = (certificate(tmp_path, name) for name in ("server", "client", "stranger"))
    serving = {"tls_cert_file": server[0], "tls_key_file": server[1], "token": "secret", "orchestrator_token": "inner"}
    calling = {"tls_ca_file": server[0]}
    if mutual:
        serving["tls_client_ca_file"] = own[0]
        calling |= {"tls_client_cert_file": own[0], "tls_client_key_file": own[1]}
    console = re.search(r"https://[^/]+", terminal.dev(**serving, **calling).output())[0]
    good = Tls(*calling.values())

    published = terminal.run("publish", site("hello"), token="secret", **calling)
    assert published.returncode == 0, published
    with Client(terminal.settings["publish_address"], token="secret", tls=good) as client:
        assert client.follow(client.publish("shop", site("again"))).succeeded
    trust = ssl.create_default_context(cafile=server[0])
    trust.load_cert_chain(*own)
    with httpx2.Client(verify=trust, headers={"Authorization": "Bearer secret"}, trust_env=False, timeout=60) as http:
        assert http.get(f"{console}/api/apps/shop").json()["slug"] == "shop"

    plain = terminal.run("apps", token="secret", retry_seconds=0)
    assert (plain.returncode, "SHIPONCE_TLS_" in plain.stderr) == (7, True)
    bad = [Tls(), Tls(stranger[0], *own), *([Tls(server[0]), Tls(server[0], *stranger)] if mutual else [])]
    for address in (terminal.settings["publish_address"], terminal.settings["orchestrator_address"]):
        for tls in bad:
            with Client(address, token="secret", tls=tls, retry_seconds=0) as client, pytest.raises(Unavailable):
                client.get_app("shop")
    # With the right files the orchestrator is reached, and says that it is not Publish.
    with Client(address, token="inner", tls=good) as client, pytest.raises(ConfigurationError, match="not offer"):
        client.get_app("shop")


@pytest.mark.parametrize("text", ["", "not PEM"])
@pytest.mark.parametrize("wrong", ["tls_ca_file", "tls_client_cert_file", "tls_client_key_file"])
def test_a_callers_unusable_file_is_named(terminal, tmp_path, wrong, text):  # noqa: F811
    (cert, key), (authority, _) = certificate(tmp_path, "client"), certificate(tmp_path, "authority")
    files = {"tls_ca_file": authority, "tls_client_cert_file": cert, "tls_client_key_file": key}
    files[wrong].write_text(text)
    result = terminal.run("apps", **terminal.settings, token="secret", retry_seconds=0, **files)
    assert (result.returncode, str(files[wrong]) in result.stderr) == (2, True), result


@pytest.mark.parametrize("wrong", ["tls_client_ca_file", "tls_cert_file", "tls_key_file"])
async def test_a_servers_empty_file_is_named_and_never_turns_a_check_off(cluster, tmp_path, wrong):
    (cert, key), (authority, _) = certificate(tmp_path, "server"), certificate(tmp_path, "authority")
    files = {"tls_client_ca_file": authority, "tls_cert_file": cert, "tls_key_file": key}
    files[wrong].write_text("")
    with pytest.raises(SetupError, match=re.escape(str(files[wrong]))):
        await cluster.replica(**files)


async def test_files_as_windows_saves_them(cluster, tmp_path):
    cert, key = certificate(tmp_path, "both")
    for file in (cert, key):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    replica = await cluster.replica(tls_cert_file=cert, tls_key_file=key, tls_client_ca_file=cert)
    async with AsyncClient(replica.address, token=cluster.settings().token, tls=Tls(cert, cert, key)) as client:
        assert not (await client.list_apps()).apps
