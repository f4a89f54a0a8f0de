"""`shiponce dev`, whose database, source store and logs are all on the disk that fills."""

import re

import asyncpg
import httpx2
import pytest

from shiponce.dev.database_reserve import RESERVE_BYTES
from tests.support.programs import execute_sql
from tests.support.small_disk import fill_once, filled
from tests.support.waiting import until
from tests.system.end_to_end.conftest import site, terminal  # noqa: F401


def test_a_delete_works_and_apps_serve_even_without_the_database(mount, terminal, site):  # noqa: F811
    def page():
        address = terminal.settings["gateway_address"]
        return httpx2.get(f"http://{address}", headers={"host": "shop.localhost"}, trust_env=False, timeout=60).text

    def run(*arguments):
        result = terminal.run(*arguments)
        return result.returncode, result.stdout + result.stderr

    disk = mount(megabytes=256, inodes=10_000)
    terminal.data_dir = disk / "data"
    with filled(disk):
        refused = terminal.run("dev", **terminal.settings)
        assert refused.returncode and "is full" in refused.stderr and "Traceback" not in refused.stderr

    dev, reserve = terminal.dev(), terminal.data_dir / "postgres/reserve"
    assert run("publish", site("large", "head -c 20000000 /dev/zero > index.html"), "--project", "large")[0] == 0
    assert run("publish", site("one"), "--project", "shop")[0] == 0
    until(lambda: reserve.exists() and reserve.stat().st_size == RESERVE_BYTES)

    fill_once(disk)
    code, output = run("publish", site("two"), "--project", "shop")
    assert code and "disk is full" in output, output
    code, output = run("doctor")
    assert code == 1 and re.search(r"problem +disk +.* is full", output), output
    assert run("delete", "large", "--yes")[0] == 0
    assert run("publish", site("two"), "--project", "shop")[0] == 0

    password = (terminal.data_dir / "postgres/password").read_text()
    port = (terminal.data_dir / "postgres/cluster/postmaster.pid").read_text().splitlines()[3]
    with filled(disk):
        # PostgreSQL exits when it cannot begin a new file of its write-ahead log.
        with pytest.raises((asyncpg.PostgresError, asyncpg.InterfaceError, OSError)):
            for _ in range(100):
                sql = "SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()"
                execute_sql(f"postgresql://shiponce:{password}@127.0.0.1:{port}/postgres", sql)
        until(lambda: "PostgreSQL has stopped" in dev.output())
        assert page() == "two" and dev.poll() is None
        (disk / "large file").unlink()

    until(lambda: "PostgreSQL is running again" in dev.output())
    assert run("publish", site("three"), "--project", "shop")[0] == 0
    assert page() == "three"
