"""grpcurl is given no protos, so all that it knows comes from reflection."""

import asyncio
import json
import subprocess

from tests.support.cluster import TOKEN, running_cluster
from tests.support.programs import need

SERVICE = "shiponce.v1.PublishService"


async def test_grpcurl_lists_the_service_and_prints_the_typed_refusal(database_url, tmp_path):
    program = need("grpcurl")

    async def grpcurl(*arguments):
        command = [program, "-plaintext", "-H", f"authorization: Bearer {TOKEN}", *arguments]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=120)

    async with running_cluster(database_url, tmp_path) as cluster:
        cluster.orchestrator.hold_builds = True
        address = (await cluster.replica()).address
        assert SERVICE in (await grpcurl(address, "list")).stdout.split()
        assert f"{SERVICE}.WatchDeployment" in (await grpcurl(address, "list", SERVICE)).stdout.split()

        request = json.dumps({"project_id": "shop", "slug": "shop", "source": {"reference": "v1"}})
        publish = ("-format-error", "-d", request, address, f"{SERVICE}/Publish")
        winner = json.loads((await grpcurl(*publish)).stdout)["deployment"]["id"]
        lost = await grpcurl(*publish)

    assert lost.returncode == 64 + 10  # ABORTED
    assert json.loads(lost.stderr)["details"] == [
        {"@type": "type.googleapis.com/shiponce.v1.PublishInProgress", "deployment_id": winner, "same_inputs": True},
        {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "PUBLISH_IN_PROGRESS", "domain": "shiponce"},
    ]
