"""The benchmark's own servers are built on the services' parts, and must keep up with them. No speed is checked."""

import json
import os
import subprocess
import sys

from tests.support.paths import REPOSITORY


def test_the_closed_loops_run(postgres):
    workloads = ["w1_32", "w2", "floor_w1", "floor_w2"]
    settings = {"DATABASE_URL": postgres.url(), "SERVER_PID": str(postgres.process.pid), "PYTHONPATH": str(REPOSITORY)}
    environment = os.environ | settings | {"REPS": "1", "RUN_SECONDS": "1"}
    results = json.loads(
        subprocess.check_output([sys.executable, REPOSITORY / "benchmarks/ours.py", *workloads], env=environment)
    )
    assert all(results[name]["median"]["n"] > 0 for name in workloads)
