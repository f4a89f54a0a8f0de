"""A real PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.waiting import until


@contextmanager
def pgbouncer(database_url):
    """Yields the URL that reaches the same database, as the same user, through the pooler."""
    program, parts, port = need("pgbouncer"), urlsplit(database_url), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{parts.username}" "{parts.password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={parts.hostname} port={parts.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        as_user = []
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, "nobody")
            as_user = ["--user", "nobody"]
        with subprocess.Popen([program, "--quiet", *as_user, folder / "pgbouncer.ini"]) as process:
            try:
                until(lambda: _listening(port))
                yield database_url.replace(f":{parts.port}/", f":{port}/")
            finally:
                process.kill()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
