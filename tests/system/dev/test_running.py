import subprocess
import sys

import pytest

from shiponce.dev import credentials, postgres, running
from shiponce.problems import SetupError
from tests.support.waiting import until

STUBBORN = """
import pathlib, signal, sys, time
from shiponce.dev import running
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with running.recorded(pathlib.Path(sys.argv[1]), "publish"):
    time.sleep(300)
"""


def test_a_process_that_ignores_sigterm_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", STUBBORN, tmp_path]) as process:
        until(lambda: running.find(tmp_path, "publish"))
        assert running.stop(tmp_path, "publish", grace_seconds=0.2) == 1
    assert process.returncode == -9
    assert not running.find(tmp_path, "publish")


def test_a_reused_process_id_is_left_alone(tmp_path):
    with subprocess.Popen(["sleep", "300"]) as bystander:
        (tmp_path / "run").mkdir()
        (tmp_path / f"run/publish.{bystander.pid}").touch()
        (tmp_path / "postgres/cluster").mkdir(parents=True)
        (tmp_path / "postgres/cluster/postmaster.pid").write_text(f"{bystander.pid}\n/data\n1\n5432\n")
        assert running.was_killed(tmp_path, "publish")
        stopped = running.stop(tmp_path, "publish", grace_seconds=1), postgres.stop_leftover(tmp_path)
        survived = bystander.poll() is None
        bystander.kill()
    assert (stopped, survived) == ((0, False), True)
    assert not running.was_killed(tmp_path, "publish")


def test_credentials_are_made_once_and_kept_private(tmp_path):
    first = credentials.load_or_create(tmp_path)
    path = tmp_path / "credentials.json"
    assert len(set(first.values())) == 3
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert credentials.load_or_create(tmp_path) == first


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\xff\xff"])
def test_damaged_credentials_are_never_replaced(tmp_path, content):
    (tmp_path / "credentials.json").write_bytes(content)
    with pytest.raises(SetupError, match="is damaged"):
        credentials.load_or_create(tmp_path)
    assert (tmp_path / "credentials.json").read_bytes() == content
