"""Both clients, while the service freezes, dies, is full or has deleted a log."""

import asyncio
import hashlib
import io
import os
import threading
import time

import pytest

from shiponce.client import Action, AsyncClient, LogExpired, Source, connection, next_action
from shiponce.publish.api.uploads import Uploads, whole_stream
from shiponce.v1.publish_pb2 import UploadSourceRequest
from shiponce.v1.publish_pb2_grpc import PublishServiceStub
from tests.support import counting_orchestrator
from tests.support.cluster import METHODS, TOKEN, refusal, story
from tests.support.ports import free_address
from tests.support.raw_calls import failure_of
from tests.support.stack import Service, environment
from tests.support.waiting import eventually

V1 = Source(reference="v1")


@pytest.fixture
async def process(cluster):
    """One more replica of the cluster, as a process that a test may freeze or kill."""
    variables = environment(
        database_url=cluster.database_url,
        data_dir=cluster.folder,
        token=TOKEN,
        orchestrator_address=cluster.orchestrator.address,
        orchestrator_token=counting_orchestrator.TOKEN,
    )
    service = Service("publish", free_address(), variables, cluster.folder / "publish.log")
    try:
        await asyncio.to_thread(service.start)
        yield service
    finally:
        service.kill()


def stored(cluster):
    return [f"sha256:{path.name}" for path in cluster.folder.glob("sources/sha256/*")]


async def test_a_watch_leaves_a_frozen_replica_for_another(connect, cluster, replica, process, monkeypatch):
    sooner = [(name, value // 10 if name.endswith("_ms") else value) for name, value in connection._CHANNEL_OPTIONS]
    monkeypatch.setattr(connection, "_CHANNEL_OPTIONS", sooner)
    cluster.orchestrator.hold_builds = True
    deployment, spare, seen = await replica.publish(), free_address(), []
    (build := await cluster.build_of(deployment)).say("before")
    client = connect(f"{process.address},{spare}")
    following = asyncio.create_task(client.follow(deployment.id, on_events=lambda _, events: seen.extend(events)))
    await eventually(lambda: "before" in story(seen))

    process.freeze()  # Its connections stay open, and new ones are accepted.
    await cluster.replica(publish_address=spare)
    build.say("after")
    cluster.orchestrator.let_go()
    assert (await asyncio.wait_for(following, 120)).succeeded
    assert story(seen) == ["BUILDING", "before", "after", "RELEASING", "releasing", "SUCCEEDED"]


async def test_a_watch_waits_for_room_on_a_full_replica(connect, cluster, caplog):
    caplog.set_level("INFO", "shiponce.client")
    full = await cluster.replica(max_watchers=1)
    await full.deploy()
    await (occupant := full.WatchApp(project_id="shop")).read()
    first = asyncio.ensure_future(anext(events := connect(full.address).watch_app("shop")))
    await eventually(lambda: "limit of 1 watchers" in caplog.text or first.done())
    occupant.cancel()
    assert (await first).sequence == 1
    await events.aclose()


async def test_a_bounded_wait_in_an_outage_times_out(connect):
    with pytest.raises(TimeoutError):
        await connect(free_address()).follow("dep-1", timeout=0.2)


async def test_a_bounded_wait_on_a_frozen_replica_times_out(connect, replica, process):
    deployment, client = await replica.deploy(), connect(process.address)
    await client.get_app("shop")
    process.freeze()
    with pytest.raises(TimeoutError):
        await client.follow(deployment.id, timeout=0.2)


async def test_an_expired_log_is_typed_and_the_outcome_is_still_known(client, cluster, replica):
    old = await replica.deploy()
    await replica.deploy()
    await cluster.expire_logs(old)
    for events in (client.watch(old.id), client.watch_app("shop")):
        with pytest.raises(LogExpired) as expired:
            await anext(events)
        assert next_action(expired.value).action == Action.READ_STATUS

    outcome = await client.follow(old.id, on_events=lambda *_: pytest.fail("The log is gone."))
    assert outcome.succeeded and outcome.deployment.log_expired
    changes = client.watch_app("shop", after_sequence=(await client.get_app("shop")).last_sequence)
    newer = await client.publish("shop", V1)
    assert (await anext(changes)).deployment_id == newer.deployment_id
    await changes.aclose()


async def test_an_upload_whose_replica_is_killed_midway_starts_over(connect, cluster, process):
    data, sent, killed = os.urandom(16 << 20), [], threading.Event()

    def on_progress(done, total):
        sent.append(done)
        if done == total // 2 and not killed.is_set():
            process.kill()
            killed.set()

    client = connect(process.address, retry_seconds=120)
    uploading = asyncio.create_task(client.upload(io.BytesIO(data), on_progress=on_progress))
    await eventually(killed.is_set)
    await cluster.replica(publish_address=process.address)
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    assert (await uploading).archive_digest == digest
    assert stored(cluster) == [digest]
    assert sent.count(0) > 1


async def test_an_upload_that_is_cancelled_midway_frees_its_slot(cluster):
    single = await cluster.replica(max_uploads=1)
    async with AsyncClient(single.address, token=TOKEN) as client:

        def hang_up(done, total):
            if done == total // 2:
                uploading.cancel()

        uploading = asyncio.create_task(client.upload(io.BytesIO(bytes(16 << 20)), on_progress=hang_up))
        with pytest.raises(asyncio.CancelledError):
            await uploading
        source = await client.upload(io.BytesIO(b"whole"))
    assert stored(cluster) == [source.archive_digest]


async def test_a_cancelled_upload_is_never_taken_for_a_whole_one(replica, monkeypatch, caplog):
    """gRPC cancels the handler a moment after it ends the stream. That is a race, so this tries many times."""
    sizes, started, ended = [], asyncio.Queue(), asyncio.Queue()
    write_to_file = Uploads._write_to_file

    async def observed(self, chunks, archive):
        started.put_nowait(None)
        try:
            digest = await write_to_file(self, chunks, archive)
            sizes.append(archive.tell())
            return digest
        finally:
            ended.put_nowait(None)

    monkeypatch.setattr(Uploads, "_write_to_file", observed)
    for _ in range(100):
        call = PublishServiceStub(replica.channel).UploadSource(metadata=[("authorization", f"Bearer {TOKEN}")])
        await call.write(UploadSourceRequest(chunk=b"a part"))
        await started.get()
        call.cancel()
        await ended.get()
    await replica.upload(b"whole")
    assert sizes == [len(b"whole")]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_an_upload_that_ends_just_as_it_times_out_gets_an_answer(replica, monkeypatch):
    async def stall_at_the_end(chunks):
        async for chunk in chunks:
            yield chunk
        time.sleep(0.3)  # This blocks the replica's event loop until the idle limit has passed.

    def stalling_stream(chunks, context):
        return whole_stream(stall_at_the_end(chunks), context)

    monkeypatch.setattr("shiponce.publish.api.uploads.IDLE_SECONDS", 0.2)
    monkeypatch.setattr("shiponce.publish.api.service.whole_stream", stalling_stream)
    async with asyncio.timeout(60):
        assert "sent nothing" in await refusal(replica.upload(b"archive"), "DEADLINE_EXCEEDED")


async def test_an_upload_ends_when_its_token_does(cluster, replica):
    token = (await replica.CreateToken(project_id="shop", scope="SCOPE_PUBLISH", ttl={"seconds": 2})).token

    def trickle():
        for _ in range(600):
            yield UploadSourceRequest(chunk=b"x").SerializeToString()
            time.sleep(0.1)

    error = await failure_of(replica.address, token, METHODS["UploadSource"], trickle())
    assert error.code().name == "UNAUTHENTICATED" and "expired" in error.details()
    assert stored(cluster) == []
