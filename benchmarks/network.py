"""Loads a Node.js server through the gateway with wrk, in a network of its own and in the host's."""

import asyncio
import json
import re
import subprocess
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from harness import REPS, Figures
from ours import succeeds
from rig import ORCHESTRATOR, Rig
from shiponce import programs
from shiponce.process_list import all_processes

WRK = programs.Program("wrk", "4", "4")
CONNECTIONS = 32
PAGES = {"100B": 100, "10kB": 10_000, "100kB": 100_000}  # Each page's size in bytes.
# Many short rounds let a busy moment on the machine fall on both sides alike.
ROUNDS, SECONDS = 4 * REPS, 2
SERVER = """
const pages = Object.fromEntries(Object.entries(%s).map(([name, size]) => [`/${name}`, Buffer.alloc(size, "x")]));
require("http").createServer((request, response) => response.end(pages[request.url])).listen(process.env.PORT);
"""


async def publish_server(rig: Rig) -> None:
    (app := rig.folder / "source").mkdir()
    (app / "server.js").write_text(SERVER % json.dumps(PAGES))
    (app / "Procfile").write_text("web: node server.js")
    client = rig.client(await rig.replica())
    await succeeds(client, (await client.publish("app", app, slug="app")).deployment_id)


def cpu_seconds(rig: Rig) -> float:
    """The CPU time of the gateway, and of supervisord with all below it: the app, its keeper and its network."""
    folders = [str(rig.folder / name) for name in ("gateway", "servers")]
    roots = []
    for process in all_processes():
        with suppress(psutil.Error):
            if process.cwd() in folders:
                roots.append(process)
    processes = {each for root in roots for each in (root, *root.children(recursive=True))}
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def load(wrk: Path, rig: Rig, page: str) -> Figures:
    options = ["--threads=1", f"--connections={CONNECTIONS}", f"--duration={SECONDS}s", "--latency"]
    url, cpu_before = f"http://{rig.settings['gateway_address']}/{page}", cpu_seconds(rig)
    report = subprocess.check_output([wrk, *options, "-H", "Host: app.localhost", url], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    p99, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    return {
        "per_s": float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]),
        "p99_ms": float(p99) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit],
        "cpu_us": (cpu_seconds(rig) - cpu_before) * 1e6 / int(re.search(r"(\d+) requests in", report)[1]),
    }


async def main() -> None:
    programs.PROGRAMS["wrk"] = WRK
    wrk, modes = programs.find("wrk"), ["isolated", "host"]
    async with AsyncExitStack() as running:
        rigs = {mode: await running.enter_async_context(Rig(ORCHESTRATOR, network=mode)) for mode in modes}
        for rig in rigs.values():
            await publish_server(rig)
            load(wrk, rig, "100B")  # Neither is measured cold.
        runs = {page: {mode: [] for mode in modes} for page in PAGES}
        for page in PAGES:
            for _ in range(ROUNDS):
                for mode in modes:
                    runs[page][mode].append(load(wrk, rigs[mode], page))
                modes.reverse()
    print(json.dumps(runs))


if __name__ == "__main__":
    asyncio.run(main())
