"""An agent has access to only one folder and one app."""

import io
import shutil
import tarfile

from shiponce.v1.publish_pb2 import SCOPE_PUBLISH, SCOPE_WATCH
from tests.system.agent.session import action, agent_for


def uploads(cluster):
    return [file for file in cluster.folder.rglob("*") if file.is_file() and file.read_bytes().startswith(b"\x1f\x8b")]


async def test_nothing_outside_the_root_is_uploaded(cluster, replica, root):
    (outside := root.with_name("shop-private")).mkdir()
    (outside / "index.html").write_text("private words")
    archive = shutil.make_archive(outside, "gztar", outside)
    (root / "link").symlink_to(outside)
    (root / "link.tar.gz").symlink_to(archive)
    (root / "page.html").symlink_to(outside / "index.html")
    (root / "loop").symlink_to("loop")
    async with agent_for(replica, root) as agent:
        paths = ["..", "../shop-private", "../absent", str(outside), "link", "link/..", "link.tar.gz", "loop/../link"]
        for path in paths:
            refused = await agent.publish(path=path)
            assert refused["status"] == "error" and "leads outside" in refused["message"], path
        for path in ("absent", "loop", "index.html", "a\0b", "x" * 300):
            assert (await agent.publish(path=path))["status"] == "error", path
        assert uploads(cluster) == []

        await agent.deploy()
    (upload,) = uploads(cluster)
    with tarfile.open(fileobj=io.BytesIO(upload.read_bytes())) as sent:
        assert [member.name for member in sent if not member.issym()] == ["index.html"]


async def test_paths_inside_a_linked_root_are_published(replica, root):
    (root / "site").mkdir()
    (root / "site/index.html").write_text("B")
    (root / "current").symlink_to("site")
    (linked := root.with_name("workspace")).symlink_to(root)
    async with agent_for(replica, linked) as agent:
        assert (await agent.deploy(path="site"))["url"] == "http://workspace.localhost"
        for path in ("current", "./site/", str(linked / "site"), "site/../site"):
            assert (await agent.publish(path=path))["status"] == "already_live"


async def test_a_service_token_does_not_open_other_apps(replica, orchestrator, root):
    orchestrator.hold_builds = True
    other = await replica.publish("other")
    async with agent_for(replica, root) as agent:
        for tool in (agent.wait, agent.status, agent.logs, agent.cancel):
            assert "has no deployment" in (await tool(deployment_id=other.id))["message"]
    assert (await replica.app("other")).running_deployment_id == other.id


async def test_a_project_token_is_enough(replica, root):
    publish, watch = [await replica.CreateToken(project_id="shop", scope=s) for s in (SCOPE_PUBLISH, SCOPE_WATCH)]
    async with agent_for(replica, root, token=publish.token) as agent:
        assert (await agent.deploy())["status"] == "succeeded"
        assert (await agent.publish())["status"] == "already_live"
    async with agent_for(replica, root, token=watch.token) as agent:
        assert (await agent.status())["url"] == "http://shop.localhost"
        assert action(await agent.publish()) == "get_token"
