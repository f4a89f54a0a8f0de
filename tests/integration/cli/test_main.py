import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from shiponce.cli.main import COMMANDS, shiponce
from shiponce.problems import SetupError

# `mcp` is a server for agents, and has the MCP SDK's dependencies.
CLIENT_COMMANDS = [name for name in (*COMMANDS["Publish"], *COMMANDS["Manage apps"]) if name not in ("mcp", "plan")]
SERVER_CODE = {
    *("shiponce.publish", "shiponce.orchestrator", "shiponce.dev", "shiponce.rpc", "shiponce.settings"),
    *("sqlalchemy", "asyncpg", "pydantic", "rich", "structlog", "httpx2", "obstore"),
}


def modules_after(code):
    code += "\nimport sys; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_client_commands_import_no_server_code():
    loaded = modules_after(
        f"from shiponce.cli.main import shiponce\nfor name in {CLIENT_COMMANDS}: shiponce.get_command(None, name)"
    )
    assert "shiponce.client" in loaded
    assert not loaded & SERVER_CODE


def test_help_needs_no_grpc_which_is_set_up_before_its_import():
    code = """
import contextlib, os, sys
from shiponce.cli.main import main
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "1"
sys.argv = ["shiponce", "--help"]
with contextlib.suppress(SystemExit): main()
assert os.environ["GRPC_ENABLE_FORK_SUPPORT"] == "0"
"""
    assert "grpc" not in modules_after(code)


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_command_has_help(name):
    result = CliRunner().invoke(shiponce, [name, "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    if name in CLIENT_COMMANDS:
        subcommands = getattr(shiponce.get_command(None, name), "commands", {})
        for arguments in [[name, each] for each in subcommands] or [[name]]:
            assert "--json" in CliRunner().invoke(shiponce, [*arguments, "--help"]).output


def test_a_setup_error_is_one_line(monkeypatch):
    @click.command()
    def broken():
        raise SetupError("Install Caddy.")

    monkeypatch.setattr(shiponce, "get_command", lambda *_: broken)
    result = CliRunner().invoke(shiponce, ["dev"], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (1, "Error: Install Caddy.\n")
