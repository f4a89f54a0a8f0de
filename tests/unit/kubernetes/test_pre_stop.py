"""The preStop hook, run as a kubelet runs it, in a process namespace that stands in for the container."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from shiponce.orchestrator.kubernetes.app_manifests import _PRE_STOP_SCRIPT
from tests.support.programs import need, unavailable
from tests.support.waiting import until

# It takes a while to finish after SIGTERM, as a server with a request in flight does.
# Its arguments are its name and, optionally, how many seconds that takes.
SERVER = """
trap 'trap "" TERM; sleep "${2:-0.3}"; touch "$1.finished"; exit' TERM
touch "$1.started"
while :; do sleep 0.05; done
"""
# Like tini and npm, `timeout` passes SIGTERM on, and exits as soon as its child does.
INIT = ["timeout", "600"]


@pytest.fixture
def stop(tmp_path):
    """Starts a container's command, waits for these servers, stops it, and returns the servers that finished."""
    if os.geteuid():
        unavailable("This test makes a process namespace, as root.")
    (tmp_path / "server").write_text(SERVER)

    def stop(command, servers, hook_shell=("/bin/sh",)):
        isolated = [need("unshare"), "--pid", "--mount-proc", "--kill-child", *command]
        with subprocess.Popen(isolated, cwd=tmp_path, start_new_session=True) as container:
            try:
                until(lambda: all((tmp_path / f"{name}.started").exists() for name in servers))
                (first,) = psutil.Process(container.pid).children()
                inside = [need("nsenter"), f"--target={first.pid}", "--pid", "--mount"]
                subprocess.run([*inside, *hook_shell, "-c", _PRE_STOP_SCRIPT, "pre-stop", "0"], timeout=60)
                with suppress(psutil.NoSuchProcess):
                    first.send_signal(signal.SIGTERM)
                container.wait(60)
            finally:
                container.kill()
        return {path.stem for path in tmp_path.glob("*.finished")}

    return stop


@pytest.mark.parametrize(
    ("command", "servers"),
    [
        ([*INIT, "/bin/sh", "-c", "true && sh server a; touch next.finished"], {"a"}),
        ([*INIT, "/bin/sh", "-c", "sh server a & sh server b | cat"], {"a", "b"}),
        ([*INIT, "/bin/sh", "-c", "timeout 600 sh -c 'sh server a; true'; true"], {"a"}),
        (["/bin/sh", "-c", "sh server a; true"], {"a"}),
        (["/bin/sh", "-c", "exec sh server a"], {"a"}),
    ],
    ids=["one command of several", "two servers", "npm start", "a Dockerfile's shell form", "no shell"],
)
def test_every_server_gets_sigterm_and_time_to_finish(stop, command, servers):
    assert stop(command, servers) == servers


def test_it_works_in_busybox_too(stop):
    assert stop([*INIT, "/bin/sh", "-c", "sh server a; true"], {"a"}, (need("busybox"), "sh")) == {"a"}


def test_without_the_hook_the_container_ends_before_its_server(stop):
    assert stop([*INIT, "/bin/sh", "-c", "sh server a 30; true"], {"a"}, ("true",)) == set()
