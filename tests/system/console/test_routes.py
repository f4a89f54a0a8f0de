"""The routes, without a browser."""

import asyncio
import base64
import json
import re
import tempfile

import pytest

from shiponce.console.routes import ROUTES
from shiponce.console.uploads import MAX_UPLOADS
from shiponce.v1.deployment_pb2 import Failure
from tests.support.waiting import eventually


def folder_body(files):
    listing = json.dumps({"files": [[name, len(data)] for name, data in files]})
    return b"".join([listing.encode(), b"\n", *(data for _, data in files)])


async def in_pieces(body, size):
    for start in range(0, len(body), size):
        yield body[start : start + size]


def messages(text):
    return [dict(line.split(": ", 1) for line in block.splitlines()) for block in text.strip().split("\n\n")]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The console's temporary folder lies in a repository that ignores all HTML."""
    (folder := tmp_path / "scratch" / "tmp").mkdir(parents=True)
    (folder.parent / ".git").mkdir()
    (folder.parent / ".gitignore").write_text("*.html")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


async def test_every_route_needs_a_token_and_never_borrows_the_consoles_own(make_console, http):
    console = await make_console(token="publish-token")
    for route in ROUTES:
        if route.path.startswith("/api/"):
            url, method = console.url + re.sub(r"\{\w+\}", "shop", route.path), min(route.methods)
            body = {"publish": {"source": {"reference": "v1"}}, "sign-in": {"code": ""}}.get(url.split("/")[-1], {})
            for header in ("", "Bearer wrong"):
                response = await http.request(method, url, json=body, headers={"Authorization": header})
                assert (response.status_code, response.json()["reason"]) == (401, "unauthenticated"), route.path


async def test_a_watch_token_changes_nothing(http, replica, sdk):
    deployment = await replica.deploy()
    http.headers["Authorization"] = f"Bearer {(await sdk.create_token('shop', 'watch')).token}"
    assert (await http.get("/api/session")).json().items() >= {"scope": "watch", "projectId": "shop"}.items()
    for path in ("sources/select", "sources/folder", "sources/archive", "apps/shop/rollback"):
        assert (await http.post(f"/api/{path}")).status_code == 403
    assert (await http.post(f"/api/deployments/{deployment.id}/cancel")).status_code == 403


async def test_the_routes_that_programs_use_list_roll_back_and_cancel(http, orchestrator, replica):
    async def get(path, **query):
        return (await http.get(f"/api/{path}", params=query)).json()

    first = await replica.deploy(source="v0")
    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "rotated"}])
    *_, live = [await replica.deploy(source=f"v{number}") for number in range(1, 21)]
    [app] = (await get("apps"))["apps"]
    assert app.items() >= {"projectId": "shop", "url": live.url, "liveDeploymentId": live.id}.items()
    page = await get("apps/shop/deployments")
    rest = await get("apps/shop/deployments", pageToken=page["nextPageToken"])
    assert (len(page["deployments"]), page["deployments"][0]["id"]) == (20, live.id)
    assert ([each["id"] for each in rest["deployments"]], rest["nextPageToken"]) == ([first.id], "")
    orchestrator.output = ["\x1b[32mlistening\x1b[0m"]
    assert await get("apps/shop/output") == {"lines": ["listening"]}

    for current, changed, values in ((False, ["KEY"], []), (True, None, ["rotated"])):
        body = {"deploymentId": first.id, "currentVariables": current}
        answer = (await http.post("/api/apps/shop/rollback", json=body)).json()
        assert (answer["started"], answer.get("changedVariables")) == (True, changed)
        rollback = await replica.ended(answer["deploymentId"])
        assert [each.value for each in orchestrator.releases[rollback.id].request.variables] == values
    orchestrator.hold_builds = True
    running = await replica.publish()
    assert (await http.post(f"/api/deployments/{running.id}/cancel")).json()["state"] == "cancelled"

    assert (await get("session")).items() >= {"scope": "service", "projectId": None}.items()
    for scope, older in (("MANAGE", "publish"), ("PREVIEW", "watch")):
        http.headers["Authorization"] = f"Bearer {(await replica.with_key(scope, project_id='shop')).secret}"
        assert (await get("session")).items() >= {"scope": older, "projectId": "shop"}.items()


async def test_a_failure_says_that_its_release_step_was_cut_off(http, cluster, replica):
    cluster.orchestrator.hold_releases = True
    running = await replica.publish()
    release = await cluster.release_of(running)
    release.finish(failure=Failure(kind="FAILURE_KIND_PLATFORM", release_step_cut_off=True))
    await replica.ended(running.id)
    [deployment] = (await http.get("/api/apps/shop/deployments")).json()["deployments"]
    assert deployment["failure"]["releaseStepCutOff"] is True


async def test_other_sites_and_host_names_are_refused(http, console):
    port = console.url.rpartition(":")[2]
    for headers in (
        {"Origin": "http://127.0.0.1:7480"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Host": f"shop.localhost:{port}", "Origin": f"http://shop.localhost:{port}"},
    ):
        assert (await http.get("/api/apps", headers=headers)).status_code == 403, headers
    assert (await http.get("/api/apps", headers={"Origin": console.url, "Sec-Fetch-Site": "same-origin"})).is_success
    page = await http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.is_success
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


async def test_a_stream_resumes_after_last_event_id(http, replica):
    deployment = await replica.deploy()
    path, end = f"/api/deployments/{deployment.id}/events", deployment.last_sequence
    for after in range(end + 1):
        snapshot, *batches = messages((await http.get(path, headers={"Last-Event-ID": str(after)})).text)
        assert (snapshot["event"], "id" in snapshot) == ("snapshot", False)
        sequences = [event["sequence"] for batch in batches for event in json.loads(batch["data"])]
        assert sequences == list(range(after + 1, end + 1))
        assert after == end or batches[-1]["id"] == str(end)
    assert "out_of_range" in (await http.get(path, headers={"Last-Event-ID": "99"})).text
    assert (await http.get(path, headers={"Last-Event-ID": "-1"})).status_code == 400


async def test_a_reader_who_leaves_frees_its_watch(http, replica):
    async with http.stream("GET", "/api/apps/shop/events"):
        await eventually(lambda: replica.parts.notifier.apps.watchers == 1)
    await eventually(lambda: replica.parts.notifier.apps.watchers == 0)


async def test_a_repeated_publish_deploys_once_and_bad_ones_are_explained(http):
    body = {"source": {"reference": "v1"}, "requestId": "once"}
    first, second = [(await http.post("/api/apps/My_Shop/publish", json=body)).json() for _ in range(2)]
    assert first == second
    assert (await http.get("/api/apps/My_Shop")).json()["slug"] == "my-shop"
    for bad in (b"{", b"[]", b"{}", b'{"source": {}}', b'{"source": {"reference": "\\ud800"}}', b"[" * 60_000):
        assert (await http.post("/api/apps/shop/publish", content=bad)).json()["reason"] == "invalid_argument", bad
    assert (await http.post("/api/apps/shop/publish", content=b" " * 70_000)).status_code == 413


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
async def test_a_folder_has_the_sdks_digest_however_it_arrives(http, sdk, site, scratch, piece):
    files = [("z.log", b"left\nout"), ("empty", b""), (".gitignore", b"*.log"), ("index.html", b"\n\0hello")]
    for name, data in files:
        (site / name).write_bytes(data)
    response = await http.post("/api/sources/folder", content=in_pieces(folder_body(files), piece))
    assert response.json() == {"archiveDigest": (await sdk.upload(site)).archive_digest}
    assert not list(scratch.iterdir())


async def test_unsafe_and_malformed_folders_are_refused(http, scratch):
    unsafe = ["../x", "a/../../x", f"{scratch}/x", "", "a//b", "./a", "a\\b", "a\0", "a\n", ".git/config"]
    bodies = [folder_body([(name, b"x")]) for name in [*unsafe, "n" * 256, "d/" * 64 + "x"]]
    bodies += [folder_body([("a", b""), (other, b"")]) for other in ("a", "a/b", "a/b/c")]
    whole = folder_body([("a", b"12")])
    for body in [*bodies, whole[:-1], whole + b"3", folder_body([]), b"", b'{"files": [["a", -1]]}\n']:
        response = await http.post("/api/sources/folder", content=body)
        assert response.status_code == 400, body
        assert "shiponce-upload" not in response.text
    assert not list(scratch.iterdir())


async def test_selecting_names_a_gitignore_that_it_cannot_read(http):
    ignore_files = {"web/.gitignore": base64.b64encode("*.env".encode("utf-16")).decode()}
    response = await http.post("/api/sources/select", json={"paths": ["web/a.env"], "ignoreFiles": ignore_files})
    assert response.json()["message"].startswith("web/.gitignore is not UTF-8")


async def test_uploads_are_bounded(make_console, http, scratch):
    url = f"{(await make_console(max_source_bytes=1000)).url}/api/sources"
    assert (await http.post(f"{url}/archive", content=b"PK" + bytes(998))).is_success
    assert (await http.post(f"{url}/archive", content=b"PK" + bytes(999))).status_code == 413
    assert (await http.post(f"{url}/archive", content=in_pieces(b"PK" + bytes(999), 100))).status_code == 413
    assert (await http.post(f"{url}/folder", content=folder_body([("a", bytes(1001))]))).status_code == 413
    assert (await http.post(f"{url}/archive", content=b"hello")).json()["message"].startswith("The upload is not")
    assert not list(scratch.iterdir())


async def test_uploads_past_the_limit_are_refused_and_abandoned_ones_leave_nothing(http, scratch):
    async def stalled():
        yield b"PK"
        await asyncio.Event().wait()

    uploads = [asyncio.create_task(http.post("/api/sources/archive", content=stalled())) for _ in range(MAX_UPLOADS)]
    await eventually(lambda: len(list(scratch.iterdir())) == MAX_UPLOADS)
    assert (await http.post("/api/sources/archive", content=b"PK")).status_code == 503
    for upload in uploads:
        upload.cancel()
    await eventually(lambda: not list(scratch.iterdir()))
    assert (await http.post("/api/sources/archive", content=b"PK")).is_success
