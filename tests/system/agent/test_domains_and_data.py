"""The tools for domains and data, and what they leave of the agent's memory of its publish."""

import asyncio
import gzip
from pathlib import Path

from tests.support.archives import tar
from tests.support.waiting import eventually
from tests.system.agent.session import action, held_build, sentence


async def test_a_domain_waits_for_the_agents_publish_and_for_its_proof(cluster, replica, orchestrator, new_agent):
    async with new_agent((await replica.with_key("MANAGE", project_id="shop")).secret) as agent:
        started, _ = await held_build(agent, orchestrator)
        unproved = await agent.domains(add="shop.example.com")
        assert action(unproved) == "stop" and "TXT record" in unproved["message"]
        (domain,) = (await agent.domains())["domains"]
        cluster.dns.add(*domain["needed_records"][0].split())

        assert action(await agent.domains(add="shop.example.com")) == "wait_then_retry"
        orchestrator.let_go()
        live = await agent.wait()
        assert (live["status"], action(live)) == ("succeeded", "retry") and "`domains`" in sentence(live)
        added = await agent.finish(await agent.domains(add="shop.example.com"))
        assert (added["operation"], action(added)) == ("add_domain", "done") and "url" not in added

        status = await agent.status()
        assert (status["deployment_id"], action(status)) == (started["deployment_id"], "done")
        assert action(await agent.domains(add="a.example.com", remove="b.example.com")) == "fix_request"
        assert action(await agent.finish(await agent.domains(remove="shop.example.com"))) == "done"
        assert (await agent.domains())["domains"] == []


async def test_an_export_stays_inside_the_root_and_out_of_the_next_publish(orchestrator, new_agent, root):
    async with new_agent() as agent:
        await agent.deploy()
        assert "no data folder" in sentence(await agent.data())
        orchestrator.data["shop"] = archive = gzip.compress(tar(("data/rows", b"1")))
        assert (await agent.data())["data"] == {"size_bytes": len(archive)}

        (outside := root.with_name("outside")).mkdir()
        (link := root / ".shiponce-exports").symlink_to(outside)
        assert (await agent.data(export=True))["status"] == "error" and not list(outside.iterdir())
        link.unlink()
        file = Path((await agent.data(export=True))["data"]["file"])
        assert file.is_relative_to(root) and file.read_bytes() == archive
        assert (await agent.publish())["status"] == "already_live"

        (outside / "other.tar.gz").write_bytes(archive)
        assert "leads outside" in (await agent.data(import_path="../outside/other.tar.gz"))["message"]
        imported = await agent.finish(await agent.data(import_path=str(file)))
        assert (imported["operation"], action(imported)) == ("import_data", "done")


async def test_a_repeated_import_does_not_erase_what_was_written_since(replica, orchestrator, new_agent, root):
    await replica.deploy()
    for name in ("a", "b"):
        (root / f"{name}.tar.gz").write_bytes(gzip.compress(tar(("data/rows", name.encode()))))
    async with new_agent() as agent:
        (tool,) = (each for each in (await agent.client.list_tools()).tools if each.name == "data")
        assert not tool.annotations.idempotent_hint
        assert "is a folder" in (await agent.data(import_path="."))["message"]
        first, racing = await asyncio.gather(*(agent.data(import_path="a.tar.gz") for _ in range(2)))
        assert first["deployment_id"] == racing["deployment_id"] and action(await agent.wait()) == "done"

    await replica.deploy(source="later")
    async with new_agent() as agent:  # This one remembers nothing.
        repeat = await agent.data(import_path="a.tar.gz")
        assert repeat["deployment_id"] == first["deployment_id"] and "not imported again" in sentence(repeat)
        assert len(orchestrator.changes) == 1

        orchestrator.hold_releases = True
        failing = await agent.data(import_path="b.tar.gz")
        (await eventually(lambda: orchestrator.changes.get(failing["deployment_id"]))).fail()
        orchestrator.let_go()
        assert (await agent.wait())["status"] == "failed"
        assert action(await agent.finish(await agent.data(import_path="b.tar.gz"))) == "done"
        assert len(orchestrator.changes) == 3
