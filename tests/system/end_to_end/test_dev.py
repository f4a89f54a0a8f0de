import json
import os
import signal
import socket

import httpx2
import psutil
import pytest

from shiponce.dev import running
from tests.support.programs import execute_sql
from tests.support.waiting import until


def page(terminal):
    url = f"http://{terminal.settings['gateway_address']}/"
    return httpx2.get(url, headers={"Host": "shop.localhost"}, trust_env=False, timeout=60).text


def publish(terminal, folder):
    result = terminal.run("publish", folder)
    assert result.returncode == 0, result.stdout + result.stderr


def test_publish_finds_dev_and_sigterm_leaves_nothing(terminal, site):
    dev = terminal.dev()
    publish(terminal, site("first"))
    assert page(terminal) == "first"
    assert len(terminal.processes()) >= 5
    assert (terminal.data_dir / "dev.json").stat().st_mode & 0o777 == 0o600

    second = terminal.run("dev")
    assert second.returncode != 0
    assert "already running" in second.stderr
    assert page(terminal) == "first"

    dev.terminate()
    assert dev.wait() == 0
    assert terminal.processes() == []
    assert not (terminal.data_dir / "dev.json").exists()


def test_dev_recovers_from_kill_with_the_same_token_and_apps(terminal, site):
    dev = terminal.dev()
    publish(terminal, site("kept"))
    before = json.loads((terminal.data_dir / "dev.json").read_text())
    dev.kill()
    dev.wait()

    dev = terminal.dev()
    assert "was killed" in dev.output()
    assert json.loads((terminal.data_dir / "dev.json").read_text()) == before
    assert page(terminal) == "kept"
    publish(terminal, site("next"))
    assert page(terminal) == "next"

    assert terminal.run("down").returncode == 0
    assert dev.wait() == 0
    assert terminal.processes() == []


def test_down_clears_up_after_a_killed_dev(terminal):
    terminal.dev().kill()
    assert terminal.run("down").returncode == 0
    assert terminal.processes() == []


def test_a_service_that_dies_is_named_and_the_rest_stops(terminal, database_url):
    dev = terminal.dev(database_url=database_url, token="my own token")
    assert json.loads((terminal.data_dir / "dev.json").read_text())["token"] == "my own token"
    assert not (terminal.data_dir / "postgres").exists()
    assert execute_sql(database_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'shiponce'")

    running.find(terminal.data_dir, "orchestrator")[0].kill()
    assert dev.wait() != 0
    assert "The orchestrator service stopped" in dev.output()
    assert "Traceback" not in dev.output()
    assert terminal.processes() == []


@pytest.mark.parametrize("name", ["publish", "orchestrator", "gateway"])
def test_a_busy_port_is_named(terminal, name):
    address = terminal.settings[f"{name}_address"]
    with socket.create_server(("127.0.0.1", int(address.partition(":")[2]))):
        result = terminal.run("dev", **terminal.settings)
    assert result.returncode != 0
    assert address in result.stderr
    assert f"SHIPONCE_{name.upper()}_ADDRESS" in result.stderr
    assert "Traceback" not in result.stderr
    assert terminal.processes() == []


def test_ctrl_c_while_starting_leaves_nothing(terminal):
    dev = terminal.start("dev", until_it_says="Starting")
    until(lambda: (terminal.data_dir / "logs/orchestrator.log").exists() and psutil.Process(dev.pid).children())
    dev.send_signal(signal.SIGINT)
    assert dev.wait() == 0
    assert terminal.processes() == []


def test_down_stops_what_serve_started(stack):
    assert stack.cli("down").returncode == 0
    assert [service.process.wait() for service in stack.services] == [0, 0]
    with pytest.raises(httpx2.ConnectError):
        stack.get("shop")


def test_migrate_can_be_repeated_and_needs_only_a_database(terminal, database_url):
    assert [terminal.run("migrate", database_url=database_url).returncode for _ in range(2)] == [0, 0]
    assert execute_sql(database_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'shiponce'")


@pytest.mark.parametrize(
    ("command", "setting"),
    [("migrate", "DATABASE_URL"), ("serve publish", "TOKEN"), ("serve orchestrator", "ORCHESTRATOR_TOKEN")],
)
def test_a_missing_setting_is_named(terminal, command, setting):
    result = terminal.run(*command.split())
    assert result.returncode != 0
    assert f"SHIPONCE_{setting}" in result.stderr
    assert "Traceback" not in result.stderr


def test_without_a_working_sandbox_dev_warns_and_goes_on_unless_one_is_required(terminal, site, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text('#!/bin/sh\necho 0.11; [ "$1" = --version ] || { echo no namespaces >&2; exit 1; }')
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    refused = terminal.run("dev", sandbox="required", **terminal.settings)
    assert (refused.returncode, "SHIPONCE_SANDBOX" in refused.stderr) == (1, True)

    assert "without a sandbox" in terminal.dev().output()
    publish(terminal, site("built", build="true"))
    assert page(terminal) == "built"
