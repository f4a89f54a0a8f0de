"""The seeded schedule of faults, and how each is done and undone."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from typing import NamedTuple

from tests.chaos import host_faults
from tests.chaos.history import Fault
from tests.chaos.world import TTL_SECONDS

AT_ONCE = 3
# How long a trap waits for its statement before it takes any other.
TRAP_SECONDS = 2
# What the arguments of each kind of write hold: a claim, lines, and the two state changes that matter most.
WRITES = (b"call-", b'"line ', b"RELEASING", b"SUCCEEDED")

# The schedule deals from this deck, so a run of that many faults has every kind.
DECK = (
    *((target, kind) for target in ("publish", "orchestrator", "database") for kind in ("kill", "stop", "freeze")),
    ("publish", "kill"),
    ("publish", "freeze"),
    ("database", "outage"),
    *(
        (link, kind)
        for link in ("publish-database", "publish-orchestrator", "caller-publish")
        for kind in ("cut", "stall")
    ),
    *2 * (("statement", "cut inside its transaction"), ("statement", "reply lost"), ("statement", "delivered late")),
    *(("receiver", kind) for kind in ("refuses", "hangs up", "hangs")),
    ("disk", "no blocks"),
    ("disk", "no inodes"),
    ("data folder", "replaced"),
)


class Planned(NamedTuple):
    target: str
    kind: str
    replica: int
    seconds: float
    marker: bytes


def schedule(random, count, replicas, can_fill_disk):
    cards, deck = [], [card for card in DECK if can_fill_disk or card[0] != "disk"]
    while len(cards) < count:
        cards += random.sample(deck, len(deck))
    planned = []
    for target, kind in cards[:count]:
        # Some are over before a claim expires, and some not.
        seconds = TTL_SECONDS * (random.uniform(1.5, 3) if kind == "outage" else random.choice([0.1, 0.5, 1.2, 2]))
        planned.append(Planned(target, kind, random.randrange(replicas), seconds, random.choice(WRITES)))
    return planned


class Faults:
    def __init__(self, world, callers):
        self._world, self._callers = world, callers
        self._busy = defaultdict(asyncio.Lock)

    async def run(self, planned, is_due):
        """Starts each once `is_due(its number)`. Several overlap, but never two on one part."""
        slots = asyncio.Semaphore(AT_ONCE)
        async with asyncio.TaskGroup() as group:
            for number, fault in enumerate(planned):
                while not is_due(number) and not self._world.history.given_up:
                    await asyncio.sleep(0.05)
                if self._world.history.given_up:
                    return
                await slots.acquire()
                group.create_task(self._inflict(fault)).add_done_callback(lambda _: slots.release())

    async def _inflict(self, fault):
        world = self._world
        if fault.target == "receiver":
            async with self._busy["receiver"], self._recorded(fault):
                world.receiver.fault = fault.kind
                await asyncio.sleep(fault.seconds)
                world.receiver.fault = ""
        elif fault.target == "disk":
            async with self._busy["disk"]:
                await host_faults.publish_spare_app(world, self._callers)
                async with self._recorded(fault):
                    await host_faults.fill_disk(world, self._callers, fault.kind.removeprefix("no "), fault.seconds)
        elif fault.target == "data folder":
            async with self._busy["disk"], self._busy[world.stack.orchestrator], self._recorded(fault):
                await asyncio.to_thread(host_faults.replace_data_folder, world.stack)
        else:
            if fault.target == "orchestrator" and fault.kind != "freeze":
                await host_faults.start_slow_build(world, self._callers)
            await self._on_part(fault)

    @asynccontextmanager
    async def _recorded(self, fault):
        began = time.time()
        yield
        self._world.history.faults.append(Fault(fault.target, fault.kind, began, time.time()))

    async def _on_part(self, fault):
        stack, replica = self._world.stack, self._world.replicas[fault.replica]
        processes = {
            "publish": (replica.service, replica.start),
            "orchestrator": (stack.orchestrator, stack.orchestrator.start),
            "database": (stack.database, stack.database.start),
        }
        links = {
            "publish-database": replica.database,
            "publish-orchestrator": replica.orchestrator,
            "caller-publish": replica.callers,
        }
        part, start = processes.get(fault.target, (links.get(fault.target), None))
        async with self._busy[part], self._recorded(fault):
            if start:
                await _on_process(part, start, fault)
            elif part:
                await _on_link(part, fault)
            else:
                await self._on_statement(fault)

    async def _on_statement(self, fault):
        """Goes on until it has had its effect on a write, so that none is counted that did nothing."""
        markers = [fault.marker]
        while not self._world.history.given_up:
            traps = [replica.database.catch(marker) for replica in self._world.replicas for marker in markers]
            await asyncio.wait(traps, timeout=TRAP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            caught = [trap.result() for trap in traps if not trap.cancel()]
            if any(await asyncio.gather(*(_on_write(statement, fault) for statement in caught))):
                return
            markers = WRITES


async def _on_process(process, start, fault):
    if process.process.poll() is not None:
        raise process.failure("ended by itself")
    if fault.kind == "freeze":
        await asyncio.to_thread(process.freeze)
        await asyncio.sleep(fault.seconds)
        await asyncio.to_thread(process.thaw)
    else:
        await asyncio.to_thread(process.stop if fault.kind == "stop" else process.kill)
        await asyncio.sleep(fault.seconds if fault.kind == "outage" else fault.seconds / 4)
        await asyncio.to_thread(start)


async def _on_link(link, fault):
    if fault.kind == "cut":
        link.cut()
    else:
        link.stall()
        await asyncio.sleep(fault.seconds)
        link.resume()


async def _on_write(statement, fault):
    if fault.kind == "cut inside its transaction":
        return await statement.cut_inside_transaction()
    if fault.kind == "delivered late":
        statement.cut_off_sender()
        await asyncio.sleep(fault.seconds)
    return await statement.commit_unheard()
