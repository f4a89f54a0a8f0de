import functools
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from shiponce.dev.service import is_listening
from tests.support.cluster import TOKEN
from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.typescript import rest
from tests.support.waiting import until
from tests.system.console.conftest import browser, console, make_console  # noqa: F401


@pytest.fixture(scope="session")
def consumer(npm_package):
    return npm_package.consumer


@pytest.fixture
def start_script(npm_package, consumer, console):  # noqa: F811
    return functools.partial(npm_package.start_script, baseUrl=console.url, token=TOKEN)


@pytest.fixture
def run_script(start_script):
    """Runs a script to its end, and returns what it printed. Node exits only if the client left nothing running."""

    async def run(script, **given):
        async with start_script(script, **given) as process:
            messages, exit_status = await rest(process)
        assert exit_status == 0
        return messages

    return run


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_bytes(os.urandom(2_000_000))  # more than nginx takes by default
    return folder


@pytest.fixture
def archive(site):
    return shutil.make_archive(site, "gztar", site)


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx with its default limits in front of an address, and returns its URL."""
    with ExitStack() as started:

        def start(address, locations=""):
            port = free_port()
            kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            temporary_folders = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
            (config := tmp_path / "nginx.conf").write_text(f"""
                daemon off; master_process off; pid {tmp_path}/nginx.pid; events {{}}
                http {{
                  access_log {tmp_path}/access.log; {temporary_folders}
                  server {{
                    listen 127.0.0.1:{port};
                    proxy_set_header Host $http_host;
                    location / {{ proxy_pass http://{address}; }}
                    {locations}
                  }}
                }}""")
            process = started.enter_context(subprocess.Popen([need("nginx"), "-e", "stderr", "-c", config]))
            started.callback(process.kill)
            until(lambda: is_listening(f"127.0.0.1:{port}"))
            return f"http://127.0.0.1:{port}"

        yield start
