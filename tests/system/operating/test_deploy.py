"""Each file in deploy/, checked by its own tool. The chart's tests are in tests/system/kubernetes."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.paths import REPOSITORY
from tests.support.programs import need, unavailable

DEPLOY = REPOSITORY / "deploy"
BASES = ("docker.io/library/debian:bookworm-slim",)


def run(program, *arguments):
    done = subprocess.run([need(program), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("unit", sorted(DEPLOY.glob("systemd/*.service")), ids=lambda unit: unit.stem)
def test_systemd_has_no_remark_on_a_unit(unit, tmp_path):
    (copy := tmp_path / unit.name).write_text(unit.read_text().replace("/opt/shiponce/bin/shiponce", "/bin/true"))
    remarks = run("systemd-analyze", "verify", "--man=no", copy).stderr.splitlines()
    # Only systemd 254 and newer know DelegateSubgroup. The unit has ExecStopPost for older ones.
    assert not [line for line in remarks if unit.name in line and not re.search("Unknown key.*DelegateSubgroup", line)]


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    run("promtool", "check", "rules", DEPLOY / "alerts.yaml")
    troubles = {
        "ShiponceHeartbeatLate": {"shiponce_heartbeat_age_seconds": "200x30"},
        "ShiponceClaimsExpired": {'shiponce_takeovers_total{reason="expired"}': "0+1x30"},
        "ShiponcePlatformFailures": {'shiponce_deployments_ended_total{failure_kind="PLATFORM"}': "0+1x30"},
        "ShiponceDeploymentStuck": {"shiponce_oldest_deployment_seconds": "4000x30"},
        "ShiponceDiskLow": {'shiponce_disk_free{unit="bytes"}': "900000000x30"},
        "ShiponceWebhooksFailing": {'shiponce_webhook_attempts_total{outcome="delivered"}': "5x30"},
        "ShiponceBackgroundTaskFailing": {'shiponce_background_task_failures_total{task="stops"}': "0+1x30"},
    }
    usual = {
        'shiponce_background_task_failures_total{task="stops"}': "0x25 1x5",
        'shiponce_disk_free{unit="bytes"}': "2000000000x30",
        'shiponce_disk_free{unit="inodes"}': "60000x30",
        "shiponce_claim_ttl_seconds": "300x30",
        "shiponce_oldest_deployment_seconds": "900x30",
        "shiponce_heartbeat_age_seconds": "30x30",
        'shiponce_takeovers_total{reason="handed_over"}': "0+1x30",
        'shiponce_deployments_ended_total{failure_kind="BUILD"}': "0+9x30",
        'shiponce_webhook_attempts_total{outcome="failed"}': "0+1x30",
        'shiponce_webhook_attempts_total{outcome="delivered"}': "0+1x30",
    }

    def case(series, *alerts):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": firing}],
        }

    cases = [case(usual), *(case(usual | trouble, alert) for alert, trouble in troubles.items())]
    (tmp_path / "cases").write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yaml")], "tests": cases}))
    run("promtool", "test", "rules", tmp_path / "cases")


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """Pulls nothing. Each base image is a stand-in whose shell parses a RUN command, but does not run it."""
    if os.geteuid():
        unavailable("This test runs buildah as root.")
    folder = tmp_path_factory.mktemp("buildah")

    def buildah(*arguments):
        return run("buildah", f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=vfs", *arguments)

    for name in ("bin", "opt/shiponce/programs", "opt/node", "opt/caddy/bin", "opt/build-tools", "package"):
        (folder / "base" / name).mkdir(parents=True)
    shutil.copy(need("busybox"), folder / "base")
    for name in ("opt/caddy/bin/caddy", "requirements.txt", "package/module.py"):
        (folder / "base" / name).touch()
    (folder / "base/bin/sh").write_text('#!/busybox sh\nprintf "%s\\n" "$2" | /busybox sh -n\n')
    (folder / "base/bin/sh").chmod(0o755)
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY base /\n")
    buildah("build", *(f"--tag={name}" for name in BASES), f"--file={folder}/Dockerfile", folder)
    return buildah


@pytest.mark.parametrize(
    ("file", "target", "user", "entry"),
    [
        ("Dockerfile", "", "10001:10001", ["tini", "--", "shiponce"]),
        ("builder.Dockerfile", "runtime", "", ["tini", "-g", "--"]),
        ("builder.Dockerfile", "builder", "", ["tini", "-g", "--"]),
    ],
)
def test_a_dockerfile_builds_on_stand_ins(buildah, file, target, user, entry):
    files = (f"--file={DEPLOY / file}", f"--ignorefile={DEPLOY / file}.dockerignore")
    buildah("build", "--pull=never", "--isolation=chroot", *files, f"--target={target}", "--tag=built", REPOSITORY)
    config = json.loads(buildah("inspect", "--type=image", "localhost/built").stdout)["OCIv1"]["config"]
    assert (config.get("User", ""), config["Entrypoint"]) == (user, entry)
