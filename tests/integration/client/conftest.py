import asyncio
import inspect

import pytest

from shiponce.client import AsyncClient, Client
from tests.support.cluster import TOKEN


class Threaded:
    """A blocking client with the asyncio one's surface, so that each test runs on both."""

    def __init__(self, *arguments, **options):
        self._client = Client(*arguments, **options)

    def __getattr__(self, name):
        method = getattr(self._client, name)

        async def iterate(*arguments, **options):
            items = method(*arguments, **options)
            while (item := await asyncio.to_thread(next, items, None)) is not None:
                yield item

        async def call(*arguments, **options):
            return await asyncio.to_thread(method, *arguments, **options)

        return iterate if inspect.isgeneratorfunction(method) else call


@pytest.fixture(params=[Threaded, AsyncClient])
async def connect(request, replica):
    clients = []

    def connect(address=None, token=TOKEN, **options):
        clients.append(request.param(address or replica.address, token=token, **options))
        return clients[-1]

    yield connect
    for each in clients:
        await each.close()


@pytest.fixture
def client(connect):
    return connect()
