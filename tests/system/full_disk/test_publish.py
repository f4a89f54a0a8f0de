"""A Publish replica whose source store is full."""

import random

import grpc
import pytest

from tests.support.small_disk import filled


@pytest.mark.parametrize("resource", ["blocks", "inodes"])
async def test_an_upload_says_that_the_disk_is_full(cluster, disk, resource):
    replica = await cluster.replica(source_store=(disk / "sources").as_uri())
    small, large = [b"small"], [random.randbytes(1 << 20)] * 20  # The store takes the large one in several parts.
    with filled(disk, resource):
        for chunks in (small, large):
            with pytest.raises(grpc.aio.AioRpcError, match="disk is full"):
                await replica.upload(*chunks)
        assert not [path for path in (disk / "sources").rglob("*") if path.is_file()]
    assert (await replica.upload(*large)).archive_digest
