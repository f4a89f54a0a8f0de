import asyncio

from shiponce.sources.store import SourceStore
from shiponce.v1.deployment_pb2 import Source
from shiponce.v1.errors_pb2 import LogExpired
from tests.support.cluster import let_pass, refusal, state, story
from tests.support.waiting import eventually

TABLES = ("events", "deployments", "requests", "sources")


def stored(cluster):
    return {f"sha256:{path.name}" for path in (cluster.folder / "sources" / "sha256").iterdir()}


async def test_an_expired_log_says_so(cluster, replica):
    old = await replica.deploy()
    await let_pass(cluster, replica, 29)
    assert story(await replica.events(old.id))[-1] == "SUCCEEDED"
    await let_pass(cluster, replica, 2)
    await replica.deploy()
    await refusal(replica.events(old.id), "FAILED_PRECONDITION", LogExpired)
    await refusal(replica.WatchApp(project_id="shop").read(), "FAILED_PRECONDITION", LogExpired)
    assert (await replica.WatchApp(project_id="shop", after_sequence=3).read()).events[0].sequence == 4
    snapshot = await replica.get(old.id)
    assert snapshot.log_expired and state(snapshot) == "SUCCEEDED"


async def test_a_request_id_holds_for_a_day_whatever_else_goes(cluster, replica):
    first = await replica.deploy(request_id="r")
    for _ in range(2):
        await replica.deploy()
    await cluster.sql("UPDATE deployments SET log_expire_time = now() - interval '1 year'")
    await let_pass(cluster, replica, 0.9)
    assert (await replica.publish(request_id="r")).id == first.id
    await let_pass(cluster, replica, 0.2)
    assert (await replica.publish(request_id="r")).id != first.id


async def test_use_levels_off_and_what_is_needed_stays(cluster, replica, orchestrator):
    orchestrator.retained, sizes = 2, []
    for turn in range(10):
        for n in range(20):
            source = await replica.upload(f"{turn} {n}".encode())
            orchestrator.hold_builds = n % 4 == 3
            started = await replica.publish(source=source, request_id=f"{turn} {n}")
            if orchestrator.hold_builds:
                (await cluster.build_of(started)).fail()
            await replica.ended(started.id)
        await let_pass(cluster, replica, 100)
        rows = [len(await cluster.sql(f"SELECT FROM {table}")) for table in TABLES]
        sizes.append((len(stored(cluster)), *rows))
    assert set(sizes[1:]) == {(2, 0, 20, 0, 2)}

    running = await replica.publish(source=await replica.upload(b"running"))
    for _ in range(3):
        await let_pass(cluster, replica, 100)
    left = (await replica.ListDeployments(project_id="shop")).deployments
    assert [state(one) for one in left] == ["BUILDING", "SUCCEEDED", "SUCCEEDED"]
    assert stored(cluster) == {one.source.archive_digest for one in left}
    await replica.CancelDeployment(deployment_id=running.id)
    assert story(await replica.events(running.id)) == ["BUILDING", "CANCELLED"]
    assert (await replica.RollbackApp(project_id="shop")).deployment.restored_deployment_id == left[2].id


async def test_a_removed_source_can_be_uploaded_again(cluster, replica):
    source = await replica.upload(b"archive")
    await let_pass(cluster, replica, 8)
    assert "Upload it" in await refusal(replica.publish(source=source), "NOT_FOUND")
    assert await replica.upload(b"archive") == source
    await let_pass(cluster, replica, 6)
    assert state(await replica.deploy(source=source)) == "SUCCEEDED"


async def test_an_upload_that_was_cut_off_after_it_was_stored_is_removed(cluster, replica):
    await cluster.sql("ALTER TABLE sources ADD CONSTRAINT cut_off CHECK (delete_time IS NOT NULL)")
    await refusal(replica.upload(b"archive"), "INTERNAL")
    [digest] = stored(cluster)
    await refusal(replica.publish(source=Source(archive_digest=digest)), "NOT_FOUND")
    await let_pass(cluster, replica, 8)
    assert not stored(cluster) and not await cluster.sql("SELECT FROM sources")


async def test_a_removal_that_was_given_up_does_not_take_a_new_upload(cluster, replica, monkeypatch):
    source, put = await replica.upload(b"archive"), SourceStore.put
    await cluster.sql("UPDATE sources SET use_time = now() - interval '8 days', delete_time = now() - interval '1 min'")

    async def put_and_sweep(*arguments):
        await put(*arguments)
        await replica.parts.retention.sweep()

    monkeypatch.setattr(SourceStore, "put", put_and_sweep)
    await replica.upload(b"archive")
    assert stored(cluster) == {source.archive_digest}


async def test_an_upload_waits_for_a_removal_of_the_same_source(cluster, replica):
    source = await replica.upload(b"archive")
    await cluster.sql("UPDATE sources SET use_time = '2000-01-01', delete_time = now() + interval '1 hour'")
    uploading = asyncio.create_task(replica.upload(b"archive"))
    await eventually(lambda: cluster.sql("SELECT FROM sources WHERE use_time > '2001-01-01'"))
    await refusal(replica.publish(source=source), "NOT_FOUND")
    next((cluster.folder / "sources" / "sha256").iterdir()).unlink()
    await cluster.sql("DELETE FROM sources WHERE delete_time IS NOT NULL")
    await uploading
    assert stored(cluster) == {source.archive_digest}
