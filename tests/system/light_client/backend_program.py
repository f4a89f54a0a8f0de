"""A backend's use of the SDK, run in an environment that has the light client and nothing else of shiponce.

Its arguments are a folder to publish, and the modules that the backend imports beside the client.
"""

import asyncio
import importlib
import io
import pkgutil
import sys
import warnings
from pathlib import Path

folder, *neighbours = sys.argv[1:]
for name in neighbours:
    importlib.import_module(name)
# protobuf warns about generated code that it considers too old.
warnings.filterwarnings("error", category=UserWarning)

import shiponce.client  # noqa: E402
import shiponce.v1  # noqa: E402
from shiponce.client import AsyncClient, Client, InvalidArgument, LimitExceeded, SlugTaken, Source  # noqa: E402


def import_every_module():
    """The SDK imports some of its modules only when they are needed, and those too may need nothing more."""
    for package in (shiponce.client, shiponce.v1):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            assert Path(importlib.import_module(module.name).__file__).is_relative_to(sys.prefix)


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except shiponce.client.ShiponceError as error:
        return error
    raise AssertionError("The call succeeded.")


def use_blocking_client(client):
    lines, progress = [], []
    result = client.publish("shop", folder, default_slug="shop", on_progress=lambda *sizes: progress.append(sizes))
    outcome = client.follow(result, on_events=lambda _, events: lines.extend(each.log_line.text for each in events))
    assert outcome.succeeded and "building" in lines and progress[-1][0] == progress[-1][1] > 0
    assert [app.project_id for app in client.apps()] == ["shop"]
    assert client.create_token("shop", "watch", ttl_seconds=60).token
    assert [variable.name for variable in client.update_variables("shop", {"KEY": "value"})] == ["KEY"]

    taken = error_of(client.publish, "other", Source(reference="v1"), slug="shop")
    assert isinstance(taken, SlugTaken) and taken.slug == "shop"
    invalid = error_of(client.publish, "other", Source(reference="v1"), slug="Not a slug")
    assert isinstance(invalid, InvalidArgument) and invalid.field == "slug"
    assert isinstance(error_of(client.upload, io.BytesIO(bytes(3 << 20))), LimitExceeded)
    return outcome.deployment.source


async def use_async_client():
    async with AsyncClient() as client:
        source = await client.upload(folder)
        print("hold the next build", flush=True)
        await asyncio.to_thread(input)
        results = await asyncio.gather(*(client.publish("held", source, slug="held") for _ in range(3)))
        assert sorted(result.started for result in results) == [False, False, True]
        assert len({result.deployment_id for result in results}) == 1 and all(each.same_inputs for each in results)
        await client.cancel(results[0].deployment_id)
        events = [event async for event in client.watch(results[0].deployment_id)]
        assert shiponce.client.state_name(events[-1].state_change.state).upper() == "CANCELLED"
        return source


import_every_module()
with Client() as blocking_client:
    uploaded = use_blocking_client(blocking_client)
assert asyncio.run(use_async_client()) == uploaded
print(uploaded.archive_digest)
