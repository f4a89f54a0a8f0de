"""What the chart's readiness probes and `shiponce doctor` make of a service's two health answers."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiponce.rpc.guard import service_tokens_only
from shiponce.rpc.server import Server
from shiponce.settings import Settings
from shiponce.v1 import orchestrator_pb2, publish_pb2
from shiponce.v1.publish_pb2_grpc import PublishServiceServicer, add_PublishServiceServicer_to_server
from tests.support.certificates import certificate
from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.programs import need
from tests.support.stack import cli, environment

SERVICES = {
    "publish": publish_pb2.DESCRIPTOR.services_by_name["PublishService"].full_name,
    "orchestrator": orchestrator_pb2.DESCRIPTOR.services_by_name["OrchestratorService"].full_name,
}
REQUIRED_VALUES = {
    "images": {"services": "services", "builder": "builder", "runtime": "runtime"},
    "sourceStore": {"url": "s3://sources/prefix", "secret": "s3"},
    "builds": {"registry": "registry.test/apps"},
    "apps": {"domain": "apps.test"},
    "ingress": {"namespace": "ingress"},
}


class NoApps(PublishServiceServicer):
    async def ListApps(self, request, context):
        return publish_pb2.ListAppsResponse()


@asynccontextmanager
async def serving(role, **settings):
    """The server that both services use, with a health that the test sets."""
    address, authorize = free_address(), service_tokens_only(["token"], "token")
    server = Server(
        SERVICES[role],
        address,
        Settings(**settings),
        authorize,
        lambda grpc_server: add_PublishServiceServicer_to_server(NoApps(), grpc_server),
    )
    await server.start()
    try:
        yield server, address
    finally:
        await server.stop(0)


def readiness_probe(role, tls):
    command = [
        need("helm"),
        "template",
        "shiponce",
        REPOSITORY / "deploy/helm/shiponce",
        "--kube-version=1.34.0",
        "-f-",
    ]
    rendered = subprocess.check_output(command, input=json.dumps({**REQUIRED_VALUES, "tls": tls}), text=True)
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered)}
    return objects["Deployment", f"shiponce-{role}"]["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]


async def assert_ready_unless_it_cannot_serve(server, is_ready):
    await server.set_healthy(True, tasks_are_failing=True)
    assert await is_ready()
    await server.set_healthy(False)
    assert not await is_ready()


@pytest.mark.parametrize("role", SERVICES)
async def test_a_failing_task_leaves_a_pod_ready(role):
    request = health_pb2.HealthCheckRequest(service=readiness_probe(role, {"allowPlaintext": True})["grpc"]["service"])
    async with serving(role) as (server, address), grpc.aio.insecure_channel(address) as channel:

        async def is_ready():
            return (
                await health_pb2_grpc.HealthStub(channel).Check(request)
            ).status == health_pb2.HealthCheckResponse.SERVING

        await assert_ready_unless_it_cannot_serve(server, is_ready)


@pytest.mark.parametrize("role", SERVICES)
async def test_a_failing_task_leaves_a_pod_with_tls_ready(role, tmp_path):
    _, _, script, _, _, service = readiness_probe(role, {"secret": "tls"})["exec"]["command"]
    cert, key = certificate(tmp_path, "server")
    files = {"tls_cert_file": cert, "tls_key_file": key}
    async with serving(role, **files) as (server, address):

        async def is_ready():
            command = [sys.executable, "-c", script, address, "127.0.0.1", service]
            done = await asyncio.to_thread(subprocess.run, command, env=environment(tls_ca_file=cert, **files))
            return done.returncode == 0

        await assert_ready_unless_it_cannot_serve(server, is_ready)


async def test_doctor_tells_a_failing_task_from_a_replica_that_cannot_serve(tmp_path):
    async with (
        serving("publish") as (_, healthy),
        serving("publish") as (first, task_fails),
        serving("publish") as (second, cannot_serve),
        serving("orchestrator") as (orchestrator, orchestrator_address),
    ):
        await first.set_healthy(True, tasks_are_failing=True)
        await second.set_healthy(False)
        await orchestrator.set_healthy(True, tasks_are_failing=True)
        settings = environment(
            data_dir=tmp_path,
            publish_address=f"{healthy},{task_fails},{cannot_serve}",
            orchestrator_address=orchestrator_address,
            token="token",
            orchestrator_token="token",
        )
        result = await asyncio.to_thread(cli, "doctor", env=settings)
    assert result.returncode == 1
    assert f"{cannot_serve} cannot take calls" in result.stdout
    for address in (task_fails, orchestrator_address):
        assert f"{address} takes calls, but one of its background tasks keeps failing" in result.stdout
    assert healthy not in result.stdout
