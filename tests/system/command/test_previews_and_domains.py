"""What the operator's commands are told of operations, previews, domains, release steps and data."""

import grpc
import pytest

from shiponce.orchestrator.server import running
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_PLATFORM,
    FAILURE_KIND_UNHEALTHY,
    OPERATION_PROMOTE,
    OPERATION_REMOVE_DOMAIN,
    Source,
)
from tests.support.waiting import eventually

COMMIT = Source(reference="4f2a9c1")
ONE, TWO, THREE = (f"preview--{digit * 32}" for digit in "123")
STEPS = ("build", "release", "remove", "suspend", "preview", "remove_preview", "domains")
NOTE = 'echo "$SHIPONCE_STEP $SHIPONCE_SLUG" >> calls'


def every_command(line):
    return {f"{step}_command": line for step in STEPS}


def calls(host):
    """Returns the lines that commands have noted since the last call."""
    lines = (host / "calls").read_text().splitlines()
    (host / "calls").write_text("")
    return lines


def artifacts(settings):
    return {path.name for path in settings.data_dir.glob("apps/*/artifacts/*")}


async def test_a_released_script_gets_no_preview_and_no_change_of_domains(configure, caller, host):
    async with running(configure(build_command=NOTE, release_command=NOTE, remove_command=NOTE)):
        artifact = await caller.publish(1, COMMIT)
        for call in (
            caller.build_preview(9, COMMIT, ONE),
            caller.serve_preview(9, artifact, ONE),
            caller.remove_previews(9),
            caller.set_domains(9, ["shop.test"]),
        ):
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await call.until()
            assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
        assert (await caller.remove(2).until()).last.removed
    assert calls(host) == ["build app", "release app", "remove app"]

    with pytest.raises(SetupError, match="Set SHIPONCE_REMOVE_PREVIEW_COMMAND"):
        async with running(configure(preview_command="true")):
            pass
    with pytest.raises(SetupError, match=r"SHIPONCE_DOMAINS_COMMAND: .*missing"):
        async with running(configure(remove_preview_command="true", domains_command="./missing")):
            pass


async def test_every_step_learns_its_operation_and_only_the_live_apps_steps_its_names(configure, caller, host):
    names = "[$SHIPONCE_SLUG] [$SHIPONCE_OLD_SLUGS] [$SHIPONCE_DOMAINS] [$SHIPONCE_OLD_DOMAINS]"
    async with running(configure(**every_command(f'echo "$SHIPONCE_STEP $SHIPONCE_OPERATION {names}" >> calls'))):
        assert list((await caller.capabilities()).own_domains) == ["example.com", "localhost"]
        await caller.set_domains(1, ["b.test", "a.test"], slug="").until()
        live = await caller.publish(2, COMMIT)
        await caller.set_domains(3, ["a.test"], operation=OPERATION_REMOVE_DOMAIN).until()
        assert calls(host) == [
            "domains add_domain [] [] [a.test b.test] []",
            "build publish [app] [] [a.test b.test] []",
            "release publish [app] [] [a.test b.test] []",
            "domains remove_domain [app] [] [a.test] [b.test]",
        ]

        await caller.preview(4, COMMIT, ONE)
        calls(host)
        proposed = await caller.preview(5, COMMIT, TWO, previous_slug="app")
        await caller.release(6, proposed, operation=OPERATION_PROMOTE).until()
        # The released version of Publish names no operation, and a newer one may name one that is not known here.
        await caller.release(7, live, previous_slug="app").until()
        await caller.release(8, live, slug="new", previous_slug="app").until()
        await caller.release(9, live, slug="new", operation=99).until()
        assert calls(host) == [
            f"build preview [{TWO}] [] [] []",
            f"preview preview [{TWO}] [] [] []",
            f"remove_preview preview [{ONE}] [] [] []",
            "release promote [app] [] [a.test] []",
            "release rollback [app] [] [a.test] []",
            "release rename [new] [app] [a.test] []",
            "release unknown [new] [] [a.test] []",
        ]

        await caller.suspend(10, slug="new").until()
        await caller.remove(11, slug="new").until()
        # An app with no slug gets no remove command in a purge, and its domains must go all the same.
        await caller.set_domains(12, ["a.test"], slug="").until()
        await caller.purge(13, slug="").until()
        assert calls(host) == [
            "suspend suspend [new] [] [a.test] []",
            f"remove_preview suspend [{TWO}] [] [] []",
            "remove delete [new] [] [] [a.test]",
            "domains add_domain [] [] [a.test] []",
            "domains delete [] [] [] [a.test]",
        ]

        # The hosting serves a registered app although the orchestrator has never released it.
        await caller.set_domains(1, ["c.test"], app="registered").until()
        await caller.publish(14, COMMIT)
        await caller.set_domains(1, ["d.test"], app="other", slug="app").until()
        assert calls(host)[::3] == [
            "domains add_domain [registered] [] [c.test] []",
            "domains add_domain [] [] [d.test] []",
        ]


async def test_a_release_step_and_a_data_folder_are_passed_on_and_named_in_the_log(configure, caller, host):
    async def told(fence, files):
        release = await caller.release(fence, await caller.built(fence, await caller.upload(files))).until()
        assert release.last.url
        return calls(host), " ".join(release.lines), release.last.retained_artifacts[0]

    async with running(configure(release_command='echo "[$SHIPONCE_RELEASE_STEP] [$SHIPONCE_DATA_FOLDER]" >> calls')):
        toml = 'release = "touch ran"\ndata = "db"\nkey_of_the_operators = 1'
        inputs, log, artifact = await told(1, {"shiponce.toml": toml, "Procfile": "release: other"})
        assert inputs == ["[touch ran] [db]"] and "does not run" in log and "neither keeps nor backs up" in log
        assert not (await caller.release(2, artifact).until()).lines and calls(host) == ["[] [db]"]

        inputs, log, _ = await told(3, {"Procfile": "worker: work\r\nrelease: migrate --all\r\n"})
        assert inputs == ["[migrate --all] []"] and "does not run" in log and "data folder" not in log
        for fence, toml in enumerate(["release = ", "data = 5", 'release = "\\u0000"'], start=4):
            inputs, log, _ = await told(fence, {"shiponce.toml": toml})
            assert inputs == ["[] []"] and "No release step or data folder is passed" in log
        assert (await told(7, {"index.html": ""}))[:2] == (["[] []"], "")
    assert not list(host.parent.rglob("ran"))


async def test_a_release_command_that_is_cut_off_may_have_begun_the_release_step(configure, caller):
    killed_once = 'test ! -e "$SHIPONCE_DEPLOYMENT_ID" || exit 75; touch "$SHIPONCE_DEPLOYMENT_ID"; kill -9 $$'
    async with running(configure(release_command=killed_once)):
        for fence, procfile in enumerate(["release: migrate", "web: serve"], start=1):
            artifact = await caller.built(fence, await caller.upload({"Procfile": procfile}))
            failure = (await caller.release(fence, artifact).until()).last.failure
            assert "was cut off" in failure.message
            assert failure.release_step_cut_off == ("a person" in failure.message) == ("release" in procfile)


async def test_a_preview_command_that_is_cut_off_may_have_begun_the_release_step(configure, caller):
    async with running(configure(**every_command("true") | {"preview_command": "kill -9 $$"})):
        artifact = await caller.built_preview(1, await caller.upload({"Procfile": "release: migrate"}), ONE)
        assert (await caller.serve_preview(1, artifact, ONE).until()).last.failure.release_step_cut_off


async def test_a_preview_is_remembered_until_its_removal_has_succeeded(configure, caller, host):
    line = f'{NOTE}; test ! -e "$SHIPONCE_STEP-$SHIPONCE_SLUG" || exit 65'
    settings = configure(**every_command(line) | {"build_command": ""})
    async with running(settings):
        live, first = await caller.publish(1, COMMIT), await caller.preview(2, COMMIT, ONE)
        (host / f"preview-{TWO}").touch()
        failed = await caller.serve_preview(3, await caller.built_preview(3, COMMIT, TWO), TWO).until()
        assert failed.last.failure.kind == FAILURE_KIND_UNHEALTHY
        assert calls(host)[2:] == [f"preview {TWO}", f"remove_preview {TWO}"]
        await caller.built_preview(4, COMMIT, TWO)
        await caller.stop(4)
        await eventually(lambda: artifacts(settings) == {live, first})

        # The new preview is online, so it succeeds although the older one cannot be removed.
        (host / f"remove_preview-{ONE}").touch()
        served = await caller.serve_preview(5, await caller.built_preview(5, COMMIT, THREE), THREE).until()
        assert served.last.url and "may still be online" in served.lines[-1]
        calls(host)
        # A suspend that cannot take the app offline leaves the previews, which Publish then goes on listing.
        (host / "suspend-app").touch()
        assert (await caller.suspend(6).until()).last.HasField("failure")
        assert calls(host) == ["suspend app"]
        (host / "suspend-app").unlink()
        assert (await caller.suspend(7).until()).last.failure.kind == FAILURE_KIND_PLATFORM
        assert calls(host) == ["suspend app", f"remove_preview {ONE}", f"remove_preview {THREE}"]
        assert [app.suspended for app in await caller.served_apps()] == [True]

        (host / f"remove_preview-{ONE}").unlink()
        assert (await caller.remove_previews(8).until()).last.removed
        assert f"remove_preview {ONE}" in calls(host)
        await eventually(lambda: artifacts(settings) == {live})


@pytest.mark.parametrize("method", ["remove", "purge"])
async def test_a_delete_removes_previews_only_once_the_app_is_offline(configure, caller, host, method):
    commands = every_command(f'{NOTE}; test ! -e "$SHIPONCE_STEP-$SHIPONCE_SLUG"') | {"build_command": ""}
    delete = getattr(caller, method)
    async with running(configure(**commands)):
        await caller.publish(1, COMMIT)
        proposed = await caller.preview(2, COMMIT, ONE)
        calls(host)
        # Publish goes on listing the preview after a failed delete, so it must still be there to promote.
        (host / "remove-app").touch()
        assert (await delete(3).until()).last.HasField("failure")
        assert (await caller.release(4, proposed, operation=OPERATION_PROMOTE).until()).last.url
        assert calls(host) == ["remove app", "release app"]
        (host / "remove-app").unlink()

        # A delete never succeeds while a preview may be online.
        (host / f"remove_preview-{ONE}").touch()
        assert (await delete(5).until()).last.HasField("failure")
        assert calls(host) == ["remove app", f"remove_preview {ONE}"]
        (host / f"remove_preview-{ONE}").unlink()

    async with running(configure(**commands | {"preview_command": "", "remove_preview_command": ""})):
        assert "SHIPONCE_REMOVE_PREVIEW_COMMAND" in (await delete(6).until()).last.failure.message
        assert calls(host) == []

    async with running(configure(**commands)):
        assert (await delete(7).until()).last.removed
        assert calls(host) == ["remove app", f"remove_preview {ONE}"]


async def test_each_command_of_a_preview_runs_once_across_a_kill(configure, start, caller, host):
    wait = "echo removing; until test -e go; do sleep 0.02; done"
    url = 'echo "https://elsewhere.test/$SHIPONCE_SLUG" > "$SHIPONCE_URL_FILE"'
    configure(preview_command=f"{NOTE}; {url}", remove_preview_command=f"{NOTE}; {wait}")
    process = start()
    await caller.preview(1, COMMIT, ONE)
    artifact = await caller.built_preview(2, COMMIT, TWO)
    await caller.serve_preview(2, artifact, TWO).until("removing")
    process.kill()
    process.wait()
    async with running(configure()):
        (host / "go").touch()
        served = (await caller.serve_preview(2, artifact, TWO).until()).last
        assert (served.url, served.retained_artifacts) == (f"https://elsewhere.test/{TWO}", [artifact])
        # Without a remove command the delete is refused, so it must not take the preview away either.
        assert "SHIPONCE_REMOVE_COMMAND" in (await caller.remove(3).until()).last.failure.message
    assert calls(host) == [f"preview {ONE}", f"preview {TWO}", f"remove_preview {ONE}"]
