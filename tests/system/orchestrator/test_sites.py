import asyncio
import os
import sys

import grpc
import psutil
import pytest

from shiponce.orchestrator.server import running
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM, Source, Variable
from tests.support.command_lines import command_line
from tests.support.ports import free_address
from tests.support.programs import unavailable
from tests.support.waiting import eventually


async def test_paths(serving, caller, get):
    files = {"index.html": "home", "about.html": "about", "docs/index.html": "docs", "日本 e\u0301.txt": "text"}
    await caller.publish(1, await caller.upload({**files, ".env": "x", ".git/config": "x", ".well-known/a": "known"}))
    pages = {"/about": "about", "/docs/": "docs", "/users/7": "home", "/日本 é.txt": "text", "/.well-known/a": "known"}
    assert {path: (await get(path)).text for path in pages} == pages
    assert (await get("/日本 e\u0301.txt")).text == "text"
    assert (await get("/users/a.b", accept="text/html")).text == "home"
    assert (await get("/docs")).headers["location"] == "/docs/"
    assert (await get(slug="APP")).text == "home"
    for path in ("/missing.js", "/.env", "/.git/config", "/%2e%2e/%2e%2e/app.json"):
        assert (await get(path)).status_code == 404, path
    await caller.publish(2, await caller.upload({"index.html": "home", "404.html": "lost"}))
    response = await get("/users/7")
    assert (response.status_code, response.text) == (404, "lost")


async def test_links_that_leave_the_source_are_not_served(serving, caller, get, scripted):
    script = "cd public; ln -s /etc/passwd a.txt; ln -s ../build.sh b.txt; ln -s ../public/index.html c.txt"
    await caller.publish(1, await scripted(f"{script}; mkfifo d.txt; echo x > .env; ln -s .env e.txt"))
    assert [(await get(f"/{name}.txt")).status_code for name in "abcde"] == [404, 200, 200, 404, 404]
    build = await caller.build(2, await scripted("rm -r public; ln -s /etc public")).until()
    assert build.last.failure.kind == FAILURE_KIND_BUILD


async def test_a_loop_of_links_hides_no_way_out(serving, caller, get, scripted, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    for name in (".kept", "note.txt"):
        (outside / name).write_text("outside")
    links = f"ln -s loop loop; ln -s {outside} out"
    build = await caller.build(1, await scripted(f"rm -r public; {links}; ln -s loop/../out public")).until()
    assert build.last.failure.kind == FAILURE_KIND_BUILD
    assert {path.name for path in outside.iterdir()} == {".kept", "note.txt"}
    await caller.publish(2, await scripted(f"cd public; {links}; ln -s loop/../out/note.txt a.txt"))
    assert (await get("/a.txt")).status_code == 404


async def test_a_script_from_windows_runs_or_gets_its_cure(serving, caller, get):
    settings, script = 'build = "./build.sh"\noutput = "."', "#!/bin/sh\necho built > index.html\n"
    await caller.publish(1, await caller.upload({"shiponce.toml": settings, "build.sh": script}))
    assert (await get()).text == "built\n"
    source = await caller.upload({"shiponce.toml": settings, "build.sh": script.replace("\n", "\r\n")})
    assert "(LF) line ends" in (await caller.build(2, source).until()).last.failure.message


async def test_a_changed_file_never_gets_a_304(serving, caller, get, scripted):
    same_time = "touch -t 202001010000 public/index.html"
    one = await caller.publish(1, await scripted(same_time, "one"))
    tag = (await get()).headers["etag"]
    assert (await get(**{"if-none-match": tag})).status_code == 304
    await caller.publish(2, await scripted(same_time, "two"))
    second = await get(**{"if-none-match": tag})
    assert second.text == "two"
    await caller.release(3, one).until()
    assert (await get(**{"if-none-match": second.headers["etag"]})).text == "one"
    assert (await get(**{"if-modified-since": "Fri, 01 Jan 2100 00:00:00 GMT"})).text == "one"


async def test_republishing_loses_no_request_and_disk_use_levels_off(serving, caller, get, local_settings):
    await caller.publish(1, await caller.upload({"index.html": "1"}))
    statuses, done = set(), asyncio.Event()

    async def visit():
        while not done.is_set():
            statuses.add((await get()).status_code)

    visitors = asyncio.gather(*(visit() for _ in range(3)))
    for fence in range(2, 22):
        await caller.publish(fence, await caller.upload({"index.html": str(fence)}))
        assert (await get()).text == str(fence)
    done.set()
    await visitors
    assert statuses == {200}
    apps = local_settings.data_dir / "apps"
    await eventually(lambda: (len(list(apps.glob("*/artifacts/*"))), len(list(apps.glob("*/logs/*")))) == (2, 20))


async def test_a_route_is_its_projects_alone(serving, caller, get, scripted):
    await caller.publish(1, await scripted("", "mine"))
    artifact = await caller.built(1, await scripted("", "theirs"), app="other")
    release = await caller.release(1, artifact, app="other", slug="app").until()
    assert release.last.failure.kind == FAILURE_KIND_PLATFORM
    await caller.release(2, artifact, app="other", previous_slug="app").until()
    await caller.remove(3, app="other", slug="app").until()
    assert (await get()).text == "mine"


async def test_bad_requests(serving, caller, scripted):
    source = await scripted("")
    for field, wrong in {"cursor": {"cursor": b"../x"}, "slug": {"slug": "A/b"}, "project_id": {"app": ".."}}.items():
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await caller.build(1, source, **wrong).until()
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT and field in refusal.value.details()
    assert "references" in (await caller.build(1, Source(reference="abc")).until()).last.failure.message
    missing = await caller.build(2, Source(archive_digest="sha256:" + "0" * 64)).until()
    assert missing.last.failure.kind == FAILURE_KIND_PLATFORM


async def test_builds_wait_their_turn_and_have_a_deadline(local_settings, caller, scripted):
    source = await scripted("echo started; sleep 600")
    async with running(local_settings.model_copy(update={"max_builds": 1})):
        await caller.build(1, source).until("started")
        second = await caller.build(1, source, app="other").until("Waiting")
        await caller.stop(1)
        await second.until("started")
    async with running(local_settings.model_copy(update={"build_timeout_seconds": 0.2})):
        failure = (await caller.build(2, source).until()).last.failure
        assert failure.kind == FAILURE_KIND_BUILD and "deadline" in failure.message


async def test_a_build_sees_nothing_of_ours(local_settings, caller, scripted, monkeypatch):
    if sys.platform != "linux":
        unavailable("bubblewrap needs Linux.")
    monkeypatch.setenv("SHIPONCE_TOKEN", "our-own-token")
    script = f"""
        env; cat /proc/*/environ; echo; grep CapEff /proc/self/status
        for p in '{local_settings.data_dir}' /etc/shadow '{__file__}'; do test -e "$p" && echo "EXPOSED $p"; done
        test -w /usr && echo EXPOSED; echo "$KEY"
    """
    async with running(local_settings.model_copy(update={"sandbox": "required"})):
        variables = [Variable(name="KEY", value="hunter22")]
        build = await caller.build(1, await scripted(script), variables=variables).until()
    text = "\n".join(build.lines)
    assert "CapEff:\t0000000000000000" in text and "KEY=***" in text
    assert "EXPOSED" not in text and "our-own-token" not in text
    assert not [p for p in local_settings.data_dir.rglob("*") if p.is_file() and b"hunter22" in p.read_bytes()]


async def test_the_gateway_is_adopted_restarted_and_never_shared(local_settings, caller, get, scripted, tmp_path):
    def gateways():
        children = [each for each in psutil.process_iter(["ppid", "name"]) if each.info["ppid"] == os.getpid()]
        caddies = [child for child in children if child.info["name"] == "caddy"]  # Others can name the folder too.
        return [child for child in caddies if str(local_settings.data_dir) in " ".join(command_line(child))]

    async with running(local_settings):
        await caller.publish(1, await scripted(""))
        [first] = gateways()
    async with running(local_settings):
        assert gateways() == [first]
        other = {"orchestrator_address": free_address()}
        for change, said in [({}, "Another orchestrator"), ({"data_dir": tmp_path / "other"}, "cannot listen")]:
            with pytest.raises(SetupError, match=said):
                async with running(local_settings.model_copy(update=other | change)):
                    pass
        first.kill()
        await eventually(lambda: gateways() not in ([], [first]))
        await caller.publish(2, await scripted("", "again"))
        assert (await get()).text == "again"
