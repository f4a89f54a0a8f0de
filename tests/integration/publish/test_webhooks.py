import asyncio
import base64
import json
import select
import threading
from datetime import timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook
from structlog.testing import capture_logs

from shiponce.publish.settings import PublishSettings
from shiponce.publish.upkeep import webhooks
from tests.support.cluster import let_pass, refusal, state
from tests.support.ports import free_port
from tests.support.waiting import eventually

SECRETS = ["whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"a", b"b")]


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhooks, "HOLD_AFTER_FAILURE_SECONDS", 0.02)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = server.status
            project = json.loads(body)["data"]["project_id"]
            server.arrived.append(project)
            if project != "prompt":
                server.awake.wait()
            payloads = [Webhook(secret).verify(body, dict(self.headers)) for secret in SECRETS]
            server.received.append((status, self.headers["webhook-id"], payloads[0]))
            self.send_response(status)
            self.send_header("Content-Length", str(len(server.answer)))
            self.end_headers()
            if server.answer:
                server.hung_up.append(bool(select.select([self.connection], [], [], 0.5)[0]))
                self.wfile.write(server.answer)

    server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
    server.received, server.status, server.awake = [], 204, threading.Event()
    server.answer, server.hung_up, server.arrived = b"", [], []
    server.settings = {"webhook_url": f"http://127.0.0.1:{server.server_port}/hook", "webhook_secret": SECRETS}
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()


async def all_delivered(cluster):
    await eventually(lambda: cluster.sql("SELECT WHERE NOT EXISTS (SELECT FROM deliveries)"))


async def test_every_state_change_arrives_though_the_receiver_hung_and_failed(cluster, orchestrator, receiver):
    replica = await cluster.replica(**receiver.settings)
    receiver.status = 500
    orchestrator.hold_builds = True
    cancelled = await replica.publish(labels={"tenant": "a"})
    live = await replica.publish(source="v2", on_conflict="CONFLICT_POLICY_REPLACE")
    orchestrator.let_go()
    logs = await asyncio.gather(replica.events(cancelled.id), replica.events(live.id))  # while the receiver hangs
    receiver.awake.set()
    await eventually(lambda: receiver.received)
    receiver.status = 204
    await all_delivered(cluster)
    got = {message_id: payload["data"] for status, message_id, payload in receiver.received if status == 204}
    changes = [event for log in logs for event in log if event.HasField("state_change")]
    assert {key: (data["sequence"], data["state"]) for key, data in got.items()} == {
        event.event_id: (event.sequence, state(event.state_change)) for event in changes
    }
    assert [got[event.event_id]["app_sequence"] for event in changes] == [1, 2, 3, 4, 5]
    assert (got[changes[1].event_id]["replaced_by"], got[changes[1].event_id]["labels"]) == (live.id, {"tenant": "a"})
    assert "url" not in got[changes[2].event_id] and got[changes[4].event_id]["url"] == "http://shop.localhost"


async def test_only_a_change_of_the_live_release_has_the_type_deployment(cluster, receiver):
    receiver.awake.set()
    replica = await cluster.replica(**receiver.settings)
    preview = await replica.ended((await replica.preview()).id)
    await replica.run("PromotePreview", preview_id=preview.id)
    await replica.run("AddDomain", host="shop.test")
    await all_delivered(cluster)
    successes = [payload for _, _, payload in receiver.received if payload["data"]["state"] == "SUCCEEDED"]
    assert {payload["type"]: payload["data"].get("route") for payload in successes} == {
        "preview.succeeded": preview.route,
        "deployment.succeeded": None,
        "domain.succeeded": "shop.test",
    }


async def test_projects_whose_receiver_hangs_delay_no_other(cluster, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "REQUEST_SECONDS", 600)
    monkeypatch.setattr(webhooks, "MAX_IN_FLIGHT", 4)
    replica = await cluster.replica(**receiver.settings)
    for project in ("one", "two", "three") * 2:
        await replica.deploy(project)
    await replica.deploy("prompt")
    await eventually(lambda: len(receiver.received) == 3)
    assert [payload["data"]["app_sequence"] for _, _, payload in receiver.received] == [1, 2, 3]
    assert sorted(receiver.arrived) == ["one", "prompt", "prompt", "prompt", "three", "two"]

    for project in ("four", "five"):
        await replica.deploy(project)
    await eventually(lambda: "four" in receiver.arrived)
    assert not await cluster.sql(
        "SELECT FROM deliveries JOIN deployments ON id = deployment_id WHERE project_id = 'five' AND attempts > 0"
    )
    receiver.awake.set()
    await all_delivered(cluster)
    assert len(receiver.received) == 9 * 3


async def test_a_failed_delivery_holds_back_only_its_own_project(cluster, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "HOLD_AFTER_FAILURE_SECONDS", 600)
    replica = await cluster.replica(**receiver.settings)
    receiver.status = 500
    receiver.awake.set()
    await replica.deploy("refused")
    await eventually(lambda: receiver.received)
    receiver.status = 204
    await replica.deploy("prompt")
    await eventually(lambda: len(receiver.received) == 4)
    assert receiver.arrived == ["refused", "prompt", "prompt", "prompt"]


async def test_an_unexpected_error_in_one_delivery_is_reported_and_stops_no_other(cluster, receiver, monkeypatch):
    make_payload = webhooks._payload
    monkeypatch.setattr(
        webhooks, "_payload", lambda *given: make_payload(*given) if given[1]["slug"] != "bad" else 1 / 0
    )
    replica = await cluster.replica(**receiver.settings)
    with capture_logs() as logs:
        bad = await replica.deploy("bad")
        assert await eventually(replica.parts.tasks.failing) == ["webhooks"]
    assert {entry["deployment_id"] for entry in logs if entry["log_level"] == "error"} == {bad.id}
    await replica.deploy("prompt")
    await eventually(lambda: len(receiver.received) == 3)


async def test_the_receiver_is_not_hung_up_on(cluster, receiver):
    receiver.status, receiver.answer = 200, b"thanks"
    receiver.awake.set()
    await (await cluster.replica(**receiver.settings)).deploy()
    await eventually(lambda: len(receiver.hung_up) >= 3)
    assert not any(receiver.hung_up)


async def test_the_pause_doubles_up_to_a_limit_and_a_redirect_is_no_delivery(cluster, orchestrator, receiver):
    replica = await cluster.replica(**receiver.settings)
    receiver.status, orchestrator.hold_builds = 307, True
    receiver.awake.set()
    await cluster.sql("ALTER TABLE deliveries ALTER due_time SET DEFAULT 'infinity'")  # The test starts each try.
    await replica.publish()
    postponed = "SELECT due_time FROM deliveries WHERE attempts = $1 AND due_time > now() + interval '1 min'"
    for tries, seconds in ((7, 128), (8, 256), (9, 300), (100_000, 300)):
        [[before]] = await cluster.sql("UPDATE deliveries SET attempts = $1, due_time = now() RETURNING now()", tries)
        [[due]] = await eventually(partial(cluster.sql, postponed, tries + 1))
        [[after]] = await cluster.sql("SELECT now()")
        assert before <= due - timedelta(seconds=seconds) <= after


async def test_another_replica_sends_what_one_was_sending_when_it_went(cluster, orchestrator, receiver):
    orchestrator.hold_builds = True
    first = await cluster.replica(**receiver.settings)
    started = await first.publish()
    await eventually(lambda: cluster.sql("SELECT FROM deliveries WHERE attempts > 0"))
    await first.stop()
    assert await cluster.sql("SELECT FROM deliveries")
    receiver.awake.set()
    second = await cluster.replica(**receiver.settings)
    (await cluster.build_of(started)).fail("no index.html")
    await second.ended(started.id)
    await cluster.sql("UPDATE deliveries SET due_time = now()")  # The lease is over.
    await all_delivered(cluster)
    got = {payload["type"]: payload["data"].get("failure") for _, _, payload in receiver.received}
    assert got == {"deployment.building": None, "deployment.failed": {"kind": "BUILD", "message": "no index.html"}}


async def test_a_change_is_not_committed_without_its_webhook(cluster, receiver):
    replica = await cluster.replica(**receiver.settings)
    await cluster.sql("ALTER TABLE deliveries ADD CONSTRAINT refuse CHECK (false)")
    await refusal(replica.publish(), "INTERNAL")
    assert not await cluster.sql("SELECT FROM events")


async def test_an_undelivered_webhook_outlasts_retention(cluster, orchestrator, receiver):
    replica, orchestrator.retained = await cluster.replica(**receiver.settings), 2
    old = await replica.deploy()
    for _ in range(2):  # No rollback can ask for the old one now.
        await replica.deploy()
    for _ in range(2):
        await let_pass(cluster, replica, 100)
    receiver.awake.set()
    await all_delivered(cluster)
    states = {payload["data"]["state"] for _, message_id, payload in receiver.received if old.id in message_id}
    assert states == {"BUILDING", "RELEASING", "SUCCEEDED"}
    await let_pass(cluster, replica, 100)
    await refusal(replica.get(old.id), "NOT_FOUND")


async def test_nothing_is_queued_without_an_address(cluster, replica):
    await replica.deploy()
    assert not await cluster.sql("SELECT FROM deliveries")


@pytest.mark.parametrize("url", ["example.com/hook", "https://example.com:port/hook", "https://example.com:99999"])
def test_an_address_that_can_never_work_is_refused_at_start(url):
    with pytest.raises(ValueError, match="webhook_url"):
        PublishSettings(webhook_url=url, webhook_secret=SECRETS)
