"""The commands for previews, domains and data, as processes, against the real Publish service."""

import asyncio
import gzip
import os
import sys
from asyncio.subprocess import PIPE

from click.testing import CliRunner

from shiponce.cli import data, previews
from shiponce.client import Client, Unavailable
from shiponce.publish.settings import PublishSettings
from shiponce.v1.deployment_pb2 import Failure
from tests.integration.cli.test_commands import shiponce  # noqa: F401
from tests.support.archives import tar
from tests.support.waiting import eventually

ARCHIVE = gzip.compress(tar(("data/rows", b"1")))


async def answering(shell, answer, *arguments):
    """Runs a command whose stdin is a terminal, on which a person types `answer`."""
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = (sys.executable, "-m", "shiponce.cli", *arguments)
    try:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=shell.folder, env=shell.env, stdin=terminal, stdout=PIPE, stderr=PIPE
        )
        return await shell.end(process, stdin=None)
    finally:
        os.close(keyboard)
        os.close(terminal)


async def test_from_a_first_preview_to_its_promote(shiponce, cluster, replica):  # noqa: F811
    await shiponce("vars", "set", "SHARED=a-secret", "ROTATED=a-secret", "--for-previews")
    assert "no longer get ROTATED" in (await shiponce("vars", "set", "ROTATED=another")).err
    assert [line.split()[2] for line in (await shiponce("vars", "list")).out.splitlines()[1:]] == ["no", "yes"]
    key = (await shiponce("keys", "create", "--scope", "preview", "-p", "my-shop")).out.strip()

    service_token, shiponce.env["SHIPONCE_TOKEN"] = shiponce.env["SHIPONCE_TOKEN"], key
    made = await shiponce("publish", "--preview", "--json")
    preview_id, url = made.json["preview_id"], made.json["url"]
    assert url.startswith("http://preview--") and made.json["live"] is False
    assert f"Preview at {url}" in made.err and f"promote my-shop --from {preview_id}" in made.err
    assert "Live at" not in made.err and "Releasing" not in made.err
    assert (await shiponce("promote", "--json", code=1)).json["error"] == "permission_denied"
    shiponce.env["SHIPONCE_TOKEN"] = service_token
    assert "no live release" in (await shiponce("output")).err

    await replica.deploy("my-shop")
    cluster.orchestrator.hold_builds = True
    broken = await replica.preview("my-shop")
    assert "is only a preview" in (await shiponce("publish", "--reference", "v2", "--no-wait", code=6)).out
    (await cluster.build_of(broken)).fail()
    await replica.ended(broken.id)
    cluster.orchestrator.let_go()
    await shiponce("promote", "--from", "", code=2)
    promoted = await shiponce("promote", "my-shop", "--json")
    expected = {"preview_id": preview_id, "changed_variables": ["ROTATED"], "published_since": True}
    assert promoted.json.items() >= (expected | {"url": "http://my-shop.localhost"}).items()
    assert all(text in promoted.err for text in (f"later preview, {broken.id}", "ROTATED", "has gone live since"))
    assert (await shiponce("previews", "list")).out.splitlines()[1].split()[-2:] == [url, "promoted"]

    assert "The live app is unchanged" in (await shiponce("previews", "remove", preview_id)).out
    assert "expired or been removed" in (await shiponce("watch", preview_id)).out
    assert "no preview to promote" in (await shiponce("promote", code=1)).err


async def test_a_preview_or_its_expiry_hides_no_outcome(shiponce, cluster, replica):  # noqa: F811
    live = await replica.deploy("my-shop")
    preview = await replica.ended((await replica.preview("my-shop")).id)
    rows = dict(map(str.strip, line.split("  ", 1)) for line in (await shiponce("status")).out.splitlines())
    assert (rows["Live at"], rows["Preview URL"]) == (live.url, preview.url) and live.id in rows["Last change"]

    cluster.orchestrator.hold_releases = True
    publish = await replica.publish("my-shop", source="v3")
    (await cluster.release_of(publish)).finish(
        failure=Failure(kind="FAILURE_KIND_PLATFORM", message="The host restarted.", release_step_cut_off=True)
    )
    await replica.ended(publish.id)
    cluster.orchestrator.let_go()
    await cluster.replica(preview_ttl_seconds=0.2)

    async def has_expired():
        return not (await replica.ListPreviews(project_id="my-shop")).previews

    await eventually(has_expired)
    ended = await shiponce("watch", code=8)
    assert publish.id in ended.out and "Ask a person" in ended.out


async def test_a_promote_is_told_to_repeat_with_the_preview_that_it_chose(shiponce, cluster, replica, monkeypatch):  # noqa: F811
    seen = await replica.ended((await replica.preview("shop")).id)
    command = f"shiponce promote shop --from {seen.id}"
    cluster.orchestrator.hold_releases = True
    unseen = await replica.preview("shop", source="v2")
    serving = await eventually(lambda: cluster.orchestrator.previews.get(unseen.id))

    async def promote(*options):
        result = await asyncio.to_thread(CliRunner().invoke, previews.promote, ["shop", *options], env=shiponce.env)
        assert "Run this again" not in result.output
        return result

    assert f"Run `{command}` once it has ended" in (await promote("--no-wait")).output

    # The other preview is cut off once the promote has lost to it. That says nothing about the live data.
    loop, follow = asyncio.get_running_loop(), Client.follow
    cut_off = Failure(kind="FAILURE_KIND_PLATFORM", message="Cut off.", release_step_cut_off=True)

    def cut_off_and_follow(*arguments, **options):
        loop.call_soon_threadsafe(lambda: serving.finish(failure=cut_off))
        return follow(*arguments, **options)

    monkeypatch.setattr(Client, "follow", cut_off_and_follow)
    lost = await promote()
    assert lost.exit_code == 6 and f"Run `{command}`." in lost.output

    def lose_the_reply(*_, request_id, **__):
        error = Unavailable("The service did not answer.")
        error.request_id = request_id
        raise error

    monkeypatch.setattr(Client, "promote", lose_the_reply)
    assert f"run: {command} --request-id mine" in (await promote("--request-id", "mine")).output


async def test_domains(shiponce, cluster, replica):  # noqa: F811
    await replica.deploy("shop")
    shiponce.env["SHIPONCE_TOKEN"] = (await replica.with_key("MANAGE", project_id="shop")).secret
    add = ("domains", "add", "Shop.Example.com", "--project", "shop")
    record = (await shiponce(*add, "--json", code=1)).json["record"]
    listed = (await shiponce("domains", "list", "shop")).out
    assert "unverified" in listed and f"{record['name']}  TXT  {record['value']}" in listed
    assert (await shiponce("domains", "remove", *add[2:], "--json")).json["status"] == "succeeded"

    record = (await shiponce(*add, "--json", code=1)).json["record"]
    cluster.dns.add(record["name"], "TXT", record["value"])
    added = await shiponce(*add, "--json")
    assert added.json["domain"]["url"] == "https://shop.example.com"
    assert (
        "Added shop.example.com to shop" in added.err
        and "still needs, in DNS" in added.err
        and "Live at" not in added.err
    )
    assert "Removed shop.example.com" in (await shiponce("domains", "remove", *add[2:])).out


async def test_data_is_neither_overwritten_nor_replaced_nor_deleted_in_silence(shiponce, cluster, replica):  # noqa: F811
    await replica.deploy("my-shop")
    cluster.orchestrator.data["my-shop"] = ARCHIVE
    (shiponce.folder / "shiponce.toml").touch()
    assert "ends in .tar.gz" in (await shiponce("data", "export", "my-shop", code=2)).err
    exported = await shiponce("data", "export", "my-shop", "backup.tar.gz", "--json")
    assert exported.json["size_bytes"] == len(ARCHIVE) and "inside the app's folder" in exported.err
    assert "--overwrite" in (await shiponce("data", "export", "backup.tar.gz", code=2)).err

    assert "--yes" in (await shiponce("data", "import", "backup.tar.gz", code=2)).err
    declined = await answering(shiponce, "n", "data", "import", "backup.tar.gz")
    assert declined.code == 1 and "replaces all of the data" in declined.err and not cluster.orchestrator.changes
    assert "Replaced the data of my-shop" in (await answering(shiponce, "y", "data", "import", "backup.tar.gz")).out

    declined = await answering(shiponce, "n", "delete", "--purge")
    assert declined.code == 1 and "erased at once" in declined.err
    assert "For 7 days you can still save it" in (await shiponce("delete", "--yes")).err


async def test_a_delete_starts_while_the_orchestrator_is_down(shiponce, cluster, replica):  # noqa: F811
    await replica.deploy("my-shop")
    await cluster.orchestrator.stop()
    assert "If the app has data" in (await shiponce("delete", "--yes", "--no-wait")).err


async def test_an_export_that_an_import_would_refuse_says_so(shiponce, cluster, monkeypatch):  # noqa: F811
    assert PublishSettings.model_fields["max_source_bytes"].default == data.DEFAULT_MAX_SOURCE_BYTES
    monkeypatch.setattr(data, "DEFAULT_MAX_SOURCE_BYTES", len(ARCHIVE) - 1)
    cluster.orchestrator.data["shop"] = ARCHIVE
    arguments = ["shop", str(shiponce.folder / "backup.tar.gz")]
    result = await asyncio.to_thread(CliRunner().invoke, data.export, arguments, env=shiponce.env)
    assert result.exit_code == 0 and f"SHIPONCE_MAX_SOURCE_BYTES must be at least {len(ARCHIVE)}" in result.stderr
