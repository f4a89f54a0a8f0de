"""The commands of docs/kubernetes.md, as they are written there."""

import re
import shutil

from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from tests.support.waiting import eventually, until
from tests.system.kubernetes.conftest import APPS, BUILDS, CHART, SYSTEM, files
from tests.system.kubernetes.control_plane import ControlPlane
from tests.system.kubernetes.node import Node

ROOT = CHART.parents[2]


def block(words):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    (found,) = [each for each in blocks if words in each]
    return found


def shell(plane, folder, script):
    plane.run("bash", "-euo", "pipefail", "-c", script, cwd=folder)


def test_installing_upgrading_and_installing_again(installation, tmp_path_factory, tmp_path, database_url):
    folder = tmp_path_factory.mktemp
    with ControlPlane(folder("plane"), []) as plane:
        plane.start()
        node = plane.enter_context(Node(folder("node"), plane, installation.registry))
        (tmp_path / "deploy").symlink_to(ROOT / "deploy")
        (tmp_path / "values.yaml").write_text(block("pullSecret"))
        for name, original in {"tls.crt": plane.certificate, "ca.crt": plane.certificate, "tls.key": plane.key}.items():
            shutil.copy(original, tmp_path / name)
        for name in ("pull.json", "push.json"):
            shutil.copy(installation.registry.auth_file, tmp_path / name)
        for name in ("s3.env", "s3-read-only.env"):
            (tmp_path / name).write_text("AWS_ACCESS_KEY_ID=dummy\n")
        plane.environment["DATABASE_URL"] = database_url

        shell(plane, tmp_path, block("helm install"))
        assert plane.names(BUILDS, "secrets") == {"s3", "push", "pull"} and plane.names(APPS, "secrets") == {"pull"}
        before = plane.names(SYSTEM, "pods")
        shell(plane, tmp_path, block("helm upgrade") + block("rollout restart"))
        until(lambda: not before & plane.names(SYSTEM, "pods"))

        plane.run("helm", "uninstall", "shiponce")
        assert plane.names(APPS, "networkpolicies") == {"confined"}
        plane.run("helm", "install", "shiponce", CHART, "-f", tmp_path / "values.yaml", "--set=orchestrator.replicas=0")
        assert not node.errors


async def test_backing_up_and_restoring(cluster, settings, caller, tmp_path):
    async with running(settings):
        one = await caller.publish(1, await caller.upload(files("one")))
        await caller.publish(2, await caller.upload(files("two")))
        await caller.set_domains(2, ["shop.custom.test"], deployment="domain").until()
        await caller.preview(2, await caller.upload(files("three")), name := new_preview_name(), deployment="preview")
        await caller.remove(1, app="deleted").until()
    shell(cluster.plane, tmp_path, block("> apps.json"))
    cluster.empty()
    shell(cluster.plane, tmp_path, block("kubectl create -f"))

    await eventually(lambda: cluster.visit("app") == cluster.visit("shop.custom.test") == "two")
    await eventually(lambda: cluster.visit(name) == "three")
    async with running(settings):
        assert (await caller.release(3, one).until()).last.url and cluster.visit("app") == "one"
        await caller.remove(4).until()
    await eventually(lambda: not cluster.plane.names(APPS, "secrets"))
    await eventually(lambda: len(cluster.plane.names(APPS, "services")) == 2)  # The preview's has gone too.
