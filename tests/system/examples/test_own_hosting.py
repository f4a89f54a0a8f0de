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
    assert sum(line.startswith("ok") for line in output.splitlines()) == 17
    assert "all 28 state changes" in output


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


def test_its_script_keeps_a_domain_with_the_live_app_and_refuses_an_unknown_step(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "index.html").write_text("page")
    page = tmp_path / "domains" / "shop.test" / "index.html"

    def run(step, **inputs):
        usual = {"PROJECT_ID": "shop", "DEPLOYMENT_ID": "one", "SLUG": "shop", "SOURCE_DIR": str(tmp_path / "source")}
        usual |= {
            "ARTIFACT": "a1",
            "RETAINED_ARTIFACTS": "a1",
            "DOMAINS": "shop.test",
            "OLD_DOMAINS": "",
            "OLD_SLUGS": "",
        }
        named = {f"SHIPONCE_{name}": value for name, value in (usual | inputs | {"STEP": step}).items()}
        return subprocess.run(EXAMPLE / "deploy.sh", env=os.environ | {"HOSTING": str(tmp_path)} | named).returncode

    assert run("domains", SLUG="") == run("build") == 0 and not page.exists()
    assert run("release") == 0 and page.read_text() == "page"
    assert run("release", SLUG="store", OLD_SLUGS="shop") == 0 and page.read_text() == "page"
    assert run("domains", SLUG="store", DOMAINS="", OLD_DOMAINS="shop.test") == 0 and not page.exists()
    assert run("domains", SLUG="store") == 0 and page.read_text() == "page"
    assert run("remove", SLUG="store", DOMAINS="", OLD_DOMAINS="shop.test") == 0 and not page.parent.is_symlink()
    assert run("suspend") == 75
