"""Who waits for a shared statement, and who does not."""

import asyncio

import pytest

from shiponce.publish.store import batches
from shiponce.publish.store.reads import AppLookup


@pytest.fixture
def ask(replica, monkeypatch):
    """Whoever waits for the clock now waits for ever."""
    monkeypatch.setattr(batches, "GATHER_SECONDS", 3600)
    reads = replica.parts.admission.app_reads

    async def ask(callers):
        async with asyncio.timeout(60):
            answers = await asyncio.gather(*(reads.submit(AppLookup(f"app-{n}")) for n in range(callers)))
        return [row["n"] for (row,) in answers]  # each caller's place in its statement

    return ask


async def test_a_lone_caller_waits_for_nobody(ask):
    assert [await ask(1) for _ in range(3)] == [[1]] * 3


async def test_a_crowd_shares_one_statement_and_does_not_wait_once_it_is_large_enough(ask):
    places = list(range(1, batches.GATHER_ITEMS + 1))
    assert [await ask(len(places)) for _ in range(3)] == [places] * 3


@pytest.mark.parametrize("slugs", [(None, None, None), (None, "shop", None)])
async def test_each_caller_gets_its_own_row_whether_a_field_is_none_for_all_or_for_some(replica, slugs):
    await replica.publish("shop", slug="shop")
    reads = replica.parts.admission.app_reads
    answers = await asyncio.gather(*(reads.submit(AppLookup("other", slug=slug)) for slug in slugs))
    assert [(row["n"], row["slug_owner"]) for (row,) in answers] == list(enumerate(slugs, start=1))
