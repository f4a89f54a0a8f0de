"""Checks or migrates the schema at start-up, and words each failure so that an operator can act on it."""

import asyncio

import asyncpg
import structlog

from shiponce.problems import SetupError
from shiponce.publish.backoff import backoff
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import migrations
from shiponce.publish.store.connections import DatabaseUnavailable, RowLocked

log = structlog.get_logger()

DATABASE_WAIT_SECONDS = 30
# At start-up these most likely come from a mistake in the URL, so waiting would not help.
_SIGNS_OF_A_WRONG_URL = (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InvalidCatalogNameError, ValueError)


async def migrate(settings: PublishSettings) -> None:
    """What `shiponce migrate` does."""
    settings.require("database_url")
    await prepare_schema(settings, apply=True)


async def prepare_schema(settings: PublishSettings, apply: bool, wait_seconds: float = DATABASE_WAIT_SECONDS) -> None:
    """Applies pending migrations or, without `apply`, checks that there are none. Raises SetupError if it cannot."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait_seconds
    waits = backoff()
    logged_cause = None
    while True:
        try:
            return await migrations.migrate(settings, apply)
        except ValueError as error:  # Its text is not shown, because it may quote the password.
            advice = "Write it as postgresql://user:password@host:5432/database, with the password percent-encoded."
            raise SetupError(f"SHIPONCE_DATABASE_URL is malformed. {advice}") from error
        except (asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
            advice = "Remove that option from SHIPONCE_DATABASE_URL, or correct it."
            raise SetupError(f"The database refused: {error}. {advice}") from error
        except asyncpg.InsufficientPrivilegeError as error:
            advice = f"Have the schema {settings.database_schema} created and owned by this user, then start again."
            raise SetupError(f"The database refused: {error}. {advice}") from error
        except DatabaseUnavailable as error:
            if isinstance(error, RowLocked) and loop.time() > deadline:
                advice = "End the open transaction that uses shiponce's tables (see pg_stat_activity), then try again."
                raise SetupError(f"Cannot migrate the database: a table stays locked. {advice}") from error
            if isinstance(error.__cause__, _SIGNS_OF_A_WRONG_URL) or loop.time() > deadline:
                advice = "Check that it runs, and that SHIPONCE_DATABASE_URL is right."
                raise SetupError(f"Cannot reach the database: {error.cause}. {advice}") from error
            if error.cause != logged_cause:
                logged_cause = error.cause
                log.warning("waiting for the database", cause=error.cause)
            await asyncio.sleep(next(waits))
