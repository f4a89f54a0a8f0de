"""No background task ends unnoticed."""

import asyncio

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from shiponce import background
from shiponce.background import FAILURES_TO_REPORT, BackgroundTasks
from tests.support.waiting import eventually


@pytest.fixture
async def tasks(monkeypatch):
    monkeypatch.setattr(background, "RESTART_SECONDS", 0)
    async with BackgroundTasks() as tasks:
        yield tasks


def failures_of(name):
    return REGISTRY.get_sample_value("shiponce_background_task_failures_total", {"task": name})


async def raise_an_error():
    raise RuntimeError("a bug")


async def await_a_cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.parametrize("fail", [raise_an_error, await_a_cancelled_future])
async def test_a_task_that_fails_is_logged_counted_and_restarted(tasks, fail):
    runs = []

    async def fail_twice():
        runs.append(None)
        if len(runs) <= 2:
            await fail()

    with capture_logs() as logs:
        tasks.start(fail.__name__, fail_twice)
        assert failures_of(fail.__name__) == 0
        await eventually(lambda: len(runs) == 3)
    assert [(entry["task"], entry["exc_info"]) for entry in logs] == [(fail.__name__, True)] * 2
    assert failures_of(fail.__name__) == 2
    assert tasks.failing() == []


async def test_a_task_keeps_failing_only_while_its_failures_are_recent(tasks, monkeypatch):
    tasks.start("broken", raise_an_error)
    tasks.start("working", asyncio.Event().wait)
    assert await eventually(tasks.failing) == ["broken"]
    await tasks.stop("broken")
    monkeypatch.setattr(background, "FAILURE_WINDOW_SECONDS", 0)
    assert tasks.failing() == []


async def test_failures_of_single_items_count_like_those_of_a_task(tasks):
    with capture_logs() as logs:
        for item in range(FAILURES_TO_REPORT):
            assert tasks.failing() == []
            tasks.report_failure("items", item=item)
    assert tasks.failing() == ["items"]
    assert failures_of("items") == FAILURES_TO_REPORT
    assert [entry["item"] for entry in logs] == list(range(FAILURES_TO_REPORT))


async def test_leaving_the_block_ends_every_task_and_counts_no_failure():
    started, ended = asyncio.Event(), asyncio.Event()

    async def run():
        started.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    async with BackgroundTasks() as tasks:
        tasks.start("endless", run)
        await started.wait()
    assert ended.is_set()
    assert failures_of("endless") == 0
