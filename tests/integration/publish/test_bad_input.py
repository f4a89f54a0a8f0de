"""Bad requests and settings get a refusal that names what is wrong."""

import pytest
from google.rpc.error_details_pb2 import BadRequest

from shiponce.problems import SetupError
from shiponce.publish.settings import PublishSettings
from shiponce.v1.deployment_pb2 import Source, Variable
from tests.support.cluster import refusal
from tests.support.waiting import eventually

GOOD = {"project_id": "shop", "slug": "shop", "source": Source(reference="v1")}
BAD = [
    *(("Publish", GOOD | {"project_id": bad}, "project_id") for bad in ("", "../a", "a b", "a\0", "a\n", "x" * 129)),
    *(
        ("Publish", GOOD | {"slug": bad}, "slug")
        for bad in ("", "Shop", "-a", "a.b", "a\n", "ü", "x" * 64, "x" * 99999)
    ),
    ("Publish", GOOD | {"default_slug": "a\0"}, "default_slug"),
    ("PublishKeepingLabels", GOOD | {"labels": {"a": "b"}}, "labels"),
    ("PublishWithoutCache", GOOD | {"labels": {"a": "b"}, "keep_labels": True}, "labels"),
    ("Publish", GOOD | {"keep_labels": True}, "keep_labels"),
    ("Publish", GOOD | {"source": None}, "source"),
    ("Publish", GOOD | {"source": Source(archive_digest="sha256:../..")}, "source.archive_digest"),
    ("Publish", GOOD | {"source": Source(reference="a\0")}, "source.reference"),
    ("Publish", GOOD | {"request_id": "\0"}, "request_id"),
    ("Publish", GOOD | {"requested_by": "\x1b[2J"}, "requested_by"),
    ("Publish", GOOD | {"on_conflict": 9}, "on_conflict"),
    ("Publish", GOOD | {"labels": {"A B": ""}}, "labels"),
    ("Publish", GOOD | {"labels": {"a": "\0"}}, "labels.a"),
    ("Publish", GOOD | {"labels": {f"a{n}": "" for n in range(33)}}, "labels"),
    *((method, {"deployment_id": "a/b"}, "deployment_id") for method in ("GetDeployment", "CancelDeployment")),
    *(
        (method, {}, "project_id")
        for method in ("GetApp", "DeleteApp", "RollbackApp", "ListDeployments", "CreateToken")
    ),
    *((method, {}, "project_id") for method in ("UpdateVariables", "ListVariables", "GetAppOutput", "RegisterApp")),
    ("RenameApp", {"project_id": "shop"}, "slug"),
    ("RegisterApp", {"project_id": "shop", "slug": "shop", "url": "javascript:alert(1)"}, "url"),
    ("ListApps", {"page_size": -1}, "page_size"),
    ("ListApps", {"page_token": "\0"}, "page_token"),
    ("ListDeployments", {"project_id": "shop", "page_token": "²"}, "page_token"),
    ("CreateToken", {"project_id": "shop"}, "scope"),
    ("CreateToken", {"project_id": "shop", "scope": 1, "ttl": {"seconds": 10**6}}, "ttl"),
    ("UpdateVariables", {"project_id": "shop", "set": [Variable(name="A-B")]}, "set.name"),
    ("UpdateVariables", {"project_id": "shop", "set": [Variable(name="PORT")]}, "set.name"),
    ("UpdateVariables", {"project_id": "shop", "set": [Variable(name="A", value="\0")]}, "set.value"),
]


async def test_a_malformed_field_is_named(cluster, replica):
    for method, request, field in BAD:
        detail = await refusal(getattr(replica, method)(**request), "INVALID_ARGUMENT", BadRequest)
        assert detail.field_violations[0].field == field, (method, request)
    assert "deployment_id" in await refusal(replica.events(""), "INVALID_ARGUMENT")
    assert not await cluster.sql("SELECT FROM apps")


async def test_what_is_unknown_is_not_found(replica):
    calls = [replica.get("none"), replica.events("none"), replica.CancelDeployment(deployment_id="none"), replica.app()]
    calls += [replica.ListDeployments(project_id="shop"), replica.RenameApp(project_id="shop", slug="a")]
    for call in [*calls, replica.publish(source=Source(archive_digest="sha256:" + "0" * 64))]:
        await refusal(call, "NOT_FOUND")


async def test_limits_refuse_quickly(cluster, orchestrator):
    replica = await cluster.replica(max_source_bytes=10, max_running=1, max_watchers=1)
    await refusal(replica.upload(), "INVALID_ARGUMENT")
    await refusal(replica.upload(b"123456", b"78901"), "RESOURCE_EXHAUSTED")
    orchestrator.hold_builds = True
    started = await replica.publish(source=await replica.upload(b"1234567890"))
    await refusal(replica.publish("other"), "RESOURCE_EXHAUSTED")
    stream = replica.WatchDeployment(deployment_id=started.id)
    await stream.read()
    await refusal(replica.events(started.id), "RESOURCE_EXHAUSTED")
    stream.cancel()
    await eventually(lambda: not replica.parts.notifier.deployments.watchers)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HEARTBEAT_SECONDS", "soon"),
        ("HEARTBEAT_SECONDS", "nan"),
        ("CLAIM_TTL_SECONDS", "89"),
        ("DATABASE_URL", "mysql://user:hunter2@host/db"),
        ("DATABASE_SCHEMA", 'a"b'),
        ("PUBLISH_ADDRESS", "7411"),
        ("WEBHOOK_URL", "http://127.0.0.1:1"),
        ("WEBHOOK_SECRET", "hunter2"),
        ("TOKEN", "hunter2é"),
    ],
)
def test_a_bad_setting_is_named_but_never_shown(monkeypatch, name, value):
    monkeypatch.setenv(f"SHIPONCE_{name}", value)
    with pytest.raises(SetupError, match=f"SHIPONCE_{name}") as caught:
        PublishSettings.load()
    assert "hunter2" not in str(caught.value)
