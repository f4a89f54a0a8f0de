"""The filtered listings, on a database that has APPS apps, a million by default. Usage: as ours.py."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

import uvloop

from filler import fill
from harness import REPS, Figures, by_callers, report
from ours import SERVER_PID, start
from rig import Process, Rig
from shiponce.v1 import publish_pb2 as wire
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_FAILED
from shiponce.v1.publish_pb2_grpc import PublishServiceStub

APPS = int(os.environ.get("APPS", "1000000"))
# The tenant, the failure and the label each belong to one app in so many, spread evenly over the database.
RARITY = 1000
RUNNING = 20
MARK = """
    WITH marked AS (
        SELECT deployments.id, project_id, kind
        FROM generate_series({rarity}, {count}, {rarity}) n,
            unnest('{{tenant,failure,label}}'::text[]) WITH ORDINALITY AS kinds (kind, place), shiponce.deployments
        WHERE deployments.id = 'dep-' || lpad(to_hex(n - place), 25, '0')),
    assigned AS (
        UPDATE shiponce.apps SET tenant = 'acme' FROM marked
        WHERE apps.project_id = marked.project_id AND kind = 'tenant'),
    never_live AS (
        UPDATE shiponce.apps SET url = NULL, live_deployment_id = NULL FROM marked
        WHERE apps.project_id = marked.project_id AND kind = 'failure'),
    failed AS (
        UPDATE shiponce.deployments SET state = 'FAILED', failure_kind = 'BUILD', url = NULL FROM marked
        WHERE deployments.id = marked.id AND kind = 'failure')
    UPDATE shiponce.deployments SET labels = '{{"plan": "gold"}}' FROM marked
    WHERE deployments.id = marked.id AND kind = 'label'
"""
Search = Callable[..., Awaitable[tuple[int, str]]]


async def time_searches(rig: Rig, replica: Process, count: int) -> Figures:
    """Takes a database that `fill` has given `count` apps, and first changes some of them for the filters to find."""
    await rig.sql(MARK.format(rarity=RARITY, count=count))
    await by_callers([partial(start, rig.client(replica), held="")] * RUNNING)
    await rig.sql("ANALYZE")
    await asyncio.sleep(1)  # The held deployments must have run for longer than their filter asks.
    text = await rig.sql(f"SELECT left(md5('{count // 2}'), 16)")  # The filler has put it in one app's name.
    filters = {
        "a rare text": ({"filter": {"text": text}}, 1),
        "a tenant": ({"filter": {"tenant": "acme"}}, count // RARITY),
        "state failed": ({}, count // RARITY),
        "a label": ({"filter": {"labels": {"plan": "gold"}}}, count // RARITY),
        "running longer than": ({"filter": {"running_longer_than": {"seconds": 1}}}, RUNNING),
    }
    stub, metadata = PublishServiceStub(rig.channel(replica)), (("authorization", f"Bearer {rig.token}"),)

    async def page(listing: str, **fields: object) -> tuple[int, str]:
        if listing == "apps":
            response = await stub.SearchApps(wire.SearchAppsRequest(**fields), metadata=metadata)
        else:
            response = await stub.SearchDeployments(wire.SearchDeploymentsRequest(**fields), metadata=metadata)
        return len(getattr(response, listing)), response.next_page_token

    only_failed = {"apps": {"condition": wire.APP_CONDITION_FAILED}, "deployments": {"state": DEPLOYMENT_STATE_FAILED}}
    figures = {}
    for listing, failed in only_failed.items():
        for name, (fields, matches) in filters.items():
            runs = [await time_search(partial(page, listing, **(fields or failed))) for _ in range(REPS)]
            assert {run["matches"] for run in runs} == {matches}, (listing, name, runs)
            figures |= {f"search/{listing}/{name}/{key}": median(run[key] for run in runs) for key in runs[0]}
    return figures


async def time_search(page: Search) -> Figures:
    """The first page has the default size. The whole search asks for the largest pages, as the SDK does."""
    began = time.monotonic()
    await page()
    first_ended, matches, pages, token = time.monotonic(), 0, 0, ""
    while token or not pages:
        found, token = await page(page_size=1000, page_token=token)
        matches, pages = matches + found, pages + 1
    first_ms, whole_ms = (first_ended - began) * 1e3, (time.monotonic() - first_ended) * 1e3
    return {"matches": matches, "first_page_ms": first_ms, "whole_ms": whole_ms, "pages": pages}


async def alone() -> Figures:
    async with Rig() as rig:
        replica = await rig.replica()
        await fill(rig, APPS)
        return await time_searches(rig, replica, APPS)


if __name__ == "__main__":
    uvloop.run(report({"peer": "scale"}, {"listings": alone}, SERVER_PID, once=("listings",)))
