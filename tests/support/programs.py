"""The real programs that tests run."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import pytest

from shiponce import programs
from shiponce.problems import SetupError


def need(name):
    """The path of a program, fetched if shiponce knows how. Without it the test skips, or in CI fails."""
    if name in programs.PROGRAMS:
        try:
            return programs.find(name)
        except SetupError as error:
            unavailable(str(error))
    if found := shutil.which(name):
        return Path(found)
    return unavailable(f"This test needs `{name}` on PATH.")


def unavailable(reason):
    """Skips a test that this machine cannot run, except in CI, which must run them all."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def execute_sql(url, statement, *arguments):
    """Runs one statement and returns its rows. It blocks, and works inside an event loop too."""

    async def execute():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, execute()).result()
