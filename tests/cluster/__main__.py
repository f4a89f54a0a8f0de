"""Runs the tests on a real node. See "What is tested" in docs/kubernetes.md.

test ARGS     Runs pytest. It uses the cluster if that is up, and otherwise starts one and stops it afterwards.
up            Starts the cluster and leaves it running. If it is running, this installs today's code and chart.
run COMMAND   Runs a command beside the cluster, such as kubectl, helm, curl or shiponce.
node SCRIPT   Runs a shell script on the node.
down          Stops the cluster.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster import images, machine, network
from tests.cluster.cache import CACHE, RUNNING, cached
from tests.support.paths import REPOSITORY
from tests.support.waiting import until

_SERVERS = [sys.executable, "-m", "tests.cluster.servers"]


def test(*arguments):
    was_up = bool(_servers())
    try:
        up()
        return run(sys.executable, "-m", "pytest", "--timeout=2400", *arguments)
    finally:
        if not was_up:
            down()


def up():
    _install_programs()
    layout = images.build(CACHE / "images")
    if not _servers():
        machine.make_disk(layout)
        _start_servers()
    if run(sys.executable, "-m", "tests.cluster.chart", layout):
        sys.exit(f"The chart could not be installed. The servers' logs are in {RUNNING}.")


def run(*command):
    if not (servers := _servers()):
        sys.exit("The cluster is not running. Start it with: python -m tests.cluster up")
    environment = {
        **os.environ,
        "PATH": servers.environ()["PATH"],
        "KUBECONFIG": str(RUNNING / "plane/admin.kubeconfig"),
        "IN_TEST_CLUSTER": "true",
    }
    return subprocess.run([*network.enter(servers.pid), *command], env=environment).returncode


def node(script):
    program = "import sys; from tests.cluster import machine; print(machine.run(sys.argv[1]))"
    return run(sys.executable, "-c", program, script)


def down():
    if servers := _servers():
        servers.terminate()
        until(lambda: not _servers(), timeout=120, interval=0.2)


def _start_servers():
    print("Starting the cluster", flush=True)
    shutil.rmtree(RUNNING, ignore_errors=True)
    RUNNING.mkdir(mode=0o700)
    log = RUNNING / "servers.log"
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen([*network.CREATE, *_SERVERS], cwd=REPOSITORY, start_new_session=True, **streams)
    (RUNNING / "pid").write_text(str(process.pid))
    until(lambda: process.poll() is not None or (RUNNING / "started").exists(), timeout=900, interval=0.5)
    if process.poll() is not None:
        sys.exit(f"The cluster did not start:\n{log.read_text()}")


def _servers():
    """The process that runs the cluster, or None."""
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = psutil.Process(int((RUNNING / "pid").read_text()))
        if process.cmdline()[-1:] == _SERVERS[-1:]:  # After a crash, the id may be another program's.
            return process
    return None


def _install_programs():
    scripts = [Path(__file__).with_name("install"), REPOSITORY / ".ci/install"]

    def install(folder):
        (folder / "path").write_bytes(subprocess.check_output(["bash", scripts[0]]))

    folders = (cached("programs", [script.read_bytes() for script in scripts], install) / "path").read_text().strip()
    os.environ["PATH"] = f"{folders}:{os.environ['PATH']}"


if __name__ == "__main__":
    verbs = {verb.__name__: verb for verb in (test, up, run, node, down)}
    if len(sys.argv) < 2 or sys.argv[1] not in verbs:
        sys.exit(__doc__)
    if os.geteuid():
        sys.exit("Run this as root: it installs programs, builds images and makes a network namespace.")
    sys.exit(verbs[sys.argv[1]](*sys.argv[2:]))
