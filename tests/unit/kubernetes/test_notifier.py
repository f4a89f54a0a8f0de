import asyncio

import pytest

from shiponce.orchestrator.kubernetes import notifier


@pytest.mark.parametrize("turns", range(4))
async def test_a_caller_that_hangs_up_as_its_app_changes_stops_driving_the_work(turns):
    change = asyncio.Event()
    waiting = asyncio.create_task(notifier.wait(change, 600))
    for _ in range(3):
        await asyncio.sleep(0)
    change.set()
    for _ in range(turns):  # The cancel lands at each step of the wake-up.
        await asyncio.sleep(0)
    was_in_time = waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled() == was_in_time
