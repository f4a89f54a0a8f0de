import asyncpg
import psutil
import pytest

from shiponce.dev.postgres import Postgres
from shiponce.dev.running import is_alive
from shiponce.problems import SetupError
from tests.support.ports import free_port
from tests.support.programs import execute_sql


def test_it_admits_only_those_with_the_password(postgres):
    with pytest.raises(asyncpg.InvalidPasswordError):
        execute_sql(f"postgresql://shiponce:wrong@127.0.0.1:{postgres.port}/postgres", "SELECT 1")
    methods = execute_sql(postgres.url(), "SELECT DISTINCT auth_method FROM pg_hba_file_rules")
    assert [row[0] for row in methods] == ["scram-sha-256"]


@pytest.mark.parametrize(
    ("setting", "value"),
    [("listen_addresses", "127.0.0.1"), ("unix_socket_directories", ""), ("fsync", "on"), ("synchronous_commit", "on")],
)
def test_it_is_local_and_durable(postgres, setting, value):
    assert execute_sql(postgres.url(), f"SHOW {setting}")[0][0] == value


def test_a_commit_survives_a_freeze_and_a_kill_in_a_private_folder(tmp_path):
    data_dir = tmp_path / "my {data} folder"
    data_dir.mkdir(mode=0o700)
    with Postgres(data_dir, free_port()) as server:
        url = server.url()
        execute_sql(url, "CREATE TABLE kept AS SELECT 7 AS number")
        server.freeze()
        server.thaw()
        family = psutil.Process(server.process.pid).children()
        server.kill()
        assert not [child for child in family if is_alive(child)]
        server.start()
        assert execute_sql(url, "SELECT number FROM kept")[0][0] == 7
    assert server.process.returncode == 0
    assert [path.stat().st_mode & 0o077 for path in (data_dir, data_dir / "postgres/password")] == [0, 0]


def test_a_failed_start_shows_the_servers_reason(postgres, tmp_path):
    (tmp_path / "postgres/draft/cluster").mkdir(parents=True)  # As an interrupted first start leaves it.
    with pytest.raises(SetupError, match="already in use"):
        Postgres(tmp_path, postgres.port).start()
