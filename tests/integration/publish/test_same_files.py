"""Archives that unpack to the same files are the same change."""

import asyncio
import io
import struct
import subprocess

import psutil
import pytest
from structlog.testing import capture_logs

from shiponce.publish.api import tree_digests
from shiponce.sources import tree_digest, tree_digest_worker
from shiponce.sources.tree import Limits
from shiponce.v1.errors_pb2 import PublishInProgress
from tests.support.archives import tar, zipped
from tests.support.cluster import let_pass, refusal, state
from tests.support.command_lines import command_line
from tests.support.waiting import eventually

QUEUE, REPLACE = "CONFLICT_POLICY_QUEUE", "CONFLICT_POLICY_REPLACE"
AS_TAR = tar(("index.html", b"hello"), ("a.js", b""))
AS_ZIP = zipped(("shop/a.js", b""), ("shop/index.html", b"hello"))
EDITED = tar(("index.html", b"hellO"), ("a.js", b""))


async def has_same_inputs(call):
    return (await refusal(call, "ABORTED", PublishInProgress)).same_inputs


async def test_the_same_files_are_the_same_inputs_and_join(cluster, orchestrator):
    one, two = await cluster.replica(), await cluster.replica()
    as_tar, as_zip, edited = await one.upload(AS_TAR), await two.upload(AS_ZIP), await two.upload(EDITED)
    orchestrator.hold_builds = True
    running = await one.publish(source=as_tar)
    assert await has_same_inputs(two.publish(source=as_zip))
    for different in ({"source": edited}, {"labels": {"a": "b"}}, {"slug": "other"}):
        assert not await has_same_inputs(two.publish(**{"source": as_zip} | different))
    for policy in (QUEUE, REPLACE):
        assert (await two.publish(source=as_zip, on_conflict=policy)).id == running.id

    await one.publish(source=edited, on_conflict=QUEUE)
    waiting = await one.publish(source=as_tar, on_conflict=QUEUE)
    assert (await two.publish(source=as_zip, on_conflict=QUEUE)).id == waiting.id != running.id


async def test_a_request_id_still_compares_bytes(replica, orchestrator):
    as_tar, as_zip = await replica.upload(AS_TAR), await replica.upload(AS_ZIP)
    orchestrator.hold_builds = True
    running = await replica.publish(source=as_tar, request_id="first")
    assert "different request" in await refusal(replica.publish(source=as_zip, request_id="first"), "INVALID_ARGUMENT")
    await replica.publish(source=as_zip, on_conflict=QUEUE, request_id="joined")
    orchestrator.let_go()
    await replica.ended(running.id)
    assert (await replica.publish(source=as_zip, on_conflict=QUEUE, request_id="joined")).id == running.id


async def test_snapshots_have_the_tree_digest_and_keep_it(cluster, replica, orchestrator):
    upload = await replica.upload_with_tree_digest(AS_TAR)
    started = await replica.publish(source=upload.source)
    await replica.ended(started.id)
    assert not (await replica.deploy(source="a reference")).tree_digest
    orchestrator.hold_releases = True
    rollback = (await replica.RollbackApp(project_id="shop")).deployment
    assert started.tree_digest == rollback.tree_digest == upload.tree_digest != ""
    assert not await has_same_inputs(replica.publish(source=upload.source))  # A rollback has the old variables.

    orchestrator.let_go()
    await replica.ended(rollback.id)
    for reference in ("v2", "v3"):
        await replica.deploy(source=reference)
    await let_pass(cluster, replica, days=10)
    assert not await cluster.sql("SELECT FROM sources")
    assert (await replica.get(started.id)).tree_digest == upload.tree_digest


async def test_archives_that_cannot_be_read_are_stored_and_compared_by_their_bytes(cluster, orchestrator):
    replica = await cluster.replica(max_unpacked_bytes=4)
    with capture_logs() as logs:
        damaged, too_large = [await replica.upload_with_tree_digest(each) for each in (b"no archive", AS_TAR)]
    assert (damaged.tree_digest, too_large.tree_digest) == ("", "")
    first_cause, second_cause = [entry["cause"] for entry in logs if entry["event"] == "source has no tree digest"]
    assert "damaged" in first_cause and "more than 4 bytes" in second_cause
    orchestrator.hold_builds = True
    assert state(await replica.publish(source=damaged.source)) == "BUILDING"
    assert await has_same_inputs(replica.publish(source=damaged.source))
    assert not await has_same_inputs(replica.publish(source=too_large.source))


async def test_an_archive_that_asks_for_too_much_memory_gets_none(replica):
    # This is the header of an old LZMA file whose dictionary takes 2 GiB.
    greedy = b"\x5d" + struct.pack("<Lq", 2 << 30, -1) + bytes(1000)
    with capture_logs() as logs:
        assert not (await replica.upload_with_tree_digest(greedy)).tree_digest
    assert "MiB of memory" in logs[-1]["cause"]


@pytest.fixture
def endless_readers(replica, monkeypatch):
    """Makes the process that reads an archive never end. Returns the list of those that get started."""
    started, popen = [], subprocess.Popen

    def start(_, **options):
        started.append(popen(["sleep", "600"], **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return started


async def test_a_reader_that_takes_too_long_is_stopped(replica, endless_readers, monkeypatch):
    monkeypatch.setattr(tree_digest_worker, "MAX_SECONDS", 0.1)
    assert not (await replica.upload_with_tree_digest(AS_TAR)).tree_digest
    await eventually(lambda: endless_readers[0].returncode)
    monkeypatch.undo()
    assert (await replica.upload_with_tree_digest(AS_TAR)).tree_digest  # The next upload tries again.


async def test_a_reader_holds_up_no_publish_and_ends_with_its_upload(replica, endless_readers):
    upload = asyncio.create_task(replica.upload(AS_TAR))
    await eventually(lambda: endless_readers)
    assert state(await replica.deploy()) == "SUCCEEDED"
    upload.cancel()
    await eventually(lambda: endless_readers[0].returncode)


def readers():
    return [child for child in psutil.Process().children() if tree_digest_worker.__name__ in command_line(child)]


async def test_a_reader_is_used_again_replaced_if_it_dies_and_stopped_with_its_replica(replica, monkeypatch):
    monkeypatch.setattr(tree_digests, "REUSE_WITHIN_SECONDS", 600)
    monkeypatch.setattr(tree_digests, "SMALL_SECONDS", 600)
    await replica.upload(b"no archive")
    (first,) = readers()
    expected = (await replica.upload_with_tree_digest(AS_TAR)).tree_digest
    assert readers() == [first]
    first.kill()
    await eventually(lambda: first.status() == psutil.STATUS_ZOMBIE)
    assert (await replica.upload_with_tree_digest(AS_ZIP)).tree_digest == expected != ""
    await replica.stop()
    assert not readers()


async def test_large_archives_that_wait_for_their_turn_delay_no_small_one(cluster, monkeypatch):
    monkeypatch.setattr(tree_digests, "SMALL_LIMITS", (100, 100))
    monkeypatch.setattr(tree_digests, "MAX_WORKERS_FOR_LARGE", 0)  # This stands for workers that are all busy.
    monkeypatch.setattr(tree_digests, "SMALL_SECONDS", 600)
    replica = await cluster.replica()
    archives = [tar(("zeros", bytes(1000 + number))) for number in range(2 * tree_digests.MAX_WORKERS)]
    large = asyncio.gather(*map(replica.upload_with_tree_digest, archives))
    await eventually(lambda: cluster.sql("SELECT FROM sources HAVING count(*) = $1", len(archives)))
    assert (await replica.upload_with_tree_digest(AS_TAR)).tree_digest
    assert not large.done()
    large.cancel()


async def test_a_large_archive_gets_its_digest_at_the_second_try(cluster, monkeypatch):
    monkeypatch.setattr(tree_digests, "SMALL_LIMITS", (1, 1))
    replica = await cluster.replica()
    for archive in (AS_TAR, AS_ZIP):
        expected = tree_digest.tree_digest(io.BytesIO(archive), Limits())
        assert (await replica.upload_with_tree_digest(archive)).tree_digest == expected


async def test_simultaneous_uploads_each_get_their_own_digest_from_a_few_readers(replica):
    archives = [tar(("index.html", b"%d" % number)) for number in range(20)]
    uploads = await asyncio.gather(*map(replica.upload_with_tree_digest, archives))
    expected = [tree_digest.tree_digest(io.BytesIO(archive), Limits()) for archive in archives]
    assert [upload.tree_digest for upload in uploads] == expected
    assert len(readers()) <= tree_digests.MAX_WORKERS


async def test_known_bytes_are_read_again_only_for_a_digest_of_another_version(cluster, replica):
    real = (await replica.upload_with_tree_digest(AS_TAR)).tree_digest
    for stored, expected in [(f"{tree_digest.PREFIX}stored", f"{tree_digest.PREFIX}stored"), ("tree-v0:old", real)]:
        await cluster.sql("UPDATE sources SET tree_digest = $1", stored)
        assert (await replica.upload_with_tree_digest(AS_TAR)).tree_digest == expected
