"""What reconcile leaves alone, and what it tells webhook receivers. A system test restores a real dump."""

from shiponce.client import AsyncClient
from shiponce.publish.api import reconcile
from shiponce.v1.maintenance_pb2 import DifferenceKind
from tests.support.cluster import TOKEN
from tests.support.ports import free_port


async def test_reconcile_pages_through_both_sides_and_applies_only_what_is_safe(cluster, orchestrator, monkeypatch):
    monkeypatch.setattr(reconcile, "APPS_PER_CALL", 3)
    # Nothing listens at this address, so the webhooks stay in their table.
    replica = await cluster.replica(webhook_url=f"http://127.0.0.1:{free_port()}", webhook_secret=["a" * 32])
    for project in ("a-lost", "busy", "c-same", "z-lost"):
        await replica.deploy(project)
    for number in range(5):
        await replica.RegisterApp(project_id=f"d-{number}", slug=f"d-{number}", url="https://elsewhere.example")
    del orchestrator.fences["a-lost"], orchestrator.fences["z-lost"]
    orchestrator.served["c-same"] = {"slug": "c-same"}  # The first version may not know which deployment it serves.
    orchestrator.hold_builds = True
    await replica.publish("busy", "v2")
    orchestrator.fences["new"] = 7
    orchestrator.served["new"] = {"deployment_id": "dep-x", "slug": "new", "url": "http://new", "labels": {"a": "b"}}

    async with AsyncClient(replica.address, token=TOKEN) as client:
        found = await client.reconcile(apply=True)
    kinds = [
        (one.project_id, DifferenceKind.Name(one.kind).removeprefix("DIFFERENCE_KIND_"), one.applied) for one in found
    ]
    assert kinds == [
        ("a-lost", "NOT_SERVED", False),
        ("busy", "BUSY", False),
        ("new", "OTHER_RELEASE", True),
        ("z-lost", "NOT_SERVED", False),
    ]
    app = await replica.app("new")
    (webhook,) = await cluster.sql("SELECT * FROM deliveries WHERE deployment_id = $1", app.live_deployment_id)
    assert (webhook["state"], webhook["app_sequence"]) == ("SUCCEEDED", app.last_sequence)
    removal = orchestrator.removals[(await replica.run("DeleteApp", "new")).id].request
    assert removal.labels == {"a": "b"} and removal.claim.fence > 7
