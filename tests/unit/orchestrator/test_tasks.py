import asyncio
import threading

from shiponce.orchestrator import tasks
from shiponce.orchestrator.tasks import RetriedTasks
from shiponce.orchestrator.threads import in_thread
from tests.support.waiting import eventually


async def test_a_task_is_reported_while_it_keeps_failing_and_not_after_it_succeeds(monkeypatch):
    monkeypatch.setattr(tasks, "RESTART_SECONDS", 0.001)
    retried, is_broken = RetriedTasks("test"), True

    async def run():
        if is_broken:
            raise RuntimeError("broken")

    task = retried.start("shop", run)
    assert await eventually(retried.failing) == ["test: shop"]
    is_broken = False
    await task
    assert not retried.failing()


async def test_requests_that_arrive_during_a_call_become_one_further_call():
    retried, may_finish, calls = RetriedTasks("test"), asyncio.Event(), []

    async def run():
        calls.append("call")
        await may_finish.wait()

    task = retried.start("shop", run)
    await eventually(lambda: calls)
    assert [retried.start("shop", run) for _ in range(3)] == [task] * 3
    may_finish.set()
    await task
    assert len(calls) == 2


async def test_closing_cancels_a_task_that_hangs():
    retried = RetriedTasks("test")
    task = retried.start("shop", asyncio.Event().wait)
    await retried.close(grace_seconds=0.01)
    assert task.cancelled()


async def test_many_blocked_calls_do_not_delay_another():
    unblock = threading.Event()
    blocked = asyncio.gather(*(in_thread(unblock.wait) for _ in range(40)))  # asyncio's own pool has at most 32.
    other = asyncio.create_task(in_thread(int))
    try:
        await eventually(other.done)
    finally:
        unblock.set()
        await blocked
