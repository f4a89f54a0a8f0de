"""shiponce on the peers' workloads. Usage: DATABASE_URL=<url> SERVER_PID=<postmaster pid> python ours.py [prefix ...]

Callers and watchers use the SDK, in this process; the service and the orchestrator each have their own.
"""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator
from functools import partial
from importlib.metadata import version

import uvloop

from harness import Figures, Receipts, closed_loop, report
from rig import FLOOR, Rig
from shiponce.client import AsyncClient
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED, Source

SERVER_PID = int(os.environ["SERVER_PID"])
SOURCE = Source(reference="commit")


async def start(client: AsyncClient, app: str = "", **labels: object) -> str:
    app = app or uuid.uuid4().hex
    result = await client.publish(app, SOURCE, slug=app, labels={name: str(value) for name, value in labels.items()})
    assert result.started
    return result.deployment_id


async def succeeds(client: AsyncClient, deployment_id: str) -> None:
    events = [event async for event in client.watch(deployment_id)]
    assert events[-1].state_change.state == DEPLOYMENT_STATE_SUCCEEDED, events[-1]


async def deploy(client: AsyncClient, app: str = "") -> None:
    await succeeds(client, await start(client, app))


async def losers(client: AsyncClient, app: str = "") -> Figures:
    app = app or uuid.uuid4().hex
    publish = partial(client.publish, app, SOURCE, slug=app, labels={"held": ""})
    winner = await publish()

    async def lose() -> None:
        result = await publish()
        assert not result.started and result.deployment_id == winner.deployment_id

    return await closed_loop(lose, 32, SERVER_PID)


async def lines_of(client: AsyncClient, deployment_id: str) -> AsyncIterator[str]:
    async for events in client.watch_batches(deployment_id):
        for event in events:
            if text := event.log_line.text:
                yield text


async def stream(
    owner: AsyncClient, watched: AsyncClient, lines: int, gap: float, watchers: int, delay=0, app: str = ""
) -> Figures:
    deployment_id = await start(owner, app, lines=lines, gap=gap, delay=delay)
    return await Receipts(lines).collect([lines_of(watched, deployment_id) for _ in range(watchers)])


async def main() -> None:
    async with Rig() as rig:
        client, floor = rig.client(await rig.replica()), rig.client(await rig.replica(FLOOR))
        await asyncio.gather(*(deploy(each) for each in (client, floor) * 64))  # warm-up
        workloads = {
            "w1_32": partial(closed_loop, partial(deploy, client), 32, SERVER_PID),
            "w2": partial(losers, client),
            "w3": partial(stream, client, client, 300_000, 0, 1),
            "w4_hundred": partial(stream, client, client, 250, 0.02, 100),
            "floor_w1": partial(closed_loop, partial(deploy, floor), 32, SERVER_PID),
            "floor_w2": partial(losers, floor),
        }
        await report({"peer": "shiponce", "version": version("shiponce")}, workloads, SERVER_PID)


if __name__ == "__main__":
    uvloop.run(main())
