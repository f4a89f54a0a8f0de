"""How cost grows: each case at a tenth of its size and at its full size. Usage: as ours.py."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import httpx2
import psutil
import uvloop

from filler import fill
from harness import REPS, Figures, by_callers, closed_loop, report
from listings import time_searches
from ours import SERVER_PID, deploy, lines_of, start, stream, succeeds
from rig import ORCHESTRATOR, Rig, peak_mb
from shiponce.dev.service import SHIPONCE

SHORT_CLAIMS = {"heartbeat_seconds": 3, "claim_ttl_seconds": 10}
UPLOAD = """
import sys
from shiponce.client import Client
Client().upload(sys.argv[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


async def running(count: int) -> Figures:
    """Held for longer than the expiry, beside a second replica that would take any claim that lapsed."""
    async with Rig(**SHORT_CLAIMS) as rig:
        owner, _ = await rig.replica(), await rig.replica()
        await by_callers([partial(start, rig.client(owner), held="")] * count)
        await asyncio.sleep(SHORT_CLAIMS["claim_ttl_seconds"] * 1.5)
        kept = await rig.sql("SELECT count(*) FROM shiponce.apps WHERE fence = 1 AND running_deployment_id IS NOT NULL")
        return {"claims_lost": count - kept, "peak_mb": owner.peak_mb()}


async def watchers(count: int, elsewhere: bool) -> Figures:
    """One build of 20 lines, two a second. PostgreSQL itself counts the reads of its log."""
    async with Rig() as rig:
        owner = await rig.replica()
        watched = await rig.replica() if elsewhere else owner
        figures = await stream(rig.client(owner), rig.client(watched), 20, 0.5, count, delay=count / 1000)
        peak = watched.peak_mb()
        for replica in (owner, watched):
            replica.kill()  # a session reports its counts when it ends
        await asyncio.sleep(1)
        reads = await rig.sql("SELECT idx_scan + seq_scan FROM pg_stat_user_tables WHERE relname = 'events'")
        return {"delivered_share": figures["delivered_share"], "peak_mb": peak, "log_reads": reads}


async def hundred_elsewhere() -> Figures:
    async with Rig() as rig:
        return await stream(rig.client(await rig.replica()), rig.client(await rig.replica()), 250, 0.02, 100)


async def recovery_seconds(rig: Rig) -> float:
    """From 500 claims' expiry to the end of their deployments, on a replica that is running already."""
    dead = await rig.replica()
    await by_callers([partial(start, rig.client(dead), held="")] * 500)
    dead.kill()
    began = time.monotonic()
    await rig.sql("UPDATE shiponce.apps SET heartbeat_time = '-infinity' WHERE running_deployment_id IS NOT NULL")
    while await rig.sql("SELECT EXISTS (SELECT FROM shiponce.apps WHERE running_deployment_id IS NOT NULL)"):
        await asyncio.sleep(0.05)
    return time.monotonic() - began


async def stored(count: int) -> Figures:
    """Turns on an empty database and a full one alternate, so that both meet the same noise. It fills once."""
    async with Rig(heartbeat_seconds=0.1) as empty, Rig(heartbeat_seconds=0.1) as full:
        clients = {rig: rig.client(await rig.replica()) for rig in (empty, full)}
        await fill(full, count)
        publish, recovery = [], []
        for _ in range(REPS):
            rates = [(await closed_loop(partial(deploy, clients[rig]), 32, SERVER_PID))["per_s"] for rig in clients]
            seconds = [await recovery_seconds(rig) for rig in clients]
            publish.append(rates[0] / rates[1])
            recovery.append(seconds[1] / seconds[0])
        figures = {"publish_slowdown": statistics.median(publish), "recovery_slowdown": statistics.median(recovery)}
        return figures | await time_searches(full, await full.replica(), count)


async def replay(lines: int) -> Figures:
    async with Rig() as rig:
        writer = rig.client(await rig.replica())
        deployment_id = await start(writer, lines=lines, gap=0)
        await writer.follow(deployment_id)
        reader, began, seen = await rig.replica(), time.monotonic(), 0
        async for _ in lines_of(rig.client(reader), deployment_id):
            seen += 1
        assert seen == lines
        return {"per_s": lines / (time.monotonic() - began), "peak_mb": reader.peak_mb()}


async def upload(megabytes: int) -> Figures:
    async with Rig() as rig:
        replica, archive = await rig.replica(), rig.folder / "app.zip"
        with zipfile.ZipFile(archive, "w") as files, files.open("noise", "w") as noise:
            for _ in range(megabytes):
                noise.write(os.urandom(10**6))
        began, environment = time.monotonic(), rig.environment(publish_address=replica.address)
        client_kb = subprocess.check_output([sys.executable, "-c", UPLOAD, archive], env=environment)
        seconds = time.monotonic() - began
        # The processes that work out the tree digest stay alive, so their peaks can still be read.
        readers_mb = sum(peak_mb(child.pid) for child in psutil.Process(replica.popen.pid).children())
        return {"seconds": seconds, "peak_mb": replica.peak_mb() + readers_mb, "client_peak_mb": int(client_kb) / 1024}


async def hosted(apps: int) -> Figures:
    """The real orchestrator and gateway: from the call with a folder to the new page being served."""
    async with Rig(ORCHESTRATOR) as rig, httpx2.AsyncClient(trust_env=False) as http:
        replica = await rig.replica()
        client, gateway = rig.client(replica), f"http://{rig.settings['gateway_address']}"
        site = Path(tempfile.mkdtemp(dir=rig.folder))

        async def publish(app: str, source: object) -> None:
            await succeeds(client, (await client.publish(app, source, slug=app)).deployment_id)

        (site / "index.html").write_text("first")
        source = await client.upload(site)
        await by_callers((partial(publish, f"app-{n}", source) for n in range(apps)), callers=8)
        served, commands = [], []
        for turn in map(str, range(21)):
            (site / "index.html").write_text(turn)
            began = time.monotonic()
            await publish("app-0", site)
            assert (await http.get(gateway, headers={"Host": "app-0.localhost"})).text == turn
            served.append(time.monotonic() - began)
        for _ in range(7):
            began, environment = time.monotonic(), rig.environment(publish_address=replica.address)
            subprocess.run([*SHIPONCE, "status", "app-0"], env=environment, check=True, capture_output=True)
            commands.append(time.monotonic() - began)
        return {"served_ms": statistics.median(served) * 1e3, "cli_status_ms": statistics.median(commands) * 1e3}


async def main() -> None:
    cases = {
        "running": (running, 1_000, 10_000),
        "watchers": (partial(watchers, elsewhere=False), 500, 5_000),
        "watchers_elsewhere": (partial(watchers, elsewhere=True), 500, 5_000),
        "stored": (stored, 100_000, 1_000_000),
        "replay": (replay, 100_000, 1_000_000),
        "upload": (upload, 50, 500),
        "hosted": (hosted, 10, 500, 5_000),
    }
    workloads = {f"{name}_{size}": partial(case, size) for name, (case, *sizes) in cases.items() for size in sizes}
    workloads["hundred_elsewhere"] = hundred_elsewhere
    await report({"peer": "scale"}, workloads, SERVER_PID, once=("stored", "hosted"))


if __name__ == "__main__":
    uvloop.run(main())
