import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shiponce.dev import credentials, postgres, running
from shiponce.dev.service import SHIPONCE
from shiponce.orchestrator.local import daemons, shut_down
from shiponce.problems import SetupError
from tests.support.programs import need, unavailable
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


def test_a_process_whose_files_are_hidden_is_known_by_its_age(tmp_path, monkeypatch):
    def hidden(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "open_files", hidden)
    with running.recorded(tmp_path, "orchestrator"):
        assert running.find(tmp_path, "orchestrator") == [psutil.Process()]
        os.utime(tmp_path / f"run/orchestrator.{os.getpid()}", (0, 0))
        assert running.find(tmp_path, "orchestrator") == []


def test_what_the_orchestrator_starts_does_not_inherit_its_capability(stack):
    if os.geteuid():
        unavailable("Only root can grant a capability, as the systemd unit does.")
    stack.orchestrator.stop()
    shut_down(stack.data_dir)
    grant = [need("setpriv"), "--inh-caps", "+net_bind_service", "--ambient-caps", "+net_bind_service"]
    with subprocess.Popen([*grant, *SHIPONCE, "serve", "orchestrator"], env=stack.environment()) as orchestrator:
        try:
            [gateway] = until(lambda: daemons.find(daemons.Kind.GATEWAY, stack.data_dir), interval=0.2)
            status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        finally:
            orchestrator.kill()
    assert "CapAmb:\t0000000000000000" in status and "CapInh:\t0000000000000400" in status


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
