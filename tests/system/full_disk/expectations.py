"""What the tests of both back ends expect of a full disk."""

import pytest

from shiponce.v1.deployment_pb2 import FAILURE_KIND_PLATFORM

# The fault suite fills a tmpfs.
on_every_kind_of_full_disk = pytest.mark.parametrize(
    ("disk", "resource"), [("ext4", "blocks"), ("ext4", "inodes")], indirect=["disk"]
)


async def fails_for_the_disk(call):
    failure = (await call.until()).last.failure
    assert failure.kind == FAILURE_KIND_PLATFORM and "disk is full" in failure.message, (call.lines, call.last)
