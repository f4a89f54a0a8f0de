"""A short run of the fault suite, through its command."""

import subprocess
import sys

import pytest

from tests.chaos.faults import DECK
from tests.support.paths import REPOSITORY
from tests.support.programs import need, unavailable


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("backend", ["local", "command"])
def test_every_kind_of_fault_breaks_no_guarantee(backend):
    need("caddy")
    command = [
        sys.executable,
        "-m",
        "tests.chaos",
        "--seed=1",
        f"--backend={backend}",
        "--deployments=500",  # With fewer, a run may by chance lack one of the events that are expected below.
        f"--faults={len(DECK)}",
        "--apps=12",
    ]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as run:
        try:
            summary, _ = run.communicate()
        finally:
            run.terminate()
    assert run.returncode == 0 and "Violations: 0" in summary, summary
    if "leaves out the full disk" in summary:
        unavailable(summary.partition("\n")[0])
    # A run in which nothing happened would have no violation either.
    happened = ["SUCCEEDED", "CANCELLED", "FAILED (BUILD)", "ROLLBACK", "RENAME", "refused", "a site", "a server"]
    happened += ["accepted", "not accepted", "DELETE SUCCEEDED", "PUBLISH PLATFORM"]
    happened += ["SUSPEND SUCCEEDED", "RESUME", "suspended", "status 503", "ROLLBACK SUCCEEDED", "a key"]
    happened += ["late publish: unauthenticated", "late read: unauthenticated"]
    happened += ["PREVIEW", "PROMOTE", "ADD_DOMAIN", "domain taken", "a preview: 200", "a domain: 200"]
    for word in [*happened, *(f"{target}: {kind}" for target, kind in DECK)]:
        assert f"  {word}\n" in summary
