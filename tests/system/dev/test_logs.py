import os
import signal
import subprocess

from shiponce.client.connection import DEV_FILE
from shiponce.dev.logs import MAX_LOG_BYTES
from shiponce.dev.service import SHIPONCE
from tests.support.ports import free_address
from tests.support.waiting import until


def test_dev_rotates_every_log_and_its_processes_go_on_writing(tmp_path):
    listeners = ("PUBLISH", "ORCHESTRATOR", "CONSOLE", "GATEWAY")
    settings = {f"SHIPONCE_{name}_ADDRESS": free_address() for name in listeners} | {"SHIPONCE_DATA_DIR": str(tmp_path)}
    with subprocess.Popen([*SHIPONCE, "dev"], env=os.environ | settings, stdout=subprocess.DEVNULL) as dev:
        try:
            until((tmp_path / DEV_FILE).exists, 120)
            logs = sorted((tmp_path / "logs").iterdir())
            assert [log.stem for log in logs] == ["console", "orchestrator", "postgres", "publish"]
            for log in logs:
                with log.open("ab") as file:
                    file.write(b"x" * MAX_LOG_BYTES + b"the end\n")
            until(lambda: all(log.stat().st_size < MAX_LOG_BYTES for log in logs))
        finally:
            dev.send_signal(signal.SIGINT)
    assert all(b"the end\n" in log.with_suffix(".log.1").read_bytes() for log in logs)
    assert all(log.stat().st_size < MAX_LOG_BYTES for log in logs)
    assert "shut down" in (tmp_path / "logs/postgres.log").read_text()
