"""The client commands, as processes, against the real Publish service."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE
from typing import NamedTuple

import pytest

from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_PLATFORM
from tests.support.cluster import TOKEN, state
from tests.support.ports import free_address
from tests.support.waiting import eventually


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    """Runs `shiponce` in an app's folder."""

    def __init__(self, folder, address):
        self.folder, self.processes = folder, []
        self.env = {**os.environ, "SHIPONCE_PUBLISH_ADDRESS": address, "SHIPONCE_TOKEN": TOKEN}

    async def start(self, *arguments, until=None, stdout=PIPE):
        command = (sys.executable, "-m", "shiponce.cli", *arguments)
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.folder, env=self.env, stdin=PIPE, stdout=stdout, stderr=PIPE, preexec_fn=_heed_ctrl_c
        )
        self.processes.append(process)
        if until:
            await process.stdout.readuntil(until.encode())
        return process

    async def end(self, process, stdin=b""):
        out, err = await process.communicate(stdin)
        assert b"Traceback" not in err, err.decode()
        return Ended(process.returncode, (out or b"").decode(), err.decode())

    async def __call__(self, *arguments, stdin=b"", code=0):
        ended = await self.end(await self.start(*arguments), stdin)
        assert ended.code == code, ended
        return ended


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A test run in the background inherits SIG_IGN.


@pytest.fixture
async def shiponce(replica, tmp_path):
    (folder := tmp_path / "My Shop").mkdir()
    (folder / "index.html").write_text("hello")
    yield (shell := Shell(folder, replica.address))
    for process in shell.processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def held_publish(shiponce, cluster):
    cluster.orchestrator.hold_builds = True
    process = await shiponce.start("publish", until="==> Building")
    return process, await eventually(lambda: next(iter(cluster.orchestrator.builds.values()), None))


async def test_the_commands_from_first_publish_to_delete(shiponce, cluster):
    first = await shiponce("publish")
    assert "    building\n" in first.out and first.out.endswith("Live at http://my-shop.localhost\n")
    assert "Uploading" in first.err
    assert "http://store.localhost" in (await shiponce("rename", "store")).out

    second = (await shiponce("publish", "--reference", "v2", "--label", "region=eu", "--json")).json
    assert (second["status"], second["url"]) == ("succeeded", "http://store.localhost")
    assert second["deployment"]["labels"] == {"region": "eu"}
    assert (await shiponce("status", "--json")).json["app"]["live_deployment_id"] == second["deployment_id"]

    await shiponce("rollback", "my-shop")
    assert "no longer the live one" in (await shiponce("watch", second["deployment_id"])).out
    assert [line.split()[3:6] for line in (await shiponce("history", "-n", "2")).out.splitlines()[1:]] == [
        ["rollback", "succeeded", "live"],
        ["publish", "succeeded", "kept"],
    ]
    cluster.orchestrator.output = ["\x1b[2Jlistening"]
    assert (await shiponce("output")).out == "listening\n"

    assert "--yes" in (await shiponce("delete", code=2)).err
    await shiponce("delete", "", "--yes", code=2)
    assert "http://store.localhost" in (await shiponce("apps")).out
    assert "Deleted my-shop" in (await shiponce("delete", "--yes")).out
    assert (await shiponce("status", "--json", code=1)).json["error"] == "not_found"


async def test_a_refused_caller_follows_the_build_and_is_told_whether_its_files_are_live(shiponce, cluster):
    winner, _ = await held_publish(shiponce, cluster)
    same = await shiponce.start("publish", until="already publishing")
    (shiponce.folder / "index.html").write_text("edited")
    edited = await shiponce.start("publish", until="already publishing")
    hasty = (await shiponce("publish", "--no-wait", "--json", code=6)).json
    assert (hasty["status"], hasty["next_action"]["action"]) == ("already_publishing", "wait_then_publish")
    cluster.orchestrator.let_go()

    winner, same, edited = [await shiponce.end(process) for process in (winner, same, edited)]
    assert (winner.code, same.code, edited.code) == (0, 0, 6)
    assert "Live at" in same.out
    assert "Your changes are not live" in edited.out and "Live at" not in edited.out
    assert len(cluster.orchestrator.builds) == 1


@pytest.mark.parametrize(("flag", "first_code"), [("--queue", 0), ("--replace", 6)])
async def test_queue_and_replace(shiponce, cluster, flag, first_code):
    first, _ = await held_publish(shiponce, cluster)
    second = await shiponce.start("publish", "--reference", "v2", flag, until="Started")
    cluster.orchestrator.let_go()
    assert [(await shiponce.end(process)).code for process in (first, second)] == [first_code, 0]


@pytest.mark.parametrize(
    ("kind", "code", "advice"), [(FAILURE_KIND_BUILD, 3, "fix the source"), (FAILURE_KIND_PLATFORM, 4, "unchanged")]
)
async def test_a_failure_says_whose_fault_it_is_and_cannot_drive_the_terminal(shiponce, cluster, kind, code, advice):
    process, build = await held_publish(shiponce, cluster)
    build.say("\x1b]0;title\x07one\x9b2J \u202etwo\x08")
    build.fail("it \x1b]0;title\x07broke\x07\nLive at http://forged", kind)
    ended = await shiponce.end(process)
    assert ended.code == code and advice in ended.out and "\nLive at" not in ended.out
    as_json = await shiponce("watch", "--json", code=code)
    for text in (ended.out, as_json.out, (await shiponce("status")).out):
        assert "broke" in text and text.replace("\n", "").isprintable()
    *events, result = map(json.loads, as_json.out.splitlines())
    assert [int(each["event"]["sequence"]) for each in events] == [1, 2, 3]
    assert result["url"] == ""


async def test_cancel(shiponce, cluster):
    process, _ = await held_publish(shiponce, cluster)
    await shiponce("cancel")
    assert (await shiponce.end(process)).code == 5
    assert "nothing to cancel" in (await shiponce("cancel", code=1)).err


async def test_watching_an_expired_log_still_gives_the_outcome(shiponce, cluster, replica):
    old = await replica.deploy()
    await replica.deploy()
    await cluster.expire_logs(old)
    ended = await shiponce("watch", old.id)
    assert "no longer kept" in ended.err and "no longer the live one" in ended.out


async def test_ctrl_c_and_a_closed_pipe_leave_the_build_running(shiponce, cluster):
    process, build = await held_publish(shiponce, cluster)
    process.send_signal(signal.SIGINT)
    ended = await shiponce.end(process)
    assert ended.code == 130 and f"shiponce watch {build.request.deployment_id}" in ended.err

    reader, writer = os.pipe()
    os.close(reader)
    process = await shiponce.start("watch", stdout=writer)
    os.close(writer)
    assert await shiponce.end(process) == (141, "", "")
    assert state(await cluster.replicas[0].get(build.request.deployment_id)) == "BUILDING"


async def test_a_repeated_request_id_deploys_once(shiponce, cluster):
    for _ in range(2):
        await shiponce("publish", "--request-id", "once")
    assert len(cluster.orchestrator.builds) == 1


async def test_variables_reach_the_build_and_are_never_printed(shiponce, cluster):
    (shiponce.folder / ".env").write_bytes(b"\xef\xbb\xbfFILE=hush1\r\nPORT=3000\r\nGONE=hush2\r\n")
    said = [
        await shiponce("vars", "import"),
        await shiponce("vars", "set", "ARGUMENT=hush=3"),
        await shiponce("vars", "set", "PIPED", stdin=b"hush4\nhush5\n"),
        await shiponce("vars", "set", "FORGOT", "hush6", code=2),
        await shiponce("vars", "unset", "GONE"),
        await shiponce("vars", "list"),
    ]
    assert "hush" not in str(said) and "Left out PORT" in said[0].err and "PIPED" in said[-1].out
    await shiponce("publish")
    (build,) = cluster.orchestrator.builds.values()
    values = {variable.name: variable.value for variable in build.request.variables}
    assert values == {"FILE": "hush1", "ARGUMENT": "hush=3", "PIPED": "hush4\nhush5"}


async def test_register_and_token(shiponce):
    await shiponce("register", "old", "--slug", "my-shop", "--url", "https://old.example")
    assert "--slug" in (await shiponce("publish", code=1)).err
    shiponce.env["SHIPONCE_TOKEN"] = (await shiponce("token", "old")).out
    assert "https://old.example" in (await shiponce("status", "old")).out
    assert (await shiponce("delete", "old", "-y", "--json", code=1)).json["error"] == "permission_denied"


async def test_publish_keeps_the_labels_unless_told_otherwise(shiponce, replica):
    await replica.deploy("my-shop", labels={"region": "eu"})
    assert (await shiponce("publish", "--json")).json["deployment"]["labels"] == {"region": "eu"}
    assert not (await shiponce("publish", "--clear-labels", "--json")).json["deployment"].get("labels")
    assert "not both" in (await shiponce("publish", "--clear-labels", "--label", "a=b", code=2)).err


async def test_publish_without_the_cache(shiponce, replica):
    await replica.deploy("my-shop", labels={"region": "eu"})
    deployment = (await shiponce("publish", "--no-cache", "--json")).json["deployment"]
    assert (deployment["no_cache"], deployment["labels"]) == (True, {"region": "eu"})


async def test_bad_usage_and_an_unreachable_service(shiponce):
    for arguments in (["missing"], ["--slug", "No Good"], ["--queue", "--replace"], ["--label", "x"], ["-p", b"\xff"]):
        assert "Error: " in (await shiponce("publish", *arguments, code=2)).err
    shiponce.env |= {"SHIPONCE_PUBLISH_ADDRESS": free_address(), "SHIPONCE_RETRY_SECONDS": "0"}
    assert "--request-id" in (await shiponce("publish", "--reference", "v1", code=7)).err


async def test_an_internal_error_is_reported_with_a_way_to_repeat_the_publish(shiponce, cluster):
    await cluster.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (false)")
    ended = await shiponce("publish", "--json", code=7)
    assert "had an internal error" in ended.err and "not answering" not in ended.err
    assert (ended.json["error"], ended.json["next_action"]["action"]) == ("internal_error", "stop")

    await cluster.sql("ALTER TABLE events DROP CONSTRAINT refuse")
    request_id = ended.json["message"].rpartition("--request-id ")[2]
    assert "Live at" in (await shiponce("publish", "--request-id", request_id)).out


async def test_an_ignored_file_that_the_page_needs_is_named(shiponce):
    for name, text in {"index.html": '<script src="app.js">', "app.js": "", ".gitignore": "app.js"}.items():
        (shiponce.folder / name).write_text(text)
    published = await shiponce("publish", "--json")
    assert published.json["status"] == "succeeded"
    assert published.err.count("'index.html' uses 'app.js', which was not uploaded") == 1


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "--json <&- >&- 2>&-"])
async def test_a_publish_succeeds_with_closed_streams(shiponce, redirection):
    line = f'"$0" -m shiponce.cli publish {redirection}'
    process = await asyncio.create_subprocess_exec(
        "sh", "-c", line, sys.executable, cwd=shiponce.folder, env=shiponce.env, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    assert (await shiponce.end(process)).code == 0
    assert (await shiponce("status", "--json")).json["app"]["live_deployment_id"]
