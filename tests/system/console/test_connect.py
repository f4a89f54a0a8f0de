"""The Connect protocol, as curl and the `connectrpc` package's own client call it."""

import asyncio
import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from connectrpc.client import ConnectClient
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType

from shiponce.console import bodies, uploads
from shiponce.console.connect import relay
from shiponce.console.connect.route import CONNECT_PREFIX, SERVICE
from shiponce.v1 import errors_pb2
from shiponce.v1 import publish_pb2 as pb
from tests.support.cluster import TOKEN, story
from tests.support.paths import REPOSITORY
from tests.support.programs import need
from tests.support.stack import environment
from tests.support.waiting import eventually

PROTO_STREAM = {"Content-Type": "application/connect+proto"}


def call(http, method, **fields):
    return http.post(CONNECT_PREFIX + method, json=fields)


def curl(console, method, body, token=TOKEN):
    arguments = ["-sSN", "--noproxy", "*", "-H", f"Authorization: Bearer {token}", "--json", json.dumps(body)]
    url = console.url + CONNECT_PREFIX + method
    return asyncio.create_subprocess_exec(need("curl"), *arguments, url, stdout=subprocess.PIPE)


async def lines_of(process):
    lines = [json.loads(line) async for line in process.stdout]
    assert await process.wait() == 0
    return lines


def envelope(chunk):
    message = pb.UploadSourceRequest(chunk=chunk).SerializeToString()
    return len(message).to_bytes(5, "big") + message


def error_of(response):
    """The error of a unary call, or of a stream that sent no message."""
    if response.status_code != 200:
        return response.json()
    return json.loads(response.content[response.content.index(b'{"error"') :])["error"]


@pytest.fixture
async def library(console):
    """Calls a streaming RPC through the `connectrpc` client."""
    options = {"codec": google_protobuf_binary_codec(), "send_compression": None}
    async with ConnectClient(console.url, **options) as client:

        def stream(name, request):
            uploading = name == "UploadSource"
            method = MethodInfo(
                name=name,
                service_name=SERVICE.full_name,
                input=getattr(pb, f"{name}Request"),
                output=getattr(pb, f"{name}Response"),
                idempotency_level=IdempotencyLevel.UNKNOWN,
                stream_type=StreamType.CLIENT_STREAM if uploading else StreamType.SERVER_STREAM,
            )
            execute = client.execute_client_stream if uploading else client.execute_server_stream
            return execute(request=request, method=method, headers={"authorization": f"Bearer {TOKEN}"})

        yield stream


async def test_curl_publishes_loses_with_a_typed_detail_and_watches(console, cluster):
    cluster.orchestrator.hold_builds = True
    request = {"projectId": "shop", "slug": "shop", "source": {"reference": "v1"}}
    (won,) = await lines_of(await curl(console, "Publish", request))
    (lost,) = await lines_of(await curl(console, "Publish", request | {"source": {"reference": "v2"}}))
    deployment_id = won["deployment"]["id"]
    detail, reason = lost["details"]
    assert (lost["code"], detail["type"]) == ("aborted", "shiponce.v1.PublishInProgress")
    assert detail["debug"] == {"deploymentId": deployment_id, "sameInputs": False}
    assert errors_pb2.PublishInProgress.FromString(base64.b64decode(detail["value"] + "==")).deployment_id
    assert reason["debug"]["reason"] == "PUBLISH_IN_PROGRESS"

    watch = await curl(console, "WatchDeployment", {"deploymentId": deployment_id})
    first = json.loads(await watch.stdout.readline())
    assert first["events"][0]["stateChange"]["state"] == "DEPLOYMENT_STATE_BUILDING"
    cluster.orchestrator.let_go()
    *_, last, end = await lines_of(watch)
    assert (last["events"][-1]["stateChange"]["url"], end) == ("http://shop.localhost", {})


async def test_every_rpc_is_served_and_the_service_judges_its_token(make_console, http):
    console = await make_console(token=TOKEN)
    for method in SERVICE.methods:
        url = console.url + CONNECT_PREFIX + method.name
        body = {"content": envelope(b"x")} if method.client_streaming else {"json": {}}
        for authorization in ("", "Bearer wrong", b"Bearer \xc3\xa9"):
            headers = {"Authorization": authorization} | (PROTO_STREAM if method.client_streaming else {})
            assert error_of(await http.post(url, headers=headers, **body))["code"] == "unauthenticated", method.name


async def test_tokens_variables_rename_and_delete(http, replica):
    await replica.deploy()
    variables = [{"name": f"V{number}", "value": "x" * 60_000} for number in range(8)]
    assert len((await call(http, "UpdateVariables", projectId="shop", set=variables)).json()["variables"]) == 8
    renamed = (await call(http, "RenameApp", projectId="shop", slug="store")).json()["deployment"]
    assert (await replica.ended(renamed["id"])).url == "http://store.localhost"

    token = (await call(http, "CreateToken", projectId="shop", scope="SCOPE_WATCH", ttl="60s")).json()["token"]
    as_watcher = {"json": {"projectId": "shop"}, "headers": {"Authorization": f"Bearer {token}"}}
    assert (await http.post(CONNECT_PREFIX + "GetApp", **as_watcher)).json()["app"]["slug"] == "store"
    refused = await http.post(CONNECT_PREFIX + "DeleteApp", **as_watcher)
    assert (refused.status_code, refused.json()["code"]) == (403, "permission_denied")
    await replica.ended((await call(http, "DeleteApp", projectId="shop")).json()["deployment"]["id"])
    assert (await call(http, "GetApp", projectId="shop")).json()["code"] == "not_found"


async def test_a_connect_client_uploads_and_watches(library, replica):
    chunks = [os.urandom(300_000) for _ in range(5)]

    async def requests():
        for chunk in chunks:
            yield pb.UploadSourceRequest(chunk=chunk)

    source = (await library("UploadSource", requests())).source
    assert source.archive_digest == f"sha256:{hashlib.sha256(b''.join(chunks)).hexdigest()}"
    request = pb.WatchDeploymentRequest(deployment_id=(await replica.publish(source=source)).id)
    events = [event async for response in library("WatchDeployment", request) for event in response.events]
    assert story(events) == ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]


async def test_a_connection_that_missed_the_stop_is_closed_too(console, monkeypatch):
    """uvicorn tells each open connection to close, and misses one that it is still accepting."""
    monkeypatch.setattr("shiponce.console.connections.LimitedHttpProtocol.shutdown", lambda _: None)
    monkeypatch.setattr("shiponce.console.server.GRACE_SECONDS", 0)
    reader, writer = await asyncio.open_connection(*console.address.split(":"))
    with closing(writer):
        # An answer shows that the connection was accepted. The start of another request stops its idle timer.
        writer.write(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HEAD")
        await console.stop()
        async with asyncio.timeout(60):
            assert await reader.read() == b""


async def test_a_watch_ends_when_its_caller_leaves_or_the_console_stops(console, http, library, cluster, replica):
    await replica.deploy()
    async with http.stream("POST", CONNECT_PREFIX + "WatchApp", json={"projectId": "shop"}) as response:
        assert response.headers["x-accel-buffering"] == "no"
        assert replica.parts.notifier.apps.watchers == 1
    await eventually(lambda: replica.parts.notifier.apps.watchers == 0)

    stream = library("WatchApp", pb.WatchAppRequest(project_id="shop"))
    await anext(stream)
    await console.stop()
    with pytest.raises(ConnectError, match="The console is stopping") as ended:
        await anext(stream)
    assert ended.value.code == Code.UNAVAILABLE


async def test_other_sites_and_hosts_are_refused_and_a_listed_site_is_not(make_console, http):
    console = await make_console(console_origins=["https://studio.example"])
    url = console.url + CONNECT_PREFIX + "ListApps"
    foreign = [{"Origin": "http://shop.localhost"}, {"Host": "other.example"}]
    for headers in [*foreign, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}]:
        refused = await http.post(url, json={}, headers=headers)
        assert (refused.status_code, refused.json()["code"]) == (403, "permission_denied")
    allowed = await http.post(url, json={}, headers={"Origin": "https://studio.example"})
    assert allowed.headers["access-control-allow-origin"] == "https://studio.example"
    assert (allowed.json()["apps"], allowed.headers["cache-control"]) == ([], "no-store")


async def test_bad_requests_are_explained(http):
    cases = [
        ("Publish", b'{"projectId": "shop", "onConflict": "queue"}', 400, "onConflict"),
        ("Publish", b'{"project": "shop"}', 400, "projectId"),
        ("Publish", b"{projectId: shop}", 400, "not a PublishRequest as JSON"),
        ("Publish", b"[]", 400, "must be an object"),
        ("Publish", '{"slug": "shop"}'.encode("utf-16"), 400, "UTF-8"),
        ("Publish", b'{"labels":' + b"[" * 60_000, 400, "not a PublishRequest"),
        ("Publish", b'{"projectId": "a b"}', 400, "project_id"),
        ("Publish", b" " * 70_000, 429, "larger than 65,536 bytes"),
        ("UpdateVariables", b" " * 1_100_000, 429, "larger than 1,048,576 bytes"),
        ("UploadSource", b"{}", 415, "/api/sources/archive"),
        ("publish", b"{}", 404, "Publish"),
    ]
    as_json = {"Content-Type": "application/json; charset=utf-8"}
    for method, body, status, words in cases:
        response = await http.post(CONNECT_PREFIX + method, content=body, headers=as_json)
        assert (response.status_code, words in response.json()["message"]) == (status, True), response.text
    assert "application/json" in (await http.post(CONNECT_PREFIX + "ListApps", data={"a": 1})).json()["message"]
    assert "POST" in (await http.get(CONNECT_PREFIX + "ListApps")).json()["message"]
    for body in (b"", b"\xef\xbb\xbf{}\r\n"):
        assert (await http.post(CONNECT_PREFIX + "ListApps", content=body, headers=as_json)).status_code == 200


async def test_a_silent_request_ends(http, monkeypatch):
    monkeypatch.setattr(bodies, "IDLE_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close"
    writer.write(f"POST {CONNECT_PREFIX}ListApps HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert b"sent nothing" in await reader.read()
    writer.close()


async def test_a_cut_upload_stores_nothing_and_frees_its_place(http, cluster, monkeypatch):
    url, go_on = CONNECT_PREFIX + "UploadSource", asyncio.Event()

    async def stalled():
        yield envelope(b"a part")
        await go_on.wait()
        raise httpx2.WriteError("cut")

    async def answer_to_empty_upload():
        return error_of(await http.post(url, content=b"", headers=PROTO_STREAM))["message"]

    async def is_full():
        return "limit of" in await answer_to_empty_upload()

    async def has_room():
        return not await is_full()

    # One more than the limit, because a check below may take the place of one.
    posts = [http.post(url, content=stalled(), headers=PROTO_STREAM) for _ in range(uploads.MAX_UPLOADS + 1)]
    all_posts = asyncio.gather(*posts, return_exceptions=True)
    await eventually(is_full)
    go_on.set()
    await all_posts
    await eventually(has_room)
    truncated = await http.post(url, content=envelope(b"a part") + envelope(b"the rest")[:-1], headers=PROTO_STREAM)
    assert error_of(truncated)["code"] == "invalid_argument"
    assert await cluster.sql("SELECT * FROM sources") == []


async def test_the_services_limit_on_an_upload_arrives_while_the_caller_still_sends(console, http, cluster, replica):
    await replica.stop()
    await cluster.replica(publish_address=replica.address, max_source_bytes=100_000)
    url, body = CONNECT_PREFIX + "UploadSource", envelope(bytes(50_000)) * 60
    errors = [error_of(await http.post(url, content=body, headers=PROTO_STREAM)) for _ in range(20)]
    # gRPC now and then loses the reason, and the caller is then told to try again.
    (reason,) = {error["message"] for error in errors if error["code"] != "unavailable"}
    assert "larger than 100,000 bytes" in reason


async def test_an_outage_and_a_bug_are_told_apart(http, replica, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(relay, "_metadata", lambda _: {}["a secret"])
        bug = await call(http, "ListApps")
    assert bug.json()["details"][0]["debug"]["reason"] == "INTERNAL_ERROR" and "a secret" not in bug.text
    await replica.stop()
    outage = await call(http, "ListApps")
    assert (outage.status_code, outage.json()["code"]) == (503, "unavailable")


async def test_the_manuals_curl_commands_publish_and_watch(console, replica, site):
    shutil.make_archive(site.with_name("shop"), "gztar", site)
    (commands,) = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/http.md").read_text(), re.DOTALL)
    variables = environment(publish_address=replica.address, token=TOKEN)
    variables |= {"PATH": f"{Path(sys.executable).parent}:{variables['PATH']}", "no_proxy": "*"}
    need("jq")
    shell = await asyncio.create_subprocess_exec(
        *["bash", "-ec", commands.replace("http://127.0.0.1:7410", console.url)],
        cwd=site.parent,
        env=variables,
        stdout=subprocess.PIPE,
    )
    *_, last, end = await lines_of(shell)
    assert (last["events"][-1]["stateChange"]["url"], end) == ("http://shop.localhost", {})
