"""What the gateway does to the requests and answers of a server."""

from pathlib import Path

import httpx2
import pytest
from pydantic import ValidationError

from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings

GZIP = {"accept-encoding": "gzip"}


@pytest.fixture
def upload(caller):
    code = Path(__file__).with_name("streaming_server.py").read_text()
    return lambda files={}: caller.upload({"Procfile": "web: python3 server.py", "server.py": code, **files})


async def test_answers_are_compressed_and_streams_are_not_held_back(serving, caller, get, upload, local_settings):
    await caller.publish(1, await upload())
    plain, compressed = await get("/text", **{"accept-encoding": "identity"}), await get("/text", **GZIP)
    assert (compressed.headers["content-encoding"], compressed.text) == ("gzip", plain.text)
    assert "content-encoding" not in plain.headers
    assert "content-encoding" not in (await get("/text", range="bytes=0-", **GZIP)).headers
    assert "content-encoding" not in (await get("/as-it-is", **GZIP)).headers
    tag = compressed.headers["etag"]
    assert (await get("/text", **{"if-none-match": tag}, **GZIP)).status_code == 304
    assert (await get("/headers", **{"if-match": tag})).json()["if-match"] == '"v1"'

    headers, address = {"host": "app.localhost", **GZIP}, f"http://{local_settings.gateway_address}"
    async with httpx2.AsyncClient(base_url=address, headers=headers, trust_env=False, timeout=60) as web:
        for content_type in ("text/event-stream", "text/plain", "application/x-ndjson", "text/html"):
            is_page = content_type == "text/html"
            if is_page:  # The headers of a compressed answer come with its first part.
                await get("/go-on")
            async with web.stream("GET", f"/stream/{content_type}") as response:
                assert ("content-encoding" in response.headers) == is_page
                lines = response.aiter_lines()
                if not is_page:
                    await get("/go-on")
                assert await anext(lines) == "first"
                await get("/go-on")
                assert [line async for line in lines] == ["second"]


async def test_a_servers_hashed_files_are_kept_and_nothing_else(serving, caller, get, upload):
    script = "/_next/static/chunks/page-0a1b2c3d4e5f6789.js"
    private = {"assets/key-D4fj2Kq1.js": "private", ".next/server/static/a-D4fj2Kq1.js": "private"}
    await caller.publish(1, await upload({script.replace("/_", "."): "old", **private}))
    await caller.publish(2, await upload())
    kept = await get(script)
    assert (kept.status_code, kept.text, "x-from" in kept.headers) == (200, "old", False)
    assert (await get(script, **{"x-signed-out": "1"})).status_code == 401
    for path in ("/assets/key-D4fj2Kq1.js", "/_next/server/static/a-D4fj2Kq1.js", f"/.shiponce/immutable{script}"):
        missing = await get(path)
        assert (missing.status_code, missing.text, missing.headers["x-from"]) == (404, "the server's own", "server")


async def test_only_a_trusted_proxy_is_believed(local_settings, caller, get, upload):
    sent = {"x-forwarded-proto": "https", "x-forwarded-for": "198.51.100.1, 203.0.113.7", "x-forwarded-host": "a.test"}

    async def received(*trusted):
        async with running(local_settings.model_copy(update={"trusted_proxies": list(trusted)})):
            if not trusted:
                await caller.publish(1, await upload())
            # A new connection reaches the gateway that has this setting, and not the one that it replaces.
            await get("/headers", connection="close")
            seen = (await get("/headers", **sent)).json()
        return [seen[name] for name in sent]

    assert await received() == await received("192.0.2.0/24") == ["http", "127.0.0.1", "app.localhost"]
    # The visitor may have written the first address, and the proxy added the last.
    assert await received("192.0.2.0/24", "127.0.0.1/32") == ["https", "203.0.113.7", "a.test"]


def test_the_setting_takes_only_addresses_and_ranges(monkeypatch, local_settings):
    monkeypatch.setenv("SHIPONCE_TRUSTED_PROXIES", "10.0.0.0/8, ::1")
    assert OrchestratorSettings(data_dir=local_settings.data_dir).trusted_proxies == ["10.0.0.0/8", "::1/128"]
    monkeypatch.setenv("SHIPONCE_TRUSTED_PROXIES", "proxy.example.com")
    with pytest.raises(ValidationError, match="IP addresses"):
        OrchestratorSettings(data_dir=local_settings.data_dir)
