"""Follows docs/own-hosting.md, with the page's own text."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shiponce.orchestrator import backend
from shiponce.problems import SetupError
from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.stack import environment
from tests.support.waiting import until

PAGE = (REPOSITORY / "docs" / "own-hosting.md").read_text()


def block(start):
    [found] = [text for text in re.findall(r"^```\w+\n(.*?)^```$", PAGE, re.S | re.M) if text.startswith(start)]
    return found


def run(*command, **options):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_try_it(tmp_path, host, database_url):
    addresses = {f"{role}_address": free_address() for role in ("publish", "orchestrator", "console", "gateway")}
    env = environment(data_dir=tmp_path / "data", database_url=database_url, **addresses)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    (host / "deploy.sh").write_text(block("#!/bin/sh"))
    with subprocess.Popen(["sh", "-ec", block("chmod").replace("shiponce dev", "exec shiponce dev")], env=env) as dev:
        try:
            until(lambda: dev.poll() is not None or (tmp_path / "data" / "dev.json").exists(), timeout=240)
            del env["SHIPONCE_PUBLISH_ADDRESS"]  # The second terminal finds `dev` by itself.
            lines = run("sh", "-ec", block("mkdir shop"), env=env).splitlines()
            assert "The running orchestrator uses command" in run("shiponce", "doctor", env=env)
        finally:
            dev.terminate()
    assert {"one", "store", "Live at https://store.apps.example.com"} <= set(lines)
    assert not list((host / "www").iterdir())


def test_a_back_end_of_ones_own_loads_by_entry_point_and_passes_the_suite(tmp_path, host):
    for name in ("pyproject.toml", "acme.py", "test_acme.py"):
        (host / name).write_text(block(f"# {name}"))
    installed = tmp_path / "installed"
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", installed, ".")
    (host / "acme.py").unlink()
    env = os.environ | {"PYTHONPATH": str(installed)}
    output = run(sys.executable, "-m", "pytest", "test_acme.py", "--basetemp", tmp_path / "temp", env=env)
    assert re.search(r"= \d\d passed in ", output), output


@pytest.mark.parametrize(
    ("name", "message"), [("nope", "one of broken, command"), ("broken", "No module named 'gone'")]
)
def test_one_that_cannot_be_loaded_says_why(tmp_path, monkeypatch, name, message):
    metadata = tmp_path / "broken-1.dist-info"
    metadata.mkdir()
    (metadata / "entry_points.txt").write_text("[shiponce.backends]\nbroken = gone:open_backend\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SetupError, match=message):
        backend.load(name)
