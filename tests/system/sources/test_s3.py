"""The source store, on a real S3 server."""

import hashlib
import io
import os
import random

import pytest
from obstore.store import S3Store

from shiponce.sources.store import SourceStore, StoreError
from tests.support.seaweed import BUCKET, s3_server

URL = f"s3://{BUCKET}/prefix"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in server.items():
        monkeypatch.setenv(name, value)


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.mark.parametrize("size", [1, 20 << 20], ids=["one part", "three parts"])
async def test_what_one_replica_puts_another_fetches(size):
    data = random.Random(size).randbytes(size)
    for _ in range(2):
        await SourceStore(URL).put(digest_of(data), io.BytesIO(data))
    await SourceStore(URL).fetch(digest_of(data), fetched := io.BytesIO())
    assert fetched.getvalue() == data
    assert S3Store(BUCKET).head(f"prefix/sha256/{hashlib.sha256(data).hexdigest()}")["size"] == size


async def test_a_deleted_source_is_missing_and_can_be_deleted_again():
    store, digest = SourceStore(URL), digest_of(b"old")
    await store.put(digest, io.BytesIO(b"old"))
    await store.delete(digest)
    await store.delete(digest)
    with pytest.raises(StoreError, match="not in the store"):
        await store.fetch(digest, io.BytesIO())


async def test_a_damaged_source_is_refused():
    await SourceStore(URL).put(digest_of(b"whole"), io.BytesIO(b"whol"))
    with pytest.raises(StoreError, match="damaged"):
        await SourceStore(URL).fetch(digest_of(b"whole"), io.BytesIO())


async def test_a_wrong_key_is_an_error_of_one_line_without_the_key(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-dummy")
    with pytest.raises(StoreError) as error:
        await SourceStore(URL).put(digest_of(b"x"), io.BytesIO(b"x"))
    assert "\n" not in str(error.value) and "wrong-dummy" not in str(error.value)
