"""The database of a killed `shiponce dev`, when the data folder is then copied, replaced or moved."""

import shutil
import subprocess

import pytest

from shiponce.dev import postgres
from tests.support.ports import free_port
from tests.support.programs import execute_sql


@pytest.fixture
def left_running(tmp_path):
    (tmp_path / "data").mkdir()
    with postgres.Postgres(tmp_path / "data", free_port()) as server:
        execute_sql(server.url(), "CREATE TABLE kept AS SELECT 7 AS number")
        execute_sql(server.url(), "CHECKPOINT")
        server.freeze()
        subprocess.run(["cp", "-a", tmp_path / "data", tmp_path / "copy"], check=True)
        server.thaw()
        yield server


def test_a_copy_starts_and_leaves_the_original_running(left_running, tmp_path):
    assert not postgres.stop_leftover(tmp_path / "copy")
    with postgres.Postgres(tmp_path / "copy", free_port()) as copy:
        assert execute_sql(copy.url(), "SELECT number FROM kept")[0][0] == 7
    assert left_running.process.poll() is None


@pytest.mark.parametrize("old_folder", ["deleted", "renamed aside", "moved"])
def test_the_old_server_is_stopped(left_running, tmp_path, old_folder):
    data_dir = tmp_path / "data"
    aside = data_dir.rename(tmp_path / "aside")
    if old_folder == "deleted":
        shutil.rmtree(aside)
    if old_folder == "moved":
        data_dir = aside
    else:
        (tmp_path / "copy/postgres/cluster/postmaster.pid").unlink()  # A backup from a stopped server has none.
        (tmp_path / "copy").rename(data_dir)
    assert postgres.stop_leftover(data_dir)
    assert left_running.process.poll() is not None
    with postgres.Postgres(data_dir, free_port()) as server:
        assert execute_sql(server.url(), "SELECT number FROM kept")[0][0] == 7
