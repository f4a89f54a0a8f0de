"""URLs as providers and ORMs print them, against a server that speaks TLS."""

import asyncio
import os
import struct

import pytest

from shiponce.dev.postgres import Postgres
from shiponce.problems import SetupError
from shiponce.publish.schema_setup import prepare_schema
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.connections import is_pooled, session
from shiponce.publish.store.urls import names_a_pooler
from tests.support.certificates import certificate
from tests.support.cluster import refusal, state
from tests.support.ports import free_port
from tests.support.programs import execute_sql
from tests.support.waiting import eventually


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
        "ssl=true",
        "ssl=1",
        "ssl=verify-full&sslrootcert={certificate}",
        "ssl=false&sslmode=require",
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


@pytest.mark.parametrize("query", ["ssl=false", "ssl=0", "ssl=False", "ssl=disable", "sslmode=disable&ssl=true"])
async def test_tls_can_be_turned_off(secure, query):
    async with session(f"{secure[0]}?{query}") as connection:
        assert not await connection.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@pytest.mark.parametrize(("query", "message"), [("ssl=true", "rejected SSL"), ("ssl=maybe", "must be one of")])
async def test_ssl_never_falls_back_to_plain_text(database_url, query, message):
    with pytest.raises(SetupError, match=message):
        await prepare_schema(PublishSettings(database_url=f"{database_url}?{query}"), apply=True, wait_seconds=0)


@pytest.mark.parametrize(
    ("rest", "is_pooler"),
    [
        ("ep-calm-sea-12-pooler.us-east-2.aws.neon.tech/db?sslmode=require", True),
        ("ep-calm-sea-12.us-east-2.aws.neon.tech/db?sslmode=require", False),
        ("us-east-2.aws.neon.tech/db?options=endpoint%3Dep-calm-sea-12-pooler", True),
        ("us-east-2.aws.neon.tech/db?options=endpoint=ep-calm-sea-12-pooler%20-c%20jit=off", True),
        ("us-east-2.aws.neon.tech/db?options=endpoint%3Dep-calm-sea-12", False),
        ("aws-0-eu-west-1.pooler.supabase.com:6543/postgres", True),
        ("db.abcdef.supabase.co:6543/postgres", True),
        ("db.abcdef.supabase.co:5432/postgres", False),
        ("db.example.com:6543/postgres", False),
        ("db.my-pooler.example.com/my-pooler", False),
        ("one:5432,DB-Pooler:5432/db", True),
        ("[::1]:5432/db?pgbouncer=true", True),
        ("[::1]:5432/db?pgbouncer=false", False),
    ],
)
def test_a_providers_pooler_is_known_by_its_url(rest, is_pooler):
    assert names_a_pooler(f"postgresql://my-pooler:secret@{rest}") == is_pooler


async def test_a_pooler_that_reports_the_real_process_id_gets_no_session_state(cluster):
    async with session(cluster.database_url) as connection:
        assert not await is_pooled(cluster.database_url, connection)
    replica = await cluster.replica(database_url=f"{cluster.database_url}?pgbouncer=true")
    assert state(await replica.deploy()) == "SUCCEEDED"
    assert not replica.parts.notifier._is_listening
    async with replica.parts.database._pool.acquire() as connection:
        assert await connection.fetchval("SHOW enable_seqscan") == "on"
        assert not await connection.fetch("SELECT FROM pg_prepared_statements")


async def test_xx000_in_a_statement_is_an_outage_and_ends_that_connection(cluster, replica):
    await cluster.sql("CREATE SEQUENCE failed_process")  # A sequence keeps its value when the statement fails.
    await cluster.sql("""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM setval('shiponce.failed_process', pg_backend_pid());
            RAISE 'DbHandler exited' USING ERRCODE = 'XX000';
        END $$
    """)
    await cluster.sql("CREATE TRIGGER fail BEFORE INSERT ON deployments FOR EACH ROW EXECUTE FUNCTION fail()")
    await refusal(replica.publish(), "UNAVAILABLE")
    has_ended = "SELECT FROM failed_process WHERE is_called AND last_value NOT IN (SELECT pid FROM pg_stat_activity)"
    await eventually(lambda: cluster.sql(has_ended))
    await cluster.sql("DROP TRIGGER fail ON deployments")
    assert state(await replica.deploy()) == "SUCCEEDED"


async def test_xx000_while_connecting_is_reported_with_the_proxys_words():
    async def refuse(reader, writer):
        await reader.read(1024)
        fields = b"SFATAL\0CXX000\0MMax client connections reached\0\0"
        writer.write(b"E" + struct.pack("!i", len(fields) + 4) + fields)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", port := free_port()):
        settings = PublishSettings(database_url=f"postgresql://user@127.0.0.1:{port}/db?sslmode=disable")
        with pytest.raises(SetupError, match="Cannot reach the database: Max client connections reached"):
            await prepare_schema(settings, apply=True, wait_seconds=0)
