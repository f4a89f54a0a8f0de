"""Every watcher gets the same gapless log."""

import asyncio

from shiponce.publish.store import logs
from shiponce.publish.watch import tails
from tests.support.cluster import refusal, state, story
from tests.support.waiting import eventually


async def test_any_replica_replays_from_any_sequence(cluster, orchestrator):
    owner, other = await cluster.replica(), await cluster.replica()
    orchestrator.hold_builds = True
    started = await owner.publish()
    live = asyncio.gather(*(replica.events(started.id) for replica in (owner, other) * 3))
    await eventually(
        lambda: owner.parts.notifier.deployments.watchers == other.parts.notifier.deployments.watchers == 3
    )
    build = await cluster.build_of(started)
    lines = ["", "a\0b", "two\nlines\r", "\x1b[31m", "日本語 🚀", '"\\u0000"', "\ufeff\uffff"]
    build.say(*lines)
    build.finish()
    logs = await live
    assert story(logs[0])[1:-3] == lines
    assert all(log == logs[0] for log in logs)
    assert len({event.event_id for event in logs[0]}) == len(logs[0])
    for after in range(len(logs[0]) + 1):
        assert await other.events(started.id, after) == logs[0][after:]
    for beyond in (len(logs[0]) + 1, 2**64 - 1):
        await refusal(other.events(started.id, beyond), "OUT_OF_RANGE")


async def test_a_failure_message_may_hold_any_character(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    started = await replica.publish()
    (await cluster.build_of(started)).fail("a\0b" + "x" * 100_000)
    message = (await replica.ended(started.id)).failure.message
    assert message.startswith("a\ufffdb") and message.endswith("[cut]")


async def test_a_huge_line_and_a_huge_write_fit_default_limits(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    started = await replica.publish()
    watching = asyncio.create_task(replica.events(started.id))
    build = await cluster.build_of(started)
    wide = [f"{n:03}" + "é" * 20_000 for n in range(300)]
    build.say("x" * 10_000_000, *wide)
    build.finish()
    events = await watching
    assert story(events)[1].endswith("characters cut]") and story(events)[2:-3] == wide
    assert await replica.events(started.id) == events


async def test_an_idle_stream_is_kept_alive(cluster, orchestrator):
    replica = await cluster.replica(keep_alive_seconds=0.02)
    orchestrator.hold_builds = True
    stream = replica.WatchDeployment(deployment_id=(await replica.publish()).id, after_sequence=1)
    assert [len((await stream.read()).events) for _ in range(4)] == [0] * 4


async def test_a_stalled_watcher_slows_nobody_and_holds_little(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    started = await replica.publish()
    stalled = replica.WatchDeployment(deployment_id=started.id)
    await stalled.read()
    build = await cluster.build_of(started)
    lines = [f"{n:01000}" for n in range(30_000)]
    build.say(*lines)
    build.finish()
    assert story(await replica.events(started.id))[1:-3] == lines
    assert replica.parts.notifier.deployments._tails[started.id].cached_bytes < 3 * tails.TAIL_BYTES
    rest = []
    while response := await stalled.read():
        rest += response.events
    assert story(rest)[:-3] == lines


async def test_reads_do_not_grow_with_watchers(cluster, orchestrator, monkeypatch):
    owner, other = await cluster.replica(), await cluster.replica()
    statements, run = [], other.parts.database.run_once
    monkeypatch.setattr(other.parts.database, "run_once", lambda it, **given: statements.append(it) or run(it, **given))
    orchestrator.hold_builds = True
    started = await owner.publish()
    await cluster.build_of(started)
    crowd = asyncio.gather(*(other.events(started.id) for _ in range(200)))
    await eventually(lambda: other.parts.notifier.deployments.watchers == 200)
    orchestrator.let_go()
    assert {len(log) for log in await crowd} == {4}
    assert 0 < sum(statement is logs.DEPLOYMENT_EVENTS for statement in statements) < 10


async def test_a_watcher_needs_no_notification(cluster, orchestrator, monkeypatch):
    owner, other = await cluster.replica(), await cluster.replica()
    monkeypatch.setattr(owner.parts.notifier, "_add_hint", lambda hint: None)
    orchestrator.hold_builds = True
    started = await owner.publish()
    stream = other.WatchDeployment(deployment_id=started.id)
    await stream.read()
    orchestrator.let_go()
    events = []
    while response := await stream.read():
        events += response.events
    assert story(events)[-1] == "SUCCEEDED"


async def test_an_apps_watcher_hears_every_start_and_end(cluster):
    owner, other = await cluster.replica(), await cluster.replica()

    async def heard(count, after=0):
        events = []
        async for response in other.WatchApp(project_id="shop", after_sequence=after):
            if len(events := events + list(response.events)) >= count:
                return events
        return None

    idle = asyncio.create_task(heard(8))
    await eventually(lambda: other.parts.notifier.apps.watchers)
    first, second = await owner.deploy(), await other.deploy()
    deleted = (await owner.DeleteApp(project_id="shop")).deployment
    events = await idle
    assert [event.sequence for event in events] == list(range(1, 9))
    assert [event.deployment_id for event in events] == [first.id] * 3 + [second.id] * 3 + [deleted.id] * 2
    assert [state(event.state_change) for event in events[:3]] == ["BUILDING", "RELEASING", "SUCCEEDED"]
    assert events[2].event_id == (await owner.events(first.id))[-1].event_id
    assert await heard(3, after=5) == events[5:]
    await refusal(heard(1, after=9), "OUT_OF_RANGE")


async def test_watchers_get_whole_logs_though_their_pages_are_dropped(cluster, orchestrator):
    replicas = [await cluster.replica(max_watch_cache_bytes=1) for _ in range(2)]
    orchestrator.hold_builds = True
    started = [await replicas[0].publish(f"app-{n}") for n in range(4)]
    builds = [await cluster.build_of(deployment) for deployment in started]
    lines = [[f"{deployment.id} {n:01000}" for n in range(300)] for deployment in started]
    for build, own in zip(builds, lines, strict=True):
        build.say(*own[:150])
    watching = asyncio.gather(*(replica.events(deployment.id) for replica in replicas for deployment in started))
    for notifier in (replica.parts.notifier for replica in replicas):
        feed = notifier.deployments
        await eventually(lambda feed=feed: [tail.head for tail in feed._tails.values()] == [151] * 4)
        sizes = [tail.cached_bytes for tail in feed._tails.values()]
        assert sorted(sizes) == [0, 0, 0, notifier.cache.total_bytes]
    for build, own in zip(builds, lines, strict=True):
        build.say(*own[150:])
        build.finish()
    assert [story(log)[1:-3] for log in await watching] == lines * 2
    await eventually(lambda: not any(replica.parts.notifier.cache.total_bytes for replica in replicas))
