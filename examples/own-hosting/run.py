"""Puts shiponce in front of deploy.sh, mistreats it, and checks what the script and a webhook receiver saw."""

import base64
import os
import secrets
import shlex
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from database import existing_database
from receiver import receiver

from shiponce.client import Client, Result, Source, state_name
from shiponce.dev import stack
from shiponce.dev.postgres import unused_port
from shiponce.dev.service import Service

SCRIPT = shlex.quote(str(Path(__file__).resolve().with_name("deploy.sh")))


def settings(folder: Path, database_url: str, webhook_port: int) -> dict[str, str]:
    return {
        "HOSTING": str(folder / "hosting"),
        "SHIPONCE_BACKEND": "command",
        "SHIPONCE_BUILD_COMMAND": SCRIPT,
        "SHIPONCE_RELEASE_COMMAND": SCRIPT,
        "SHIPONCE_REMOVE_COMMAND": SCRIPT,
        "SHIPONCE_PREVIEW_COMMAND": SCRIPT,
        "SHIPONCE_REMOVE_PREVIEW_COMMAND": SCRIPT,
        "SHIPONCE_DOMAINS_COMMAND": SCRIPT,
        "SHIPONCE_APP_URL": "https://{slug}.apps.example.com",
        "SHIPONCE_DATABASE_URL": database_url,
        "SHIPONCE_WEBHOOK_URL": f"http://127.0.0.1:{webhook_port}",
        "SHIPONCE_WEBHOOK_SECRET": "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
        "SHIPONCE_DATA_DIR": str(folder / "data"),
        "SHIPONCE_TOKEN": secrets.token_hex(16),
        "SHIPONCE_ORCHESTRATOR_TOKEN": secrets.token_hex(16),
        "SHIPONCE_ORCHESTRATOR_ADDRESS": f"127.0.0.1:{unused_port()}",
        "SHIPONCE_PUBLISH_ADDRESS": f"127.0.0.1:{unused_port()}",
        # So that a killed replica's claim expires in seconds, and not in five minutes.
        "SHIPONCE_HEARTBEAT_SECONDS": "1",
        "SHIPONCE_CLAIM_TTL_SECONDS": "5",
    }


class Shop:
    """One app, as its owner and the hosting see it."""

    def __init__(self, client: Client, folder: Path) -> None:
        self.client, self._source, self._hosting = client, folder / "shop", folder / "hosting"
        self.pause = self._hosting / "pause"
        self._source.mkdir()
        self._hosting.mkdir()

    def upload(self, page: str) -> Source:
        (self._source / "index.html").write_text(page)
        return self.client.upload(self._source)

    def journal(self) -> list[str]:
        return (self._hosting / "journal").read_text().splitlines()

    def pages(self) -> dict[str, str]:
        return {site.name: (site / "index.html").read_text() for site in (self._hosting / "sites").iterdir()}

    def succeeds(self, result: Result) -> bool:
        return self.client.follow(result, timeout=120).succeeded

    def wait_for_line(self, result: Result, start: str) -> None:
        for event in self.client.watch(result.deployment_id, timeout=120):
            if event.log_line.text.startswith(start):
                return
        raise SystemExit(f"FAILED  The deployment ended without printing {start!r}")


def runs(*steps: tuple[str, Result]) -> list[str]:
    """The journal of these runs of the script, one after the other."""
    return [f"{edge} {step} {result.deployment_id}" for step, result in steps for edge in ("start", "end")]


def fifty_at_once(shop: Shop) -> None:
    source, together = shop.upload("first"), threading.Barrier(50)

    def press(_: int) -> Result:
        together.wait()
        return shop.client.publish("shop", source, slug="shop")

    shop.pause.touch()  # A press that came after the end would rightly be a second publish.
    with ThreadPoolExecutor(50) as threads:
        results = list(threads.map(press, range(50)))
    shop.pause.unlink()
    check("Fifty publishes at once: one started", sum(result.started for result in results) == 1)
    check("All fifty followed it to its success", all(map(shop.succeeds, results)))
    check(
        "The script built once and released once",
        shop.journal() == runs(("build", results[0]), ("release", results[0])),
    )


def kill_during_a_release(shop: Shop, service: Service) -> None:
    before = shop.journal()
    shop.pause.touch()
    first = shop.client.publish("shop", shop.upload("cut off"))
    shop.wait_for_line(first, "Switching")
    service.kill()
    service.start()
    second = shop.client.publish("shop", shop.upload(f"after {service.role}"), on_conflict="replace")
    time.sleep(7)  # Past the claim's expiry: time enough for a second copy to start, if one could.
    shop.pause.unlink()
    check(
        f"kill -9 of {service.role} mid-release: it and the next succeeded",
        shop.succeeds(first) and shop.succeeds(second),
    )
    in_turn = runs(*((step, result) for result in (first, second) for step in ("build", "release")))
    check("The script never overlapped", shop.journal() == before + in_turn)
    check("The newer one is live", shop.pages() == {"shop": f"after {service.role}"})


def rest_of_its_life(shop: Shop) -> None:
    client = shop.client
    check("Rollback", shop.succeeds(client.rollback("shop")) and shop.pages() == {"shop": "cut off"})
    check("Rename", shop.succeeds(client.rename("shop", "store")) and shop.pages() == {"store": "cut off"})

    preview = client.follow(client.preview("shop", shop.upload("proposed")), timeout=120).deployment
    name = preview.url.removeprefix("https://").partition(".")[0]
    check("A preview leaves the live app alone", shop.pages() == {"store": "cut off", name: "proposed"})
    before, promote = shop.journal(), client.promote("shop", preview.id)
    check("Promote", shop.succeeds(promote) and shop.pages()["store"] == "proposed")
    check("The promote did not build again", shop.journal() == before + runs(("release", promote)))
    check("Delete, which takes the preview too", shop.succeeds(client.delete("shop")) and shop.pages() == {})


def webhooks_catch_up(client: Client, port: int, secret: str) -> None:
    logged = {
        (event.event_id, deployment.id, event.sequence, state_name(event.state_change.state).upper())
        for deployment in client.deployments("shop")
        for event in client.watch(deployment.id)
        if event.HasField("state_change")
    }
    received: list[dict[str, Any]] = []
    print("        Starting the webhook receiver. The oldest events have backed off, so this takes a while.")
    with receiver(port, secret, received.append) as server:
        server.timeout, deadline = 1, time.monotonic() + 320  # The longest pause between tries is 300 seconds.
        while len(received) < len(logged) and time.monotonic() < deadline:
            server.handle_request()
    got = {(change["event_id"], change["deployment_id"], change["sequence"], change["state"]) for change in received}
    check(f"A receiver that was down until now has all {len(logged)} state changes", got == logged)


def check(claim: str, holds: bool) -> None:
    if not holds:
        raise SystemExit(f"FAILED  {claim}")
    print(f"ok      {claim}", flush=True)


def main() -> None:
    pgbouncer = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not pgbouncer or not shutil.which("flock"):
        raise SystemExit("This needs Linux, with pgbouncer and flock. On Debian or Ubuntu: apt install pgbouncer")
    stack.interrupt_on_signals()
    for name in [name for name in os.environ if name.upper().startswith("SHIPONCE_")]:
        if name != "SHIPONCE_CACHE_DIR":  # The others may name a real platform's database or store.
            del os.environ[name]

    with ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
        database = started.enter_context(existing_database(folder, pgbouncer))
        their_rows, webhook_port = database.their_rows(), unused_port()
        os.environ.update(settings(folder, database.pooled_url, webhook_port))
        started.callback(stack.down, folder / "data")
        services = [
            Service(role, os.environ[f"SHIPONCE_{role.upper()}_ADDRESS"], os.environ, folder / f"{role}.log")
            for role in ("publish", "orchestrator")
        ]
        for service in services:
            started.callback(service.kill)
            service.start()
        shop = Shop(started.enter_context(Client()), folder)

        fifty_at_once(shop)
        for service in services:
            kill_during_a_release(shop, service)
        rest_of_its_life(shop)
        webhooks_catch_up(shop.client, webhook_port, os.environ["SHIPONCE_WEBHOOK_SECRET"])
        check("The platform's own deployments and alembic_version are untouched", database.their_rows() == their_rows)


if __name__ == "__main__":
    main()
