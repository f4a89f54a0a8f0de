"""The listing's pages, and the records that today's orchestrator did not write."""

import json

import grpc
import pytest

from shiponce.orchestrator.kubernetes import served_apps
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.v1.orchestrator_pb2 import ServedApp
from tests.system.kubernetes.conftest import APPS


def add_service(cluster, project_id, record):
    name = app_name(project_id)
    metadata = {"name": name, "labels": {"shiponce/app": name}, "annotations": {"shiponce/record": record}}
    cluster.plane.call("POST", APPS, "services", {"metadata": metadata, "spec": {"ports": [{"port": 80}]}})


async def test_pages_are_in_order_and_no_app_is_left_out(cluster, serving, caller, monkeypatch):
    monkeypatch.setattr(served_apps, "MAX_PAGE_APPS", 2)
    for app in ("b", "Z", "a-1", "a"):
        await caller.stop(3, app=app)
    assert (await caller.suspend(4, app="b").until()).last.removed
    # This app's Deployment has been deleted by hand, and its record has only the released version's fields.
    release = {"name": "release-d1", "slug": "shop", "outcome": {"url": "https://shop.old.test"}}
    record = {"project_id": "old", "fence": 2, "live": "release-d1", "slug": "shop"}
    add_service(cluster, "old", json.dumps(record | {"deployments": {"d1": {"steps": {"release": release}}}}))
    assert await caller.served_apps() == [
        *(ServedApp(project_id=app, fence=3) for app in ("Z", "a", "a-1")),
        ServedApp(project_id="b", fence=4, suspended=True),
        ServedApp(project_id="old", fence=2, deployment_id="d1", slug="shop", url="https://shop.old.test"),
    ]
    await caller.remove(5, app="b").until()
    assert (await caller.served_apps(after="a-1"))[0] == ServedApp(project_id="b", fence=5)

    add_service(cluster, "damaged", "{")
    with pytest.raises(grpc.aio.AioRpcError, match=app_name("damaged")):
        await caller.served_apps()
