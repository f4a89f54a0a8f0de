"""Publish behind a real connection pooler."""

import asyncio

from tests.support.cluster import state
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import eventually


async def test_behind_pgbouncer_in_transaction_mode(cluster, orchestrator):
    with pgbouncer(cluster.database_url) as url:
        one, two = await asyncio.gather(cluster.replica(database_url=url), cluster.replica(database_url=url))
        started = await asyncio.gather(*(one.publish(f"app-{n}") for n in range(30)))
        assert {state(ended) for ended in await asyncio.gather(*(two.ended(it.id) for it in started))} == {"SUCCEEDED"}
        orchestrator.hold_builds = True
        handed_over = await one.publish()
        watching = asyncio.create_task(two.ended(handed_over.id))
        build = await cluster.build_of(handed_over)
        await one.stop()
        await eventually(lambda: build.calls == 2)
        build.finish()
        assert state(await watching) == "SUCCEEDED"
        await two.stop()
