"""Living in somebody else's PostgreSQL."""

import asyncio
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import create_async_engine

from shiponce.problems import SetupError
from shiponce.publish import store
from shiponce.publish.schema_setup import migrate
from shiponce.publish.store.connections import session
from shiponce.publish.store.database import Database
from shiponce.publish.store.schema import metadata
from shiponce.publish.store.statements import SqlFile, compile_statement
from tests.integration.publish.statements import STATEMENTS
from tests.support.cluster import state

DEFINITIONS = """
    SELECT format('%s.%s %s %s %s %s', table_name, column_name, data_type, collation_name, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = $1
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = to_regnamespace($1)
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = $1
"""


async def test_the_migrations_make_the_schema(cluster):
    await migrate(cluster.settings(database_schema="migrated"))
    await cluster.sql("CREATE SCHEMA declared")
    engine = create_async_engine(cluster.database_url.replace("postgresql:", "postgresql+asyncpg:"))
    async with engine.execution_options(schema_translate_map={None: "declared"}).begin() as connection:
        await connection.run_sync(metadata.create_all)
    await engine.dispose()

    async def definitions(schema):
        rows = await cluster.sql(DEFINITIONS, schema)
        return {row[0].replace(f"{schema}.", "") for row in rows if "alembic_version" not in row[0]}

    assert await definitions("migrated") == await definitions("declared") != set()


async def test_replicas_start_together_on_an_empty_database(cluster):
    replicas = await asyncio.gather(*(cluster.replica() for _ in range(4)))
    assert state(await replicas[3].deploy()) == "SUCCEEDED"


async def test_connections_that_open_together_all_prepare_their_statements(cluster):
    database = Database(cluster.settings(), "test")
    await database.open()
    probe = select(func.current_setting("plan_cache_mode"), func.pg_sleep(0.05))
    rows = await asyncio.gather(*(database.first_row(probe) for _ in range(8)))
    database.close()
    assert {row[0] for row in rows} == {"force_generic_plan"}


async def test_migration_at_start_can_be_turned_off(cluster):
    with pytest.raises(SetupError, match="shiponce migrate"):
        await cluster.replica(migrate_at_start=False)
    await migrate(cluster.settings())
    assert state(await (await cluster.replica(migrate_at_start=False)).deploy()) == "SUCCEEDED"
    await cluster.sql("UPDATE alembic_version SET version_num = 'newer'")
    with pytest.raises(SetupError, match="Upgrade shiponce"):
        await cluster.replica()


async def test_a_user_with_one_schema_beside_the_platforms_own_tables(cluster):
    user, parts = f"tenant_{secrets.token_hex(4)}", urlsplit(cluster.database_url)
    await cluster.sql("CREATE TABLE public.deployments (theirs int)")
    await cluster.sql("CREATE TABLE public.alembic_version AS SELECT 'theirs' AS version_num")
    await cluster.sql(f"CREATE USER {user} PASSWORD 'p@ss/word'")
    url = f"postgres://{user}:p%40ss%2Fword@{parts.hostname}:{parts.port}{parts.path}"
    url += "?sslmode=prefer&channel_binding=prefer&connect_timeout=10&application_name=shiponce"
    with pytest.raises(SetupError, match="Have the schema user created"):
        await cluster.replica(database_url=url, database_schema="user")
    await cluster.sql('CREATE SCHEMA "user"')
    await cluster.sql(f'GRANT USAGE, CREATE ON SCHEMA "user" TO {user}')
    assert state(await (await cluster.replica(database_url=url, database_schema="user")).deploy()) == "SUCCEEDED"
    assert [tuple(row) for row in await cluster.sql("TABLE public.alembic_version")] == [("theirs",)]


async def test_every_statement_prepares_against_the_migrated_schema_whatever_the_search_path(cluster):
    await migrate(cluster.settings(database_schema="own"))
    async with session(cluster.database_url) as connection:
        await connection.execute("SET search_path = ''")
        for name, statement in STATEMENTS.items():
            compiled = compile_statement(statement, "own")
            prepared = await connection.prepare(compiled.sql)
            assert len(prepared.get_parameters()) == len(compiled.parameter_names), name


def test_every_sql_file_is_one_of_those_statements():
    files = {file.stem for file in (Path(store.__file__).parent / "sql").iterdir()}
    assert files == {one.name for one in STATEMENTS.values() if isinstance(one, SqlFile)} != set()


async def test_a_wrong_url_says_what_to_check(cluster):
    url, parts = cluster.database_url, urlsplit(cluster.database_url)
    for wrong in (url + "x", url.replace(parts.password, "x"), url + "?sslmode=x", url.replace(f":{parts.port}", ":x")):
        with pytest.raises(SetupError, match="SHIPONCE_DATABASE_URL"):
            await cluster.replica(database_url=wrong)
