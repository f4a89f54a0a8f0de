"""The rates of ours.py, for TENANTS tenants that have keys and limits. Usage: as ours.py.

With TENANTS=0, callers use the service token, and there are no tenants and no limits.
"""

import asyncio
import itertools
import math
import os
import uuid
from collections import deque
from functools import partial

import uvloop

from harness import SECONDS, Figures, by_callers, closed_loop, report
from ours import SERVER_PID, deploy, losers, stream
from rig import Process, Rig
from shiponce.client import AsyncClient
from shiponce.client.operator_methods import LIMIT_NAMES

TENANTS = int(os.environ["TENANTS"])
# No run comes near this, so each limit is checked and refuses nothing.
GENEROUS = 10**9
# This many apps are ready for each second of the deployments workload. Raise it for a machine that is faster.
APPS_PER_SECOND = int(os.environ.get("APPS_PER_SECOND", "2000"))
WARM_UP_DEPLOYMENTS = 64


class NewApps:
    """Apps that have never been published, each with the client that may publish it."""

    def __init__(self, operator: AsyncClient, clients: dict[str, AsyncClient]) -> None:
        self._operator, self._tenants_in_turn = operator, itertools.cycle(clients.items())
        self._ready: deque[tuple[AsyncClient, str]] = deque()

    async def prepare(self, count: int) -> None:
        await by_callers([self._add] * (count - len(self._ready)))

    async def _add(self) -> None:
        (tenant, client), app = next(self._tenants_in_turn), uuid.uuid4().hex
        if tenant:
            await self._operator.update_app(app, tenant=tenant)
        self._ready.append((client, app))

    def take(self) -> tuple[AsyncClient, str]:
        assert self._ready, "The callers have used every app that was prepared. Raise APPS_PER_SECOND."
        return self._ready.popleft()


async def set_up(rig: Rig, replica: Process) -> NewApps:
    channel = rig.channel(replica)  # All callers share one connection, however many keys they have.
    operator = AsyncClient(channel=channel, token=rig.token)
    clients = {}
    for tenant in (f"tenant-{number}" for number in range(TENANTS)):
        await operator.set_limits(dict.fromkeys(LIMIT_NAMES, GENEROUS), tenant=tenant)
        key = await operator.create_key("publish", tenant=tenant)
        clients[tenant] = AsyncClient(channel=channel, token=key.secret)
    return NewApps(operator, clients or {"": operator})


async def deployments(apps: NewApps) -> Figures:
    await apps.prepare(math.ceil(SECONDS * APPS_PER_SECOND))
    return await closed_loop(lambda: deploy(*apps.take()), 32, SERVER_PID)


async def refusals(apps: NewApps) -> Figures:
    await apps.prepare(1)
    return await losers(*apps.take())


async def lines(apps: NewApps) -> Figures:
    await apps.prepare(1)
    client, app = apps.take()
    return await stream(client, client, 300_000, 0, 1, app=app)


async def main() -> None:
    async with Rig() as rig:
        apps = await set_up(rig, await rig.replica())
        await apps.prepare(WARM_UP_DEPLOYMENTS)
        await asyncio.gather(*(deploy(*apps.take()) for _ in range(WARM_UP_DEPLOYMENTS)))
        workloads = {"w1_32": partial(deployments, apps), "w2": partial(refusals, apps), "w3": partial(lines, apps)}
        await report({"peer": "shiponce", "tenants": str(TENANTS)}, workloads, SERVER_PID)
        # A side that left out the keys or the limits would look faster than it is.
        with_keys = await rig.sql("SELECT count(*) FROM shiponce.deployments WHERE credential LIKE 'key-%'")
        counted = await rig.sql("SELECT count(*) FROM shiponce.recent_publishes")
        started = await rig.sql("SELECT count(*) FROM shiponce.deployments")
        assert with_keys == counted == (started if TENANTS else 0), (with_keys, counted, started)


if __name__ == "__main__":
    uvloop.run(main())
