"""The official MCP client uses the tools over HTTP, at the console's address."""

import asyncio
import base64
import io
import tarfile
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import httpx2
import jwt
import pytest

from shiponce import keys
from shiponce.agent.files import MAX_FILES
from shiponce.console import bodies
from shiponce.console import uploads as console_uploads
from shiponce.console.mcp_route import MAX_REQUEST_BYTES
from shiponce.console.server import running
from shiponce.console.settings import ConsoleSettings
from shiponce.publish.api import tokens as project_tokens
from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH
from tests.support.cluster import TOKEN
from tests.support.ports import free_address
from tests.support.waiting import eventually
from tests.system.agent.session import MAX_TOOL_LIST_CHARACTERS, action, remote_agent, tool_list_characters
from tests.system.agent.test_access import uploads

ORIGIN = "https://platform.example"
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture
async def url(replica):
    settings = ConsoleSettings(
        console_address=free_address(), publish_address=replica.address, console_origins=[ORIGIN]
    )
    async with running(settings):
        yield f"http://{settings.console_address}"


async def token_for(replica, project_id="shop", scope=SCOPE_PUBLISH):
    return (await replica.CreateToken(project_id=project_id, scope=scope)).token


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_files_in_the_call_go_live_once(cluster, replica, orchestrator, url, mode):
    files = {"./index.html": "日本語\r\n", "bin/run": "#!/bin/sh\n", "data.json": '{"a": 1}'}
    source = {"files": files, "base64_files": {"logo.png": base64.encodebytes(b"\x89\0" * 99).decode()}}
    source["executable"] = ["bin/run"]
    stages = []

    async def on_progress(progress, total, message):
        stages.append(message)

    async with remote_agent(url, await token_for(replica), mode) as agent:
        tools = (await agent.client.list_tools()).tools
        assert "set_variables" not in [tool.name for tool in tools]
        assert tool_list_characters(tools) < MAX_TOOL_LIST_CHARACTERS

        orchestrator.hold_builds = True
        assert (await agent.publish(**source))["status"] == "started"
        waiting = asyncio.create_task(agent.wait(seconds=100, on_progress=on_progress))
        await eventually(lambda: "building" in stages)
        orchestrator.let_go()
        live = await waiting
        assert (live["status"], live["url"], action(live)) == ("succeeded", "http://shop.localhost", "done")
        reordered = source | {"files": dict(reversed(files.items()))}
        assert (await agent.publish(**reordered))["status"] == "already_live"

    (upload,) = uploads(cluster)
    with tarfile.open(upload) as sent:
        assert {member.name: (sent.extractfile(member).read(), member.mode) for member in sent} == {
            "bin/run": (b"#!/bin/sh\n", 0o755),
            "data.json": (b'{"a": 1}', 0o644),
            "index.html": ("日本語\r\n".encode(), 0o644),
            "logo.png": (b"\x89\0" * 99, 0o644),
        }


async def test_a_digest_and_a_reference_are_published_as_they_are(replica, orchestrator, url, root):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.add(root, ".")
    digest = (await replica.upload(archive.getvalue())).archive_digest
    async with remote_agent(url, await token_for(replica)) as agent:
        for source in ({"digest": digest}, {"reference": "commit-1"}, {"reference": "commit-2"}):
            assert action(await agent.deploy(**source)) == "done"
            assert (await agent.publish(**source))["status"] == "already_live"
        assert (await agent.publish(digest="sha256:" + "0" * 64))["status"] == "error"
    sources = [build.request.source for build in orchestrator.builds.values()]
    assert [each.archive_digest or each.reference for each in sources] == [digest, "commit-1", "commit-2"]


async def test_a_bad_source_is_refused_with_its_cause_and_no_path_is_read(cluster, replica, url, root):
    bad_paths = ["", ".", "/index.html", "../index.html", "a/../b", "folder/", "a\\b", "a\0b"]
    cases = [
        ({}, "No path is read"),
        ({"path": str(root)}, "no argument 'path'"),
        ({"files": {"a": ""}, "reference": "commit"}, "exactly one source"),
        ({"digest": str(root)}, "digest"),
        *(({"files": {path: ""}}, "not the path of a file") for path in bad_paths),
        ({"files": {"a" * 2000: ""}}, "longer than"),
        ({"files": {"a": "", "./a": ""}}, "given twice"),
        ({"files": {"a": ""}, "base64_files": {"a": ""}}, "given twice"),
        ({"files": {"a": "", "a/b/c": ""}}, "also a folder"),
        ({"base64_files": {"a": "not base64!"}}, "not base64"),
        ({"files": {"a": ""}, "executable": ["b"]}, "not among the files"),
        ({"files": {str(n): "" for n in range(MAX_FILES + 1)}}, "at most"),
    ]
    async with remote_agent(url, await token_for(replica)) as agent:
        for arguments, cause in cases:
            answer = await agent.publish(**arguments)
            assert action(answer) == "fix_request" and cause in answer["message"], arguments
    assert uploads(cluster) == []


async def test_each_token_has_its_own_app_and_its_own_memory(replica, orchestrator, url):
    orchestrator.hold_builds = True
    theirs = await replica.publish()
    async with (
        remote_agent(url, await token_for(replica)) as blocked,
        remote_agent(url, await token_for(replica, "blog")) as other,
        remote_agent(url, await token_for(replica, scope=SCOPE_WATCH)) as watcher,
    ):
        assert action(await blocked.publish(reference="mine")) == "wait_then_publish"
        orchestrator.let_go()
        assert (await other.deploy(reference="mine"))["url"] == "http://blog.localhost"
        assert (await other.status(deployment_id=theirs.id))["status"] == "error"
        assert (action(await blocked.wait()), action(await watcher.wait())) == ("publish_again", "done")
        assert action(await watcher.publish(reference="mine")) == "get_token"


async def test_a_request_needs_a_project_token_and_a_known_origin_and_has_a_limit(replica, url):
    valid = {"Authorization": f"Bearer {await token_for(replica)}"}
    accept = {"Accept": "application/json, text/event-stream"}
    async with httpx2.AsyncClient(base_url=url, headers=accept, trust_env=False, timeout=60) as http:
        assert (await http.post("/mcp", json=LIST_TOOLS, headers=valid)).status_code == 200
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            refused = await http.post("/mcp", json=LIST_TOOLS, headers=headers)
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        refused = await http.post("/mcp", json=LIST_TOOLS, headers={"Authorization": f"Bearer {TOKEN}"})
        assert refused.status_code == 403 and "project token" in refused.text
        for header in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
            assert (await http.post("/mcp", json=LIST_TOOLS, headers=valid | header)).status_code == 403
        too_large = LIST_TOOLS | {"padding": "x" * MAX_REQUEST_BYTES}
        assert (await http.post("/mcp", json=too_large, headers=valid)).status_code == 413
        await replica.stop()
        assert (await http.post("/mcp", json=LIST_TOOLS, headers=valid)).status_code == 503


async def test_a_console_that_stops_answers_the_waits_that_are_open(replica, orchestrator, monkeypatch):
    monkeypatch.setattr("shiponce.agent.tools.PROGRESS_SECONDS", 600)  # The stop itself must end the wait.
    orchestrator.hold_builds = True
    settings = ConsoleSettings(console_address=free_address(), publish_address=replica.address)
    is_waiting = asyncio.Event()

    async def on_progress(progress, total, message):
        is_waiting.set()

    async with AsyncExitStack() as console:
        await console.enter_async_context(running(settings))
        async with remote_agent(f"http://{settings.console_address}", await token_for(replica)) as agent:
            await agent.publish(reference="commit")
            await agent.client.list_tools()  # The client checks each result against the list.
            waiting = asyncio.create_task(agent.wait(seconds=600, on_progress=on_progress))
            await is_waiting.wait()
            await console.aclose()
            answer = await waiting
    assert (answer["status"], action(answer)) == ("in_progress", "wait")


async def test_two_tokens_of_one_project_scope_and_second_share_no_memory(replica, url, monkeypatch):
    now = time.time()
    with monkeypatch.context() as frozen:
        frozen.setattr(project_tokens, "time", SimpleNamespace(time=lambda: now))
        tokens = [await token_for(replica) for _ in range(2)]
    async with remote_agent(url, tokens[0]) as refused, remote_agent(url, tokens[1]) as other:
        assert (await refused.publish())["status"] == "error"
        assert action(await other.deploy(reference="theirs")) == "done"
        assert action(await refused.wait()) == "publish_again"


async def test_a_token_from_an_older_replica_has_no_id_and_is_accepted(cluster, replica, url):
    claims = jwt.decode(await token_for(replica), options={"verify_signature": False})
    del claims["jti"]
    token = jwt.encode(claims, keys.derive(cluster.settings().secret_key[0], "tokens"), "HS256")
    async with remote_agent(url, token) as agent:
        assert action(await agent.deploy(reference="mine")) == "done"


async def start_request(url, path, token, length):
    """Sends the headers and the first byte of a body, and then nothing."""
    address = httpx2.URL(url)
    reader, writer = await asyncio.open_connection(address.host, address.port)
    headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\nConnection: close"
    writer.write(f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Type: application/json\r\n\r\n{{".encode())
    return reader, writer


async def test_a_half_sent_request_ends(replica, url, monkeypatch):
    monkeypatch.setattr(bodies, "IDLE_SECONDS", 0.05)
    reader, writer = await start_request(url, "/mcp", await token_for(replica), 100)
    assert b"sent nothing" in await reader.read()
    writer.close()


async def test_after_a_request_that_is_too_large_an_earlier_success_is_not_done(replica, url):
    async with remote_agent(url, token := await token_for(replica)) as agent:
        await agent.deploy(reference="first")
        reader, writer = await start_request(url, "/mcp", token, MAX_REQUEST_BYTES + 1)
        assert b"publish its digest" in await reader.read()
        writer.close()
        assert action(await agent.wait()) == "fix_request"  # The call was not read, so it may have been a preview.


async def test_files_need_an_upload_slot_and_a_reference_does_not(replica, monkeypatch):
    monkeypatch.setattr(console_uploads, "MAX_UPLOADS", 1)
    settings = ConsoleSettings(console_address=free_address(), publish_address=replica.address)
    url, token = f"http://{settings.console_address}", await token_for(replica)
    is_uploading, store = asyncio.Event(), console_uploads.tempfile.mkdtemp

    def make_upload_folder(**options):
        is_uploading.set()
        return store(**options)

    monkeypatch.setattr(console_uploads, "tempfile", SimpleNamespace(mkdtemp=make_upload_folder))
    async with running(settings), remote_agent(url, token) as agent:
        _, writer = await start_request(url, "/api/sources/archive", token, 100)
        await is_uploading.wait()
        refused = await agent.publish(files={"index.html": "A"})
        assert action(refused) == "retry" and "limit of 1 uploads" in refused["message"]
        assert action(await agent.deploy(reference="commit")) == "done"
        writer.close()

        async def is_accepted():
            return (await agent.publish(files={"index.html": "A"}))["status"] == "started"

        await eventually(is_accepted)


async def test_a_page_on_an_allowed_origin_may_send_the_mcp_headers(url):
    names = "authorization, content-type, last-event-id, mcp-method, mcp-name, mcp-protocol-version, mcp-session-id"
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": names}
    async with httpx2.AsyncClient(base_url=url, headers=preflight, trust_env=False, timeout=60) as http:
        allowed = await http.options("/mcp", headers={"Origin": ORIGIN})
        assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, ORIGIN)
        assert (await http.options("/mcp", headers={"Origin": "https://other.example"})).status_code == 403
