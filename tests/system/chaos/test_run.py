"""A short run of the fault suite, through its command."""

import subprocess
import sys

import pytest

from tests.chaos.faults import DECK
from tests.support.paths import REPOSITORY
from tests.support.programs import need


@pytest.mark.timeout(1200)
def test_every_kind_of_fault_breaks_no_guarantee():
    need("caddy")
    command = [
        sys.executable,
        "-m",
        "tests.chaos",
        "--seed=1",
        "--deployments=300",
        f"--faults={len(DECK)}",
        "--apps=12",
    ]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as run:
        try:
            summary, _ = run.communicate()
        finally:
            run.terminate()
    assert run.returncode == 0 and "Violations: 0" in summary, summary
    # A run in which nothing happened would have no violation either.
    happened = ["SUCCEEDED", "CANCELLED", "FAILED (BUILD)", "ROLLBACK", "RENAME", "refused", "a site", "a server"]
    for word in [*happened, *(f"{target}: {kind}" for target, kind in DECK)]:
        assert f"  {word}\n" in summary
