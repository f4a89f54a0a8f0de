import asyncio

import pytest

from shiponce.orchestrator.turns import Turns


class Queue:
    """Holds a turn for each name, from `join` until `leave`."""

    def __init__(self, *limits):
        self.turns, self.running, self.tasks, self.waited = Turns(*limits), {}, {}, []

    async def join(self, names, is_running=False):
        async def hold(name):
            async with self.turns.take(lambda: self.waited.append(name), is_running) as self.running[name]:
                await asyncio.Event().wait()

        self.tasks |= {name: asyncio.create_task(hold(name)) for name in names}
        await self.settle()

    async def leave(self, names):
        for name in names:
            self.tasks.pop(name).cancel()
            self.running.pop(name, None)
        await self.settle()

    async def settle(self):
        for _ in range(3):
            await asyncio.sleep(0)


@pytest.fixture
async def queue():
    queue = Queue(2, 1)
    yield queue
    await queue.leave(list(queue.tasks))


async def test_turns_go_in_order_and_skip_those_who_left(queue):
    await queue.join("abcde")
    assert (list(queue.running), queue.waited) == (["a", "b"], ["c", "d", "e"])
    await queue.leave("ac")  # The turn passes to c in the moment in which c leaves.
    assert list(queue.running) == ["b", "d"]


async def test_work_that_runs_already_counts_even_above_the_limit(queue):
    await queue.join("abc", is_running=True)
    await queue.join("d")
    await queue.leave("a")
    assert list(queue.running) == ["b", "c"]
    await queue.leave("b")
    assert list(queue.running) == ["c", "d"]


async def test_work_without_weight_makes_room_up_to_the_bound_and_can_count_again(queue):
    await queue.join("abcd")
    for name in "ab":
        queue.running[name].set_weight(0)
    await queue.settle()
    assert list(queue.running) == ["a", "b", "c"]
    queue.running["b"].set_weight(1)
    await queue.leave("a")
    assert list(queue.running) == ["b", "c"]
