"""Calls go to every replica, and to the others when one has gone."""

import asyncio
import itertools
import socket

import pytest

from shiponce.client import AsyncClient, connection
from shiponce.v1.deployment_pb2 import Source
from tests.support.cluster import TOKEN, running_cluster, state
from tests.support.counting_orchestrator import CountingOrchestrator
from tests.support.ports import free_address, free_port
from tests.support.waiting import eventually


@pytest.fixture
async def cluster(database_url, tmp_path):
    async with running_cluster(database_url, tmp_path) as cluster:
        yield cluster


async def test_publish_spreads_work_over_orchestrators(cluster):
    first, second, apps = cluster.orchestrator, CountingOrchestrator(free_address()), itertools.count()
    await second.start()
    replica = await cluster.replica(orchestrator_address=f"{first.address},{second.address}")

    async def both_have_worked():
        assert state(await replica.deploy(f"app{next(apps)}")) == "SUCCEEDED"
        return all(each.builds or each.releases for each in (first, second))

    try:
        await eventually(both_have_worked)
    finally:
        await second.stop()
    for app in ("one", "two"):
        assert state(await replica.deploy(app)) == "SUCCEEDED"


class NameServer(asyncio.DatagramProtocol):
    """Gives `hosts` for any name, as a headless Service's name gives its ready pods."""

    def __init__(self, hosts):
        self.hosts = hosts

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        hosts = self.hosts if question.endswith(b"\0\1\0\1") else []
        answers = b"".join(b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(host) for host in hosts)
        header = query[:2] + b"\x81\x80\0\1\0" + bytes([len(hosts)]) + bytes(4)
        self.transport.sendto(header + question + answers, sender)


async def test_a_client_spreads_calls_over_a_name_and_follows_it_through_a_rollout(cluster, monkeypatch):
    port, usual_arguments = free_port(), connection._channel_arguments
    names = NameServer(["127.0.0.2", "127.0.0.3"])
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(lambda: names, local_addr=("127.0.0.1", 0))
    _, dns_port = transport.get_extra_info("sockname")

    def ask_our_name_server(*arguments):
        target, credentials, options = usual_arguments(*arguments)
        options = [option for option in options if option[0] != "grpc.enable_http_proxy"]
        target = target.replace("dns:///", f"dns://127.0.0.1:{dns_port}/")
        return target, credentials, [*options, ("grpc.enable_http_proxy", 0)]

    monkeypatch.setattr(connection, "_channel_arguments", ask_our_name_server)
    monkeypatch.setenv("SHIPONCE_ALLOW_PLAINTEXT", "true")
    old = [await cluster.replica(publish_address=f"{host}:{port}") for host in names.hosts]
    apps = itertools.count()

    async def both_own_work():
        app = f"app{next(apps)}"
        await client.publish(app, Source(reference="v1"), slug=app)
        return len(await cluster.sql("SELECT DISTINCT owner FROM apps")) == 2

    cluster.orchestrator.hold_builds = True
    try:
        # By default gRPC would not ask for the name again within 30 seconds, which is longer than this client tries.
        async with AsyncClient(f"publish.test:{port}", token=TOKEN, retry_seconds=20) as client:
            await eventually(both_own_work)
            await cluster.replica(publish_address=f"127.0.0.4:{port}")
            names.hosts = ["127.0.0.4"]
            for replica in old:
                await replica.stop()
            assert (await client.get_app("app0")).project_id == "app0"
    finally:
        transport.close()
