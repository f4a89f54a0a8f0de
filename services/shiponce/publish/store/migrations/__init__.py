"""Brings the service's own schema up to date, with Alembic."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, func, inspect, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.schema import CreateSchema

from shiponce.problems import SetupError
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.connections import session


class MigrationsPending(SetupError):
    """The schema is older than this version of shiponce needs."""


async def migrate(settings: PublishSettings, apply: bool = True) -> None:
    """Without `apply`, it only checks for pending migrations. It raises DatabaseUnavailable if a retry may work."""
    async with session(settings.database_url) as driver:

        async def connected() -> object:
            return driver

        # A pooler in transaction mode can carry one transaction, but only if its statements have no names.
        unnamed = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": lambda: ""}
        options = {"async_creator_fn": connected, **unnamed}
        engine = create_async_engine("postgresql+asyncpg://", poolclass=NullPool, connect_args=options)
        try:
            async with engine.begin() as connection:
                await connection.run_sync(_upgrade, settings.database_schema, apply)
        except DBAPIError as error:
            # SQLAlchemy wraps the driver's error twice. Callers tell failures apart by the driver's own classes.
            driver_error = error.orig.__cause__ if error.orig else None
            raise driver_error or error from None


def _upgrade(connection: Connection, schema: str, apply: bool) -> None:
    config = Config(attributes={"connection": connection, "schema": schema})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    # The newest revision comes first.
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection, opts={"version_table_schema": schema}).get_current_revision()
    if current == known[0]:
        return
    if current is not None and current not in known:
        raise SetupError(
            f"The schema {schema} is at version {current}, which this shiponce does not know. Upgrade shiponce or, "
            "if the schema is another program's, choose another SHIPONCE_DATABASE_SCHEMA."
        )
    if not apply:
        raise MigrationsPending(f"The schema {schema} is not up to date. Run `shiponce migrate`, then start again.")
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
    # Replicas that start together take turns, and the later ones find nothing to do.
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(f"shiponce {schema}"))))
    if not inspect(connection).has_schema(schema):  # IF NOT EXISTS would need the right to create schemas.
        connection.execute(CreateSchema(schema))
    connection.exec_driver_sql(f'SET LOCAL search_path = "{schema}"')
    # Running replicas queue behind a migration that waits for a table, so it gives up soon, and is tried again.
    # It waits for longer than a second, because only then does PostgreSQL cancel an autovacuum that is in the way.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
    command.upgrade(config, "head")
