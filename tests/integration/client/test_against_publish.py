"""Both clients against the real Publish service."""

import asyncio
import hashlib
import io
import os
import re
import tracemalloc
from pathlib import Path

import pytest

import shiponce.client
from shiponce.client import (
    AlreadyPublishing,
    AsyncClient,
    Client,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    OutOfRange,
    PermissionDenied,
    SlugTaken,
    Source,
    Unauthenticated,
    Unavailable,
)
from shiponce.v1 import publish_pb2
from tests.support.cluster import state, story
from tests.support.ports import free_address
from tests.support.waiting import eventually

V1, V2, V3 = (Source(reference=name) for name in ("v1", "v2", "v3"))


async def deploy(client, source=V1, project="shop", **options):
    return await client.follow(await client.publish(project, source, default_slug=project, **options))


def test_the_clients_are_alike_and_cover_the_contract():
    assert {name for name in dir(Client) if name[0] != "_"} == {name for name in dir(AsyncClient) if name[0] != "_"}
    code = "".join(path.read_text() for path in Path(shiponce.client.__file__).parent.glob("*.py"))
    rpcs = publish_pb2.DESCRIPTOR.services_by_name["PublishService"].methods_by_name
    assert set(rpcs) <= set(re.findall(r'"(\w+)"', code))


async def test_three_presses_give_one_build_and_one_outcome(client, cluster, tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_text("hello")
    cluster.orchestrator.hold_builds = True
    results = await asyncio.gather(*(client.publish("shop", folder, default_slug="shop") for _ in range(3)))
    (winner,) = [result for result in results if result.started]
    assert results.count(AlreadyPublishing(winner.deployment_id, same_inputs=True)) == 2

    for result in (await client.rollback("shop"), await client.rename("shop", "new"), await client.delete("shop")):
        assert result == AlreadyPublishing(winner.deployment_id, same_inputs=False)

    cluster.orchestrator.let_go()
    outcomes = await asyncio.gather(*map(client.follow, results))
    assert [(each.succeeded, each.deployment.url) for each in outcomes] == [(True, "http://shop.localhost")] * 3
    assert len(cluster.orchestrator.builds) == 1


async def test_the_default_slug_is_for_the_first_publish_alone_and_repeats_safely(client):
    first = await deploy(client, request_id="once")
    assert (await deploy(client, request_id="once")).deployment.id == first.deployment.id
    with pytest.raises(InvalidArgument, match="request_id"):
        await deploy(client, V2, request_id="once")
    await client.follow(await client.rename("shop", "store"))
    assert (await deploy(client, V2)).deployment.slug == "store"


async def test_following_tells_whose_change_went_live(client, cluster):
    cluster.orchestrator.hold_builds = True
    first = await client.publish("shop", V1, slug="shop")
    refused = await client.publish("shop", V2)
    queued = await client.publish("shop", V2, on_conflict="queue")
    joined = await client.publish("shop", V2, on_conflict="queue")
    assert (joined.joined, joined.deployment_id) == (True, queued.deployment_id)
    other = await client.publish("shop", V3, on_conflict="replace")
    last = await client.publish("shop", V2, on_conflict="replace")
    cluster.orchestrator.let_go()

    outcomes = [await client.follow(result) for result in (first, refused, queued, other, last)]
    assert {(each.deployment.id, state(each.deployment)) for each in outcomes} == {(last.deployment_id, "SUCCEEDED")}
    assert [each.succeeded for each in outcomes] == [False, False, True, False, True]


async def test_a_watch_outlives_its_replica(client, cluster):
    cluster.orchestrator.hold_builds = True
    started = await client.publish("shop", V1, slug="shop")
    build, seen = await cluster.build_of(started.deployment), []
    following = asyncio.create_task(client.follow(started, on_events=lambda _, events: seen.extend(events)))
    build.say("before")
    await eventually(lambda: "before" in story(seen))
    await cluster.replicas[0].stop()
    build.say("between")
    await cluster.replica(publish_address=cluster.replicas[0].address)
    cluster.orchestrator.let_go()

    assert (await following).succeeded
    assert seen == [event async for event in client.watch(started.deployment_id)]
    assert [line for line in story(seen) if line in ("before", "between")] == ["before", "between"]
    assert [event async for event in client.watch(started.deployment_id, after_sequence=len(seen))] == []
    with pytest.raises(OutOfRange):
        await anext(client.watch(started.deployment_id, after_sequence=len(seen) + 1))


async def test_a_bounded_wait_leaves_the_build_running(client, cluster):
    cluster.orchestrator.hold_builds = True
    started = await client.publish("shop", V1, slug="shop")
    with pytest.raises(TimeoutError):
        await client.follow(started, timeout=0.2)
    assert state(await client.get_deployment(started.deployment_id)) == "BUILDING"
    assert state(await client.cancel(started.deployment_id)) == "CANCELLED"


async def test_the_calls_that_manage_a_published_app(client, cluster):
    first = (await deploy(client, labels={"region": "eu"})).deployment
    await deploy(client, V2)
    back = (await client.follow(await client.rollback("shop"))).deployment
    assert (back.restored_deployment_id, dict(back.labels)) == (first.id, {"region": "eu"})
    with pytest.raises(FailedPrecondition):
        await client.cancel(back.id)

    await client.update_variables("shop", {"ONE": "1", "TWO": "2"})
    await client.update_variables("shop", unset="ONE")
    assert [variable.name for variable in await client.list_variables("shop")] == ["TWO"]
    cluster.orchestrator.output = ["old", "new"]
    assert await client.get_output("shop", max_lines=1) == ["new"]

    changes = client.watch_app("shop", after_sequence=(await client.get_app("shop")).last_sequence)
    assert (await client.follow(await client.delete("shop"))).succeeded
    assert story([await anext(changes), await anext(changes)]) == ["RELEASING", "SUCCEEDED"]
    await changes.aclose()
    with pytest.raises(NotFound):
        await client.get_app("shop")
    assert len([each async for each in client.deployments("shop")]) == 4


async def test_lists_cross_pages(client):
    names = [f"app-{number:03}" for number in range(105)]
    for name in names:
        await client.register(name, name, f"https://{name}.example")
    assert [app.project_id async for app in client.apps()] == names
    page = await client.list_apps(page_size=2)
    assert (await client.list_apps(page_size=1, page_token=page.next_page_token)).apps[0].project_id == names[2]


async def test_errors_are_typed(client, connect):
    await deploy(client)
    with pytest.raises(SlugTaken) as taken:
        await client.publish("other", V1, slug="shop")
    with pytest.raises(InvalidArgument) as invalid:
        await client.publish("other", V1)
    assert (taken.value.slug, invalid.value.field) == ("shop", "slug")
    with pytest.raises(NotFound, match="Upload it"):
        await client.publish("shop", Source(archive_digest="sha256:" + "0" * 64))
    with pytest.raises(Unauthenticated):
        await connect(token="wrong").upload(io.BytesIO(bytes(20 << 20)))
    with pytest.raises(PermissionDenied):
        await connect(token=(await client.create_token("shop", "watch")).token).publish("shop", V2)
    with pytest.raises(Unavailable, match="Check that it is running"):
        await connect(free_address(), retry_seconds=0.2).get_app("shop")


async def test_an_upload_reports_progress_and_holds_little_in_memory(client, tmp_path):
    size, progress = 64 << 20, []
    with (tmp_path / "big.zip").open("w+b") as archive:
        archive.write(b"PK")
        archive.truncate(size)
        archive.seek(0)
        digest = hashlib.file_digest(archive, "sha256").hexdigest()
    tracemalloc.start()
    try:
        source = await client.upload(
            tmp_path / "big.zip", on_progress=lambda *now: progress.append((*now, tracemalloc.get_traced_memory()[0]))
        )
    finally:
        tracemalloc.stop()
    assert source.archive_digest == f"sha256:{digest}"
    assert (progress[0][:2], progress[-1][:2]) == ((0, size), (size, size))
    assert max(memory for *_, memory in progress) < size / 4


async def test_an_upload_starts_over_once_the_service_is_up(connect, cluster):
    address, data = free_address(), os.urandom(3 << 20)
    uploading = asyncio.create_task(connect(address, retry_seconds=120).upload(io.BytesIO(data)))
    await cluster.replica(publish_address=address)
    assert (await uploading).archive_digest == f"sha256:{hashlib.sha256(data).hexdigest()}"


async def test_an_upload_past_the_limit_is_refused_and_not_retried(connect, cluster):
    client = connect((await cluster.replica(max_source_bytes=1 << 20)).address, retry_seconds=3600)
    # grpc.aio now and then reports a failed write in place of the refusal. That try alone is repeated.
    for _ in range(20):
        with pytest.raises(LimitExceeded, match="larger than"):
            await asyncio.wait_for(client.upload(io.BytesIO(bytes(30 << 20))), 120)


async def test_an_upload_that_fails_in_the_client_publishes_nothing(client, cluster):
    def give_up(sent, _):
        if sent:
            raise RuntimeError("gave up")

    with pytest.raises(RuntimeError, match="gave up"):
        await client.publish("shop", io.BytesIO(bytes(1 << 20)), slug="shop", on_progress=give_up)
    assert not cluster.orchestrator.builds


@pytest.mark.parametrize(("slug", "is_live"), [("", True), ("shop", False)])
async def test_a_replacement_under_another_slug_counts_if_none_was_named(client, cluster, slug, is_live):
    await deploy(client)
    cluster.orchestrator.hold_releases = True
    await client.rename("shop", "mall")
    first = await client.publish("shop", V2, slug=slug, on_conflict="queue")
    for source in (V3, V2):
        await client.publish("shop", source, on_conflict="queue")
    cluster.orchestrator.let_go()
    outcome = await client.follow(first)
    assert (outcome.deployment.slug, outcome.succeeded) == ("mall", is_live)
