"""Disk and database use over hundreds of mixed deployments, with both real services. `-s` prints the figures."""

import os
import random
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from shiponce.client import state_name
from tests.support.paths import REPOSITORY
from tests.support.programs import execute_sql
from tests.support.waiting import until

SCRIPT = REPOSITORY / "examples" / "own-hosting" / "deploy.sh"
COMMANDS = {
    "build_command": f'(cd "$SHIPONCE_SOURCE_DIR" && sh build.sh) && "{SCRIPT}"',
    "release_command": f'test ! -e "$SHIPONCE_SOURCE_DIR/unhealthy" || exit 65; "{SCRIPT}"',
    "remove_command": f'"{SCRIPT}"',
    "app_url": "https://{slug}.example.com",
}
# Deleting an app clears its logs and artifacts, which would hide their growth. So one app is never deleted.
APPS = ("long-lived", "recreated")
ROUNDS = int(os.environ.get("LEVELS_OFF_ROUNDS", "8"))  # Of about 26 deployments each.
TIMES = {"deployments": "end_time", "requests": "create_time", "sources": "use_time", "audit": "time"}


def deploy_every_kind(client, app, folder, turn, noise):
    """Thirteen deployments, of every kind and outcome, each with a source of its own."""

    def publish(script="", marker="healthy"):
        source = folder / noise.randbytes(8).hex()
        (source / "public").mkdir(parents=True)
        (source / "public" / "index.html").write_bytes(noise.randbytes(50_000))
        (source / "shiponce.toml").write_text('build = "sh build.sh"\noutput = "public"')
        (source / "build.sh").write_text(f"od -An -N5000 -tx1 /dev/urandom; {script}")
        (source / "index.html").touch()
        (source / marker).touch()
        return client.publish(app, source, default_slug=app, on_conflict="replace")

    def end(result, state="SUCCEEDED"):
        assert state_name(client.follow(result).deployment.state).upper() == state

    if turn:
        end(client.rollback(app))  # Everything else of the last round has expired.
    end(client.delete(app) if turn and app == "recreated" else publish())
    end(publish())
    end(publish("exit 1"), "FAILED")
    cancelled = publish("sleep 600")
    client.cancel(cancelled.deployment_id)
    publish("sleep 600")
    end(publish())  # Replaces it.
    client.follow(publish(marker="unhealthy"))
    end(client.rename(app, f"{app}-{turn}"))
    for _ in range(4):
        end(publish())


def file_sizes(roots):
    """The orchestrator deletes old files after it has reported a release, so some may go while this looks."""
    sizes = {}
    for root in roots:
        for parent, folders, files in os.walk(root):
            for path in (Path(parent, name) for name in (*folders, *files)):
                with suppress(FileNotFoundError):
                    sizes[path] = path.lstat().st_size
    return sizes


def use(stack):
    """What is left once every age limit has passed."""

    def count(rows):
        return execute_sql(stack.database_url, f"SELECT count(*) FROM shiponce.{rows}")[0][0]

    def swept():
        for table, time in TIMES.items():
            execute_sql(stack.database_url, f"UPDATE shiponce.{table} SET {time} = {time} - interval '31 days'")
        if count("audit"):
            return False
        return not count("events") and count("deployments") <= 4 * len(APPS) and count("sources") <= 3 * len(APPS)

    until(swept, interval=0.2)
    execute_sql(stack.database_url, "VACUUM")  # As autovacuum would, given a minute.
    tables = "SELECT relid, relname FROM pg_stat_user_tables WHERE schemaname = 'shiponce'"
    sizes = execute_sql(stack.database_url, f"SELECT relname, pg_total_relation_size(relid) FROM ({tables}) t")
    files = file_sizes(stack.data_dir / name for name in ("apps", "sources", "gateway"))
    del files[stack.data_dir / "apps/reserve"]  # Its fixed size would hide the growth of the rest.
    return {
        "files": len(files),
        "disk bytes": sum(files.values()),
        "rows": sum(count(table) for table, _ in sizes),
        "database bytes": sum(size for _, size in sizes),
        "open files": psutil.Process(stack.orchestrator.process.pid).num_fds(),
    }


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("backend", ["command", "local"])
def test_use_levels_off(make_stack, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("HOSTING", str(tmp_path / "hosting"))
    retention = {"retained_releases": 3, "history_retention_seconds": 0.2, "audit_retention_seconds": 30 * 86400}
    stack = make_stack(backend=backend, **retention, **COMMANDS)
    noise, uses = random.Random(0), []
    with stack.client() as client:
        for turn in range(ROUNDS):
            for app in APPS:
                deploy_every_kind(client, app, tmp_path, turn, noise)
            uses.append(use(stack))
            print(backend, "round", turn + 1, uses[-1])
    half = len(uses) // 2
    for measure in uses[0]:
        early, late = (max(each[measure] for each in part) for part in (uses[:half], uses[half:]))
        assert late <= 1.2 * early, (measure, uses)
