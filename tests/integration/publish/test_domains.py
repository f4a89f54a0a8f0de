"""Custom domains, and the passing on of apps' data."""

import asyncio

import grpc
import pytest

from shiponce.publish.api import domains
from shiponce.rpc import route_names
from shiponce.rpc.errors import detail_of
from shiponce.v1.domains_pb2 import CERTIFICATE_STATE_ISSUED, DnsRecord, DomainState
from shiponce.v1.errors_pb2 import DomainNotVerified, DomainTaken
from tests.support.cluster import refusal, state
from tests.support.waiting import eventually


async def domains_of(caller, project_id="shop"):
    return (await caller.ListDomains(project_id=project_id)).domains


async def states_of(caller, project_id="shop"):
    found = await domains_of(caller, project_id)
    return {each.host: DomainState.Name(each.state).removeprefix("DOMAIN_STATE_") for each in found}


async def test_a_host_has_one_owner_however_it_is_spelled(cluster, orchestrator):
    replicas = [await cluster.replica(), await cluster.replica()]
    spellings = [
        "bücher.example",
        "BÜCHER.Example.",
        "xn--bcher-kva.example",
        "bu\u0308cher\u3002example",
        " Bücher.example ",
    ]
    for number in range(len(spellings)):
        await replicas[0].deploy(f"app-{number}")
    results = await asyncio.gather(
        *(replicas[n % 2].AddDomain(project_id=f"app-{n}", host=host) for n, host in enumerate(spellings)),
        return_exceptions=True,
    )
    (winner,) = [result for result in results if not isinstance(result, grpc.aio.AioRpcError)]
    taken = [detail_of(result, DomainTaken) for result in results if result is not winner]
    assert taken == [DomainTaken(host="xn--bcher-kva.example")] * 4
    await replicas[0].ended(winner.deployment.id)
    assert orchestrator.domains == {winner.deployment.project_id: ["xn--bcher-kva.example"]}


async def test_a_domain_stays_with_its_app_until_it_is_removed(replica, orchestrator):
    live, _ = await replica.deploy(), await replica.deploy("other")
    for host in ("www.shop.test", "third.shop.test", "shop.test", "shop.test"):
        added = await replica.run("AddDomain", host=host)
        assert (state(added), added.route, added.url) == ("SUCCEEDED", host, "")
    assert (await replica.app()).live_deployment_id == live.id
    await replica.run("RenameApp", slug="store")
    await replica.run("SuspendApp")
    assert state(await replica.run("RemoveDomain", host="third.shop.test")) == "SUCCEEDED"
    await replica.run("ResumeApp")
    assert await states_of(replica) == {"shop.test": "ACTIVE", "www.shop.test": "ACTIVE"}

    await refusal(replica.RemoveDomain(project_id="other", host="shop.test"), "NOT_FOUND")
    await replica.run("RemoveDomain", host="SHOP.test.")
    assert orchestrator.domains["shop"] == ["www.shop.test"]
    await replica.run("DeleteApp")
    for host in ("shop.test", "www.shop.test"):
        assert state(await replica.run("AddDomain", "other", host=host)) == "SUCCEEDED"


async def test_a_failed_change_leaves_the_domains_as_they_were(replica, orchestrator):
    await replica.deploy()
    await replica.run("AddDomain", host="kept.test")
    orchestrator.hold_releases = True
    for method, host in (("AddDomain", "new.test"), ("AddDomain", "kept.test"), ("RemoveDomain", "kept.test")):
        deployment = (await getattr(replica, method)(project_id="shop", host=host)).deployment
        assert (await states_of(replica))[host] == ("ADDING" if host == "new.test" else "ACTIVE")
        (await eventually(lambda: orchestrator.changes.get(deployment.id))).fail()  # noqa: B023
        await replica.ended(deployment.id)
        assert await states_of(replica) == {"kept.test": "ACTIVE"}


async def test_a_key_must_prove_control_and_asking_reserves_nothing(cluster, replica):
    await replica.deploy(), await replica.deploy("squatter")
    owner = await replica.with_key("MANAGE", project_id="shop")
    squatter = await replica.with_key("MANAGE", project_id="squatter")

    async def needed(caller, project_id):
        call = caller.AddDomain(project_id=project_id, host="shop.test")
        return (await refusal(call, "FAILED_PRECONDITION", DomainNotVerified)).record

    await needed(squatter, "squatter")
    record = await needed(owner, "shop")
    assert (record.type, record.name) == ("TXT", "_shiponce.shop.test")
    assert await needed(owner, "shop") == record == (await domains_of(owner))[0].needed_records[0]
    assert await states_of(owner) == {"shop.test": "UNVERIFIED"}

    cluster.dns.add(record.name, "TXT", record.value)
    assert await needed(squatter, "squatter") != record
    cluster.dns.is_failing = True
    assert "no answer" in await refusal(owner.AddDomain(project_id="shop", host="shop.test"), "FAILED_PRECONDITION")
    cluster.dns.is_failing = False
    added = await owner.run("AddDomain", host="shop.test", request_id="add")
    assert state(added) == "SUCCEEDED"
    await refusal(squatter.AddDomain(project_id="squatter", host="shop.test"), "ALREADY_EXISTS", DomainTaken)
    assert not (await squatter.RemoveDomain(project_id="squatter", host="shop.test")).HasField("deployment")
    assert (await states_of(squatter, "squatter"), await states_of(owner)) == ({}, {"shop.test": "ACTIVE"})

    # The name may have been sold since, so the old record proves nothing once the domain has been removed.
    removed = await owner.run("RemoveDomain", host="shop.test", request_id="remove")
    assert (await owner.run("AddDomain", host="shop.test", request_id="add")).id == added.id
    new_record = await needed(owner, "shop")
    assert (await owner.run("RemoveDomain", host="shop.test", request_id="remove")).id == removed.id
    assert await needed(owner, "shop") == new_record != record


async def test_a_domain_that_is_removed_during_a_call_is_not_taken_back_without_proof(replica, monkeypatch):
    await replica.deploy()
    await replica.run("AddDomain", host="shop.test")
    owner = await replica.with_key("MANAGE", project_id="shop")
    has_domain = domains.has_domain

    async def look_and_then_lose_it(*arguments):
        found = await has_domain(*arguments)
        await replica.run("RemoveDomain", host="shop.test")
        return found

    monkeypatch.setattr(domains, "has_domain", look_and_then_lose_it)
    await refusal(owner.AddDomain(project_id="shop", host="shop.test"), "FAILED_PRECONDITION")
    assert await states_of(replica) == {}


async def test_the_list_says_which_records_are_still_needed(cluster, replica):
    await replica.RegisterApp(project_id="shop", slug="shop", url="https://shop.apps.test")
    cluster.dns.add("*.apps.test", "A", "192.0.2.1")
    cluster.dns.add("shop.test", "A", "192.0.2.99")
    for host in ("shop.test", "www.shop.test"):
        await replica.run("AddDomain", host=host)
    apex, www = await domains_of(replica)
    assert list(apex.needed_records) == [DnsRecord(type="A", name="shop.test", value="192.0.2.1")]
    assert list(www.needed_records) == [DnsRecord(type="CNAME", name="www.shop.test", value="shop.apps.test")]
    assert (www.url, www.certificate.state) == ("https://www.shop.test", CERTIFICATE_STATE_ISSUED)

    cluster.dns.add("www.shop.test", "CNAME", "shop.apps.test")
    assert not (await domains_of(replica))[1].needed_records
    cluster.dns.add("z.co.test", "SOA", "ns.test. admin.test. 1 1 1 1 1")
    await replica.run("AddDomain", host="z.co.test")
    assert [record.type for record in (await domains_of(replica))[2].needed_records] == ["A"]
    cluster.dns.is_failing = True
    await cluster.orchestrator.stop()
    apex, *_ = await domains_of(replica)
    assert "no answer" in apex.dns_problem
    assert "did not report" in apex.certificate.detail


async def test_the_platforms_names_and_malformed_ones_are_refused(cluster):
    replica = await cluster.replica(reserved_domains=["Platform.test."], console_hosts=["console.test"])
    await replica.deploy()
    own = ["x.localhost", "platform.test", "a.b.PLATFORM.test.", "console.test"]
    malformed = ["", "shop", "*.shop.test", "http://shop.test", "shop.test:80", "shop.test/a", "10.0.0.1", "a..test"]
    for host in (*own, *malformed, "../a.test", "a\0.test", "a" * 64 + ".test", "a." * 200 + "test", "é" * 100_000):
        message = await refusal(replica.AddDomain(project_id="shop", host=host), "INVALID_ARGUMENT")
        assert ("platform's own" if host in own else "host name alone") in message
    assert state(await replica.run("AddDomain", host="myplatform.test")) == "SUCCEEDED"
    await refusal(replica.AddDomain(project_id="nobody", host="shop.test"), "NOT_FOUND")


@pytest.mark.parametrize("verified", [True, False])
async def test_an_app_has_a_limited_number_of_domains(replica, monkeypatch, verified):
    monkeypatch.setattr(route_names, "MAX_DOMAINS", 1)
    await replica.deploy()
    caller = replica if verified else await replica.with_key("MANAGE", project_id="shop")
    await asyncio.gather(caller.run("AddDomain", host="one.test"), return_exceptions=True)
    assert "Remove one" in await refusal(caller.AddDomain(project_id="shop", host="two.test"), "FAILED_PRECONDITION")


async def test_data_is_passed_on_and_audited_and_its_archive_is_not_shown(replica, orchestrator):
    live = await replica.deploy()
    await refusal(replica.ExportData(project_id="shop").read(), "NOT_FOUND")
    orchestrator.data["shop"] = b"the archive"
    assert (await replica.GetData(project_id="shop")).current.size_bytes == 11
    assert b"".join([each.chunk async for each in replica.ExportData(project_id="shop")]) == b"the archive"

    source = await replica.upload(b"the archive")
    imported = await replica.run("ImportData", source=source)
    assert (state(imported), imported.HasField("source")) == ("SUCCEEDED", False)
    assert orchestrator.changes[imported.id].request.source == source
    assert (await replica.app()).live_deployment_id == live.id
    entries = (await replica.ListAuditEntries(project_id="shop")).entries
    assert [entry.action for entry in entries] == ["import_data", "export_data", "publish"]
    await refusal(replica.ImportData(project_id="shop", source={"reference": "main"}), "INVALID_ARGUMENT")


async def test_a_deleted_apps_data_does_not_pass_to_its_projects_next_tenant(replica, orchestrator):
    await replica.UpdateApp(project_id="shop", tenant="first")
    await replica.deploy()
    await replica.run("DeleteApp")
    orchestrator.data["shop"] = b"the archive"
    caller = await replica.with_key("MANAGE", project_id="shop")
    await caller.ExportData(project_id="shop", deleted=True).read()
    await replica.UpdateApp(project_id="shop", tenant="second")
    await refusal(caller.ExportData(project_id="shop", deleted=True).read(), "NOT_FOUND")
    await replica.ExportData(project_id="shop", deleted=True).read()
