"""URLs as providers and ORMs print them, against a server that speaks TLS."""

import os

import pytest

from shiponce.dev.postgres import Postgres
from shiponce.problems import SetupError
from shiponce.publish.schema_setup import prepare_schema
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.connections import session
from tests.support.certificates import certificate
from tests.support.ports import free_port
from tests.support.programs import execute_sql


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """The server's URL, and its certificate."""
    folder = tmp_path_factory.mktemp("tls")
    with Postgres(folder, free_port()) as server:
        cluster = folder / "postgres" / "cluster"
        files = certificate(cluster, "server")
        for file in files:
            file.chmod(0o600)
            os.chown(file, cluster.stat().st_uid, -1)
        execute_sql(server.url(), "ALTER SYSTEM SET ssl = on")
        server.stop()
        server.start()
        yield server.url().replace("postgresql:", "postgres:"), files[0]


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require",
        "sslmode=require&channel_binding=require&options=-c%20lock_timeout%3D5s",
        "sslmode=verify-full&sslrootcert={certificate}",
        "sslmode=verify-full&sslrootcert=system",
        "sslrootcert=system",
        "sslmode=require&schema=public&pgbouncer=true&connection_limit=1&pool_timeout=20",
        "sslmode=require&keepalives=1&keepalives_idle=30&target_session_attrs=read-write",
    ],
)
async def test_it_connects_with_tls(secure, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", str(secure[1]))
    url = f"{secure[0]}?{query.format(certificate=secure[1])}"
    await prepare_schema(PublishSettings(database_url=url), apply=True, wait_seconds=0)
    async with session(url) as connection:
        assert await connection.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@pytest.mark.parametrize("query", ["sslmode=verify-full&sslrootcert=system", "sslrootcert=system"])
async def test_the_systems_authorities_are_really_checked(secure, tmp_path, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate(tmp_path, "another")[0]))
    with pytest.raises(SetupError, match="certificate verify failed"):
        await prepare_schema(PublishSettings(database_url=f"{secure[0]}?{query}"), apply=True, wait_seconds=0)


async def test_an_option_that_the_server_lacks_is_named(secure):
    with pytest.raises(SetupError, match=r'"colour".*SHIPONCE_DATABASE_URL'):
        await prepare_schema(PublishSettings(database_url=f"{secure[0]}?colour=red"), apply=True, wait_seconds=0)
