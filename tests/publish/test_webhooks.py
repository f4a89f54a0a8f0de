import asyncio
import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from shiponce.publish.settings import PublishSettings
from tests.support.cluster import state
from tests.support.ports import free_port
from tests.support.waiting import eventually

SECRETS = ["whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"a", b"b")]


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = server.status
            server.awake.wait()
            payloads = [Webhook(secret).verify(body, dict(self.headers)) for secret in SECRETS]
            server.received.append((status, self.headers["webhook-id"], payloads[0]))
            self.send_response(status)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
    server.received, server.status, server.awake = [], 204, threading.Event()
    server.settings = {"webhook_url": f"http://127.0.0.1:{server.server_port}/hook", "webhook_secret": SECRETS}
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()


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

    async def all_delivered():
        return not await cluster.sql("SELECT FROM deliveries")

    await eventually(all_delivered)
    got = {message_id: payload["data"] for status, message_id, payload in receiver.received if status == 204}
    changes = [event for log in logs for event in log if event.HasField("state_change")]
    assert {key: (data["sequence"], data["state"]) for key, data in got.items()} == {
        event.event_id: (event.sequence, state(event.state_change)) for event in changes
    }
    assert [got[event.event_id]["app_sequence"] for event in changes] == [1, 2, 3, 4, 5]
    assert (got[changes[1].event_id]["replaced_by"], got[changes[1].event_id]["labels"]) == (live.id, {"tenant": "a"})
    assert "url" not in got[changes[2].event_id] and got[changes[4].event_id]["url"] == "http://shop.localhost"


async def test_nothing_is_queued_without_an_address(cluster, replica):
    await replica.deploy()
    assert not await cluster.sql("SELECT FROM deliveries")


@pytest.mark.parametrize("url", ["example.com/hook", "https://example.com:port/hook", "https://example.com:99999"])
def test_an_address_that_can_never_work_is_refused_at_start(url):
    with pytest.raises(ValueError, match="webhook_url"):
        PublishSettings(webhook_url=url, webhook_secret=SECRETS)
