"""The database that the platform already has: its own tables, behind PgBouncer in transaction mode."""

import asyncio
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import asyncpg

from shiponce.dev.postgres import Postgres, unused_port
from shiponce.dev.service import is_listening

THEIR_TABLES = """
CREATE TABLE deployments AS SELECT 'a row of theirs' AS note;
CREATE TABLE alembic_version AS SELECT 'their revision' AS version_num;
"""
# All that shiponce needs from an administrator.
GRANTS = """
CREATE USER publisher PASSWORD '{password}';
CREATE SCHEMA shiponce AUTHORIZATION publisher;
"""
PGBOUNCER = """
[databases]
platform = host=127.0.0.1 port={server_port} dbname=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 4
auth_type = scram-sha-256
auth_file = users
"""


class Database:
    def __init__(self, admin_url: str, pooled_url: str) -> None:
        self.pooled_url = pooled_url
        self._admin_url = admin_url

    def their_rows(self) -> list[str]:
        query = "TABLE public.deployments UNION ALL TABLE public.alembic_version"
        return [row[0] for row in asyncio.run(_sql(self._admin_url, query))]


@contextmanager
def existing_database(folder: Path, pgbouncer: str) -> Iterator[Database]:
    password, port, pooler = secrets.token_hex(16), unused_port(), folder / "pgbouncer"
    with Postgres(folder) as server:
        asyncio.run(
            _sql(server.url(), *filter(str.strip, (THEIR_TABLES + GRANTS.format(password=password)).split(";")))
        )
        pooler.mkdir(mode=0o700)
        (pooler / "users").write_text(f'"publisher" "{password}"\n')
        (pooler / "pgbouncer.ini").write_text(PGBOUNCER.format(server_port=server.port, port=port))
        command = [pgbouncer, "--quiet", "pgbouncer.ini"]
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(pooler, "nobody")
            command += ["--user", "nobody"]
        with subprocess.Popen(command, cwd=pooler) as process:
            try:
                while not is_listening(f"127.0.0.1:{port}"):
                    if process.poll() is not None:
                        raise SystemExit("PgBouncer did not start.")
                    time.sleep(0.05)
                yield Database(
                    server.url(), f"postgres://publisher:{password}@127.0.0.1:{port}/platform?sslmode=prefer"
                )
            finally:
                process.kill()


async def _sql(url: str, *statements: str) -> list[asyncpg.Record]:
    connection = await asyncpg.connect(url)
    try:
        return [row for statement in statements for row in await connection.fetch(statement)]
    finally:
        await connection.close()
