import os
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY
from tests.support.programs import need
from tests.support.waiting import until

EXAMPLE = REPOSITORY / "examples" / "own-hosting"


@pytest.mark.timeout(900)
def test_every_check_of_the_example_holds():
    need("pgbouncer")
    with subprocess.Popen([sys.executable, "-B", EXAMPLE / "run.py"], stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.terminate()  # It then stops what it started.
    assert process.returncode == 0, output
    assert sum(line.startswith("ok") for line in output.splitlines()) == 14
    assert "all 23 state changes" in output


def test_its_script_does_notice_an_overlap(tmp_path):
    inputs = {"STEP": "release", "PROJECT_ID": "shop", "DEPLOYMENT_ID": "one", "SLUG": "shop"}
    environment = os.environ | {"HOSTING": str(tmp_path)} | {f"SHIPONCE_{name}": inputs[name] for name in inputs}
    (tmp_path / "pause").touch()
    with subprocess.Popen(EXAMPLE / "deploy.sh", env=environment) as first:
        try:
            until((tmp_path / "journal").exists)
            assert subprocess.run(EXAMPLE / "deploy.sh", env=environment).returncode == 75
        finally:
            first.kill()
    assert "OVERLAP" in (tmp_path / "journal").read_text()
