"""The SDK recognises its own files in another program's archive, and keeps the labels that it does not mention."""

import io

import pytest

from shiponce.client import InvalidArgument, Source, same_files
from tests.support.archives import zipped

QUEUE = "CONFLICT_POLICY_QUEUE"
EU, US = {"region": "eu"}, {"region": "us"}


@pytest.mark.parametrize(
    ("content", "options", "succeeded"),
    [
        (b"hello", {"labels": US}, True),
        (b"hello", {"keep_labels": True}, True),
        (b"hello", {"labels": EU}, False),
        (b"edited", {"keep_labels": True}, False),
    ],
)
async def test_a_replacement_with_the_same_files_is_the_callers_change(
    client, replica, orchestrator, tmp_path, content, options, succeeded
):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_text("hello")
    orchestrator.hold_builds = True
    await replica.publish(labels=EU)
    upload = await client.upload_with_tree_digest(folder)
    mine = await client.publish("shop", upload.source, on_conflict="queue", **options)
    await replica.publish(source="between", on_conflict=QUEUE)
    theirs = await client.upload(io.BytesIO(zipped(("index.html", content))))
    replacement = await replica.publish(source=theirs, labels=US, on_conflict=QUEUE)
    assert same_files(upload, replacement) == (content == b"hello")
    orchestrator.let_go()
    outcome = await client.follow(mine)
    assert (outcome.deployment.id, outcome.succeeded) == (replacement.id, succeeded)


async def test_labels_are_kept_only_when_that_is_asked(client, replica):
    await replica.deploy(labels=EU)
    source = Source(reference="v2")
    with pytest.raises(InvalidArgument, match="Pass one of them"):
        await client.publish("shop", source, labels=US, keep_labels=True)
    assert (await client.follow(await client.publish("shop", source, keep_labels=True))).deployment.labels == EU
    assert not (await client.publish("shop", source)).deployment.labels


async def test_a_malformed_default_slug_is_an_error_only_for_an_app_that_needs_it(client, replica):
    await replica.deploy()
    assert (await client.publish("shop", Source(reference="v2"), default_slug="No Good")).deployment.slug == "shop"
    with pytest.raises(InvalidArgument, match="No Good") as refused:
        await client.publish("new", Source(reference="v1"), default_slug="No Good")
    assert refused.value.field == "slug"
