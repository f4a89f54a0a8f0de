"""Loads a Node.js server through the gateway with wrk, in a network of its own and in the host's."""

import asyncio
import json
import re
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

from harness import REPS, Figures
from ours import succeeds
from rig import ORCHESTRATOR, Rig
from shiponce import programs

WRK = programs.Program("wrk", "4", "4")
CONNECTIONS = 32
PAGES = {"100B": 100, "10kB": 10_000, "100kB": 100_000}  # Each page's size in bytes.
# Many short rounds let a busy moment on the machine fall on both sides alike.
ROUNDS, SECONDS = 4 * REPS, 2
SERVER = """
const pages = Object.fromEntries(Object.entries(%s).map(([name, size]) => [`/${name}`, Buffer.alloc(size, "x")]));
require("http").createServer((request, response) => response.end(pages[request.url])).listen(process.env.PORT);
"""


async def serve(rig: Rig) -> str:
    """Publishes the server, and returns the gateway's address."""
    (app := rig.folder / "source").mkdir()
    (app / "server.js").write_text(SERVER % json.dumps(PAGES))
    (app / "Procfile").write_text("web: node server.js")
    client = rig.client(await rig.replica())
    await succeeds(client, (await client.publish("app", app, slug="app")).deployment_id)
    return rig.settings["gateway_address"]


def load(wrk: Path, gateway: str, page: str, seconds: float) -> Figures:
    options = ["--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds:.0f}s", "--latency"]
    report = subprocess.check_output(
        [wrk, *options, "-H", "Host: app.localhost", f"http://{gateway}/{page}"], text=True
    )
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    p99, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    return {
        "per_s": float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]),
        "p99_ms": float(p99) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit],
    }


async def main() -> None:
    programs.PROGRAMS["wrk"] = WRK
    wrk = programs.find("wrk")
    async with AsyncExitStack() as running:
        modes = ["isolated", "host"]
        gateways = {
            mode: await serve(await running.enter_async_context(Rig(ORCHESTRATOR, network=mode))) for mode in modes
        }
        runs = {page: {mode: [] for mode in modes} for page in PAGES}
        for page in PAGES:
            for mode in modes:
                load(wrk, gateways[mode], page, 1)  # Neither is measured cold.
            for _ in range(ROUNDS):
                for mode in modes:
                    runs[page][mode].append(load(wrk, gateways[mode], page, SECONDS))
                modes.reverse()
    print(json.dumps(runs))


if __name__ == "__main__":
    asyncio.run(main())
