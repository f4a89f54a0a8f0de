"""How a publish's time and the orchestrator's memory grow with the number of apps, on the kubernetes back end.

Two clusters with the tests' simulated node run side by side, one with few apps and one with many. They take turns to
publish, so that a slow minute on the machine costs both alike. It needs root, and the programs of .ci/install on PATH.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import psutil

from kubernetes_apps import seed
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.settings import OrchestratorSettings
from tests.support.ports import free_address
from tests.support.waiting import until
from tests.system.kubernetes.conftest import APPS, Installation, files

SIZES = [int(size) for size in os.environ.get("APPS", "100,5000").split(",")]
PUBLISHES = int(os.environ.get("PUBLISHES", "7"))
_IDLE_CORES = 0.15


class Folders:
    """Stands in for pytest's tmp_path_factory."""

    def __init__(self, parent: str) -> None:
        self._parent = parent

    def mktemp(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=name, dir=self._parent))


class Cluster(AsyncExitStack):
    """One installation with `size` live apps, and an orchestrator in a process of its own."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self._fence = size, 0
        self._folders = Folders(self.enter_context(tempfile.TemporaryDirectory()))
        self._installation = self.enter_context(Installation(self._folders, os.environ["DATABASE_URL"]))

    def fill(self) -> None:
        self._installation.start()
        environment = self._installation.environment("orchestrator")
        self._variables = {name: value for name, value in environment.items() if "_KUBERNETES_" in name}
        command = f"--secure-port={self._installation.plane.url.rpartition(':')[2]}"
        (self._api_server,) = [each for each in psutil.Process().children() if command in each.cmdline()]
        seed(self._installation.plane, self.size)
        self._wait_until_idle()

    async def start_orchestrator(self) -> float:
        """Returns the seconds until its first sweep of all apps has ended, which the deletion of a leftover shows."""
        plane, app = self._installation.plane, app_name("app-0")
        spec = {"defaultBackend": {"service": {"name": app, "port": {"name": "http"}}}}
        plane.call(
            "POST", APPS, "ingresses", {"metadata": {"name": "left", "labels": {"shiponce/app": app}}, "spec": spec}
        )
        settings = {
            "backend": "kubernetes",
            "app_domain": "apps.test",
            "orchestrator_token": "test",
            "orchestrator_address": free_address(),
            "data_dir": self._folders.mktemp("data"),
            "drain_seconds": 0,
        }
        environment = os.environ | self._variables | {f"SHIPONCE_{k.upper()}": str(v) for k, v in settings.items()}
        started = time.monotonic()
        command = [sys.executable, "-m", "shiponce.cli", "serve", "orchestrator"]
        self._orchestrator = self.enter_context(psutil.Popen(command, env=environment, stdout=sys.stderr))
        self.callback(self._orchestrator.kill)
        self._caller = Caller(OrchestratorSettings(**settings))
        await self.enter_async_context(self._caller.channel)
        until(lambda: not plane.call("GET", APPS, "ingresses/left"), timeout=900, interval=0.2)
        seconds = time.monotonic() - started
        self._wait_until_idle()
        return seconds

    async def publish(self) -> dict[str, float]:
        """Publishes one app again. The CPU times include what is tidied up after the publish has been answered."""
        self._fence += 1
        source = await self._caller.upload(files(str(self._fence)))
        processes = {"orchestrator_cpu_ms": self._orchestrator, "api_server_cpu_ms": self._api_server}
        before = {name: _cpu_seconds(process) for name, process in processes.items()}
        started = time.monotonic()
        artifact = await self._caller.built(self._fence, source, app="measured")
        built = time.monotonic()
        release = await self._caller.release(self._fence, artifact, source=source, app="measured").until()
        ended = time.monotonic()
        assert release.last.url, release.last
        await asyncio.sleep(1)
        self._wait_until_idle()
        seconds = {"publish_ms": ended - started, "build_ms": built - started, "release_ms": ended - built}
        seconds |= {name: _cpu_seconds(process) - before[name] for name, process in processes.items()}
        return {name: value * 1000 for name, value in seconds.items()}

    def peak_memory_mb(self) -> float:
        status = Path(f"/proc/{self._orchestrator.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def _wait_until_idle(self) -> None:
        until(lambda: self._api_server.cpu_percent(interval=1) < 100 * _IDLE_CORES, timeout=1800)


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


async def main() -> None:
    async with AsyncExitStack() as stack:
        clusters = [await stack.enter_async_context(Cluster(size)) for size in SIZES]
        for cluster in clusters:
            print(f"Starting a cluster with {cluster.size} apps", file=sys.stderr)
            cluster.fill()
        print("Measuring", file=sys.stderr)
        results = {cluster.size: {"first_sweep_s": await cluster.start_orchestrator()} for cluster in clusters}
        print(results, file=sys.stderr)
        runs = {cluster.size: [] for cluster in clusters}
        for _ in range(1 + PUBLISHES):
            for cluster in clusters:
                runs[cluster.size].append(await cluster.publish())
                print(cluster.size, runs[cluster.size][-1], f"{cluster.peak_memory_mb():.0f} MB", file=sys.stderr)
            clusters.reverse()
        for cluster in clusters:
            counted = runs[cluster.size][1:]  # The first publish makes the app, and the others replace a live release.
            medians = {name: median(run[name] for run in counted) for name in counted[0]}
            results[cluster.size] |= {**medians, "memory_mb": cluster.peak_memory_mb(), "runs": counted}
    print(json.dumps(results))


if __name__ == "__main__":
    asyncio.run(main())
