"""The benchmark's own servers are built on the services' parts, and must keep up with them. No speed is checked."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY

BENCHMARKS = REPOSITORY / "benchmarks"


@pytest.fixture
def environment(postgres):
    settings = {"DATABASE_URL": postgres.url(), "SERVER_PID": str(postgres.process.pid), "PYTHONPATH": str(REPOSITORY)}
    return os.environ | settings


def test_the_closed_loops_run(environment):
    workloads = ["w1_32", "w2", "floor_w1", "floor_w2"]
    environment |= {"REPS": "1", "RUN_SECONDS": "1"}
    results = json.loads(subprocess.check_output([sys.executable, BENCHMARKS / "ours.py", *workloads], env=environment))
    assert all(results[name]["median"]["n"] > 0 for name in workloads)


def test_two_sides_are_measured_in_turns(environment, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    turns = importlib.import_module("turns")
    monkeypatch.setattr(turns, "WARM_UP_ROUNDS", 1)
    command = [sys.executable, BENCHMARKS / "tenants.py"]
    with (
        turns.started(command, environment | {"TENANTS": "1"}) as with_tenants,
        turns.started(command, environment | {"TENANTS": "0"}) as plain,
    ):
        runs = turns.in_turns({"tenants": with_tenants, "plain": plain}, ["w1_32"], rounds=2)
    completed = {name: [run["n"] > 0 for run in own["w1_32"]] for name, own in runs.items()}
    assert completed == {"tenants": [True, True], "plain": [True, True]}
