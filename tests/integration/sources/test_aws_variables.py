"""The AWS_* variables, against a small S3 server on loopback that has only PUT, GET and DELETE of one object."""

import hashlib
import io
import os
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from structlog.testing import capture_logs

from shiponce.problems import SetupError
from shiponce.sources.store import SourceStore, StoreError
from tests.support.certificates import certificate
from tests.support.ports import free_address, free_port

URL = "s3://sources/prefix"
DIGEST = f"sha256:{hashlib.sha256(b'archive').hexdigest()}"


class SingleObjectS3(BaseHTTPRequestHandler):
    """The base class answers 501 to any other method, such as the POST of a bulk delete."""

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["content-length"]))
        self.answer(200)

    def do_GET(self):
        self.answer(200 if self.path in self.server.objects else 404, self.server.objects.get(self.path, b""))

    def do_DELETE(self):
        self.server.objects.pop(self.path, None)
        self.answer(204)

    def answer(self, status, body=b""):
        self.server.user_agents.add(self.headers["user-agent"])
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Dummy keys and addresses on loopback, so that no client looks for AWS or a metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{free_address()}")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://{free_address()}")


@pytest.fixture
def start_server(monkeypatch):
    with ExitStack() as servers:

        def start(certificate_and_key=None):
            server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", free_port()), SingleObjectS3))
            server.objects, server.user_agents = {}, set()
            if certificate_and_key:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*certificate_and_key)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            servers.callback(server.shutdown)
            scheme = "https" if certificate_and_key else "http"
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"{scheme}://127.0.0.1:{server.server_port}")
            return server

        yield start


async def assert_stores_fetches_and_deletes(server):
    store = SourceStore(URL)
    await store.put(DIGEST, io.BytesIO(b"archive"))
    await store.fetch(DIGEST, fetched := io.BytesIO())
    assert [fetched.getvalue()] == list(server.objects.values()) == [b"archive"]
    await store.delete(DIGEST)
    assert not server.objects


@pytest.mark.parametrize("allow_http", ["true", "True", "1"])
async def test_a_server_without_bulk_delete_works_over_allowed_http(start_server, monkeypatch, allow_http):
    monkeypatch.setenv("AWS_ALLOW_HTTP", allow_http)
    await assert_stores_fetches_and_deletes(start_server())


@pytest.mark.parametrize("allow_http", [None, "false", "", "maybe"])
@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_http_that_is_not_allowed_is_refused_by_name(monkeypatch, variable, allow_http):
    monkeypatch.setenv(variable, f"http://{free_address()}")
    if allow_http is not None:
        monkeypatch.setenv("AWS_ALLOW_HTTP", allow_http)
    with pytest.raises(SetupError, match="AWS_ALLOW_HTTP"):
        SourceStore(URL)


async def test_a_server_is_trusted_only_if_the_ca_bundle_has_its_authority(start_server, monkeypatch, tmp_path):
    own, other = certificate(tmp_path, "own"), certificate(tmp_path, "other")
    server = start_server(own)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(other[0]))
    with pytest.raises(StoreError, match=r"certificate is not accepted.*AWS_CA_BUNDLE"):
        await SourceStore(URL).put(DIGEST, io.BytesIO(b"archive"))

    (bundle := tmp_path / "bundle.pem").write_text(f"# Other\n{other[0].read_text()}\n# Own\n{own[0].read_text()}")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    await assert_stores_fetches_and_deletes(server)


async def test_a_ca_bundle_keeps_the_other_options_of_the_client(start_server, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate(tmp_path, "own")[0]))
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_USER_AGENT", "platform")
    await assert_stores_fetches_and_deletes(server := start_server())
    assert server.user_agents == {"platform"}


@pytest.mark.parametrize(("text", "problem"), [(None, "No such file"), ("", "no certificate"), ("x", "no certificate")])
def test_an_unusable_ca_bundle_is_refused_by_name(monkeypatch, tmp_path, text, problem):
    if text is not None:
        (tmp_path / "bundle.pem").write_text(text)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
    with pytest.raises(SetupError, match=f"AWS_CA_BUNDLE.*{problem}"):
        SourceStore(URL)


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"])
def test_a_profile_is_refused_by_name_when_it_is_the_only_source_of_keys(monkeypatch, variable):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv(variable, "production")
    with pytest.raises(SetupError, match=f"{variable} cannot be used"):
        SourceStore(URL)


async def test_keys_win_over_a_profile_which_is_named(start_server, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    with capture_logs() as logged:
        await assert_stores_fetches_and_deletes(start_server())
    assert [entry["variables"] for entry in logged] == [["AWS_PROFILE"]]


async def test_a_folder_store_ignores_the_aws_variables(monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "missing"))
    await SourceStore((tmp_path / "sources").as_uri()).put(DIGEST, io.BytesIO(b"archive"))
    assert (tmp_path / "sources" / DIGEST.replace(":", "/")).read_bytes() == b"archive"
