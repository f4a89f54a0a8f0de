import asyncio
import json
import shutil
import sys

import pytest

from shiponce.orchestrator.server import running
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import FailureKind, Source, Variable
from tests.support.stack import cli
from tests.support.waiting import eventually

COMMIT = Source(reference="abc123")
DUMP = f"""{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))' > "$SHIPONCE_STEP.json" """
AWKWARD = """--x $(touch ran) `touch ran`; touch ran ' " \\ é"""


def told(host, step):
    return json.loads((host / f"{step}.json").read_text())


def kind(result):
    return FailureKind.Name(result.last.failure.kind).removeprefix("FAILURE_KIND_")


async def test_inputs_arrive_as_they_are_and_no_secret_of_ours(configure, caller, host, monkeypatch):
    monkeypatch.setenv("FLY_API_TOKEN", "theirs")
    monkeypatch.setenv("shiponce_database_url", "postgresql://u:database-secret@db/d")
    settings = configure(token="a-secret", secret_key="key-secret", build_command=DUMP, release_command=DUMP)
    configure(remove_command=DUMP)
    value = f"{AWKWARD}\nsecond line"
    variables = [Variable(name=name, value=value) for name in ("PATH", "LD_PRELOAD", "FLY_API_TOKEN")]
    async with running(settings):
        first = await caller.publish(1, COMMIT)
        artifact = await caller.publish(
            2, Source(reference=value), slug="new", labels={"tenant": AWKWARD}, variables=variables
        )
        assert (await caller.remove(3, slug="new", labels={"tenant": AWKWARD}).until()).last.removed

    for step in ("build", "release", "remove"):
        got = told(host, step)
        assert (got["SHIPONCE_PROJECT_ID"], got["SHIPONCE_SLUG"], got["SHIPONCE_LABEL_TENANT"]) == (
            "app",
            "new",
            AWKWARD,
        )
        assert got["FLY_API_TOKEN"] == "theirs" and value not in (got["PATH"], got.get("LD_PRELOAD"))
        assert not [name for name in got if "-secret" in got[name]]
    for got in (told(host, "build"), told(host, "release")):
        assert got["SHIPONCE_REFERENCE"] == got["SHIPONCE_VAR_PATH"] == value
        assert got["SHIPONCE_VARIABLE_NAMES"] == "FLY_API_TOKEN LD_PRELOAD PATH"
        assert (got["SHIPONCE_FENCE"], got["SHIPONCE_ARTIFACT"], got["SHIPONCE_SOURCE_DIR"]) == ("2", artifact, "")
    assert told(host, "release")["SHIPONCE_OLD_SLUGS"] == "app"
    assert told(host, "release")["SHIPONCE_RETAINED_ARTIFACTS"] == f"{artifact} {first}"
    assert not (host / "ran").exists()


async def test_the_build_and_release_are_told_of_no_cache(configure, caller, host):
    async with running(configure(build_command=DUMP, release_command=DUMP)):
        for fence, no_cache, expected in [(1, True, "1"), (2, False, "")]:
            await caller.publish(fence, COMMIT, no_cache=no_cache)
            assert told(host, "build")["SHIPONCE_NO_CACHE"] == told(host, "release")["SHIPONCE_NO_CACHE"] == expected


async def test_the_largest_inputs_fit(configure, caller, host):
    variables = [Variable(name=f"V{n}", value=str(n) * 65_500) for n in range(8)]
    async with running(configure(release_command=DUMP)):
        await caller.publish(1, COMMIT, variables=variables, labels={f"k{n}": "é" * 256 for n in range(32)})
    assert told(host, "release")["SHIPONCE_VAR_V7"] == "7" * 65_500


async def test_a_source_cannot_stand_in_for_the_operators_script(configure, caller, host):
    (host / "deploy.sh").write_text('cat "$SHIPONCE_SOURCE_DIR/page" >> seen')
    async with running(configure(build_command="sh deploy.sh", release_command="sh deploy.sh")):
        await caller.publish(1, await caller.upload({"deploy.sh": "exit 1", "page": "hi"}))
    assert (host / "seen").read_text() == "hihi"


async def test_the_exit_code_says_whose_fault(configure, caller):
    line = 'test "$SHIPONCE_LABEL_STEP" != "$SHIPONCE_STEP" || exit "$SHIPONCE_LABEL_CODE"'
    expected = {
        "build": {1: "BUILD", 65: "BUILD", 75: "PLATFORM", 127: "PLATFORM", 137: "PLATFORM", 255: "PLATFORM"},
        "release": {1: "PLATFORM", 65: "UNHEALTHY", 75: "PLATFORM", 255: "PLATFORM"},
        "remove": {1: "PLATFORM", 65: "PLATFORM"},
    }
    async with running(configure(build_command=line, release_command=line, remove_command=line)):
        artifact = await caller.publish(1, COMMIT)
        cases = [(step, code) for step in expected for code in expected[step]]
        for fence, (step, code) in enumerate(cases, start=2):
            subject = {"build": [COMMIT], "release": [artifact], "remove": []}[step]
            result = await getattr(caller, step)(fence, *subject, labels={"step": step, "code": str(code)}).until()
            assert kind(result) == expected[step][code] and f"exit code {code}" in result.last.failure.message


async def test_release_output_is_live_masked_and_whole(configure, caller, host):
    line = 'echo "key $SHIPONCE_VAR_KEY" >&2; until test -e go; do sleep 0.02; done; seq 50000; printf end'
    async with running(configure(release_command=line)):
        artifact = await caller.built(1, COMMIT)
        release = await caller.release(1, artifact, variables=[Variable(name="KEY", value="hunter22")]).until("key")
        (host / "go").touch()
        await release.until()
    assert release.lines == ["key ***", *map(str, range(1, 50001)), "end"]


@pytest.mark.parametrize(
    ("written", "url"), [("https://x.test/a?b\\r\\n", "https://x.test/a?b"), ("oops\\377", "https://app.example.com")]
)
async def test_a_release_may_give_its_url(configure, caller, written, url):
    async with running(configure(release_command=f"printf '{written}' > \"$SHIPONCE_URL_FILE\"")):
        release = await caller.release(1, await caller.built(1, COMMIT)).until()
    assert release.last.url == url and bool(release.lines) == written.startswith("oops")


async def test_a_build_has_a_deadline(configure, caller):
    async with running(configure(build_command="sleep 600", build_timeout_seconds=0.2)):
        assert "deadline" in (await caller.build(1, COMMIT).until()).last.failure.message


async def test_without_a_remove_command_nothing_is_deleted(configure, caller):
    async with running(configure()):
        artifact = await caller.publish(1, COMMIT)
        assert "SHIPONCE_REMOVE_COMMAND" in (await caller.remove(2).until()).last.failure.message
        assert (await caller.release(3, artifact).until()).last.url


@pytest.mark.parametrize(
    ("settings", "script", "cure"),
    [
        ({"release_command": ""}, b"", "SHIPONCE_RELEASE_COMMAND"),
        ({"app_url": ""}, b"", "SHIPONCE_APP_URL"),
        ({"build_command": "no-such-program x"}, b"", "SHIPONCE_BUILD_COMMAND: no-such-program is missing"),
        ({"remove_command": "/etc/passwd"}, b"", "not executable"),
        ({"release_command": "echo 'open"}, b"", "cannot read it"),
        ({"release_command": "./deploy.sh release"}, b"#!/bin/sh\r\ntrue\r\n", "CRLF"),
        ({"release_command": "./deploy.sh"}, b"#!/bin/sh\rtrue\r", "CR or"),
        ({"release_command": "./deploy.sh"}, b"\xef\xbb\xbf#!/bin/sh\ntrue\n", "byte-order mark"),
    ],
)
async def test_a_command_that_cannot_work_is_refused_at_start(configure, host, settings, script, cure):
    (host / "deploy.sh").write_bytes(script)
    (host / "deploy.sh").chmod(0o755)
    with pytest.raises(SetupError, match=cure):
        async with running(configure(**settings)):
            pass


@pytest.mark.parametrize(
    ("remove", "verdict"), [("", "warning"), ("./missing.sh", "problem"), ("cd .; A=1 touch ran", "ok")]
)
def test_doctor_checks_the_commands_and_runs_none(configure, host, remove, verdict):
    configure(release_command="touch ran", remove_command=remove, publish_address=configure().orchestrator_address)
    [line] = [line for line in cli("doctor", env=None).stdout.splitlines() if line[9:].startswith("back end")]
    assert line.startswith(verdict) and not (host / "ran").exists()


async def test_a_stop_that_came_during_a_removal_is_remembered(configure, caller, host):
    removal = "echo started; until test -e go; do sleep 0.02; done"
    async with running(configure(build_command="touch built", remove_command=removal)):
        removing = await caller.remove(1).until("started")
        stopping = asyncio.ensure_future(caller.stop(2))  # It waits for the removal.
        (record,) = configure().data_dir.glob("apps/*/app.json")
        await eventually(lambda: '"stopped":true' in record.read_text())
        (host / "go").touch()
        await asyncio.gather(removing.until(), stopping)
        assert (await caller.build(2, COMMIT).until()).last.failure.message and not (host / "built").exists()


async def test_a_deleted_apps_logs_go(configure, caller):
    settings = configure(build_command="echo built", remove_command="true")

    def logs():
        return b"".join(path.read_bytes() for path in settings.data_dir.glob("apps/*/logs/*"))

    async with running(settings):
        await caller.publish(1, COMMIT)
        assert b"built" in logs()
        await caller.remove(2).until()
        assert b"built" not in logs()


async def test_a_release_whose_files_are_gone_is_lost_and_runs_no_command(configure, caller, host):
    settings = configure(release_command="echo >> released")
    async with running(settings):
        old = await caller.publish(1, COMMIT)
        await caller.publish(2, COMMIT)
        shutil.rmtree(next(settings.data_dir.glob(f"apps/*/artifacts/{old}")))
        assert (await caller.release(3, old).until()).last.failure.release_lost
    assert (host / "released").read_text() == "\n\n"
