"""Deployments and webhooks that the release had not finished when it was stopped for the upgrade."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from shiponce.v1 import deployment_pb2 as pb
from tests.support.ports import free_port
from tests.support.waiting import until
from tests.system.upgrade.sample_apps import let_go, server, site, visit, wait_until_held

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"a" * 32).decode()


def wait_for_line(client, result, text):
    assert any(event.log_line.text == text for event in client.watch(result.deployment_id, timeout=60))


@contextmanager
def webhook_receiver(port):
    """Gives the ids of the correctly signed events that have arrived."""
    event_ids = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            Webhook(WEBHOOK_SECRET).verify(body, dict(self.headers))
            event_ids.add(json.loads(body)["data"]["event_id"])
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        try:
            yield event_ids
        finally:
            receiver.shutdown()


def test_upgrading_publish_finishes_what_was_building_releasing_or_waiting(running_stack, in_place, tmp_path):
    with running_stack(publish=in_place, orchestrator=in_place) as stack, stack.client() as client:
        client.update_variables("shop", {"API_KEY": "hunter22"})
        building = client.publish("shop", site(tmp_path, "first", held=True), slug="shop")
        waiting = client.publish("shop", server(tmp_path, "waiting"), on_conflict="queue")
        releasing = client.publish("api", server(tmp_path, "releasing", held=True), slug="my-api")
        wait_for_line(client, building, "building first")
        wait_until_held(stack.data_dir, "releasing")
        assert client.get_deployment(releasing.deployment_id).state == pb.DEPLOYMENT_STATE_RELEASING

        stack.replicas[0].stop()
        in_place.upgrade()
        stack.replicas[0].start()

        # Today's code must see its own request as the same inputs that the release recorded.
        again = client.publish("shop", tmp_path / "waiting", on_conflict="queue")
        assert (again.joined, again.deployment_id) == (True, waiting.deployment_id)
        let_go(stack.data_dir, "first")
        let_go(stack.data_dir, "releasing")
        for result in (building, waiting, releasing):
            assert client.follow(result, timeout=120).succeeded
        lines = [event.log_line.text for event in client.watch(building.deployment_id)]
        assert (lines.count("building first"), lines.count("built first")) == (1, 1)
        assert visit(stack.gateway_address, "shop", "/secret") == "hunter22"
        assert visit(stack.gateway_address, "my-api") == "releasing"


def test_upgrading_the_orchestrator_fails_a_running_build_and_runs_the_waiting_one(running_stack, in_place, tmp_path):
    with running_stack(publish=in_place, orchestrator=in_place) as stack, stack.client() as client:
        running = client.publish("shop", site(tmp_path, "running", held=True), slug="shop")
        waiting = client.publish("shop", site(tmp_path, "waiting"), on_conflict="queue")
        wait_for_line(client, running, "building running")

        stack.upgrade(in_place)

        assert client.follow(running, timeout=120).deployment.failure.kind == pb.FAILURE_KIND_PLATFORM
        assert client.follow(waiting, timeout=120).succeeded
        assert visit(stack.gateway_address, "shop") == "waiting"


def test_webhooks_that_the_release_could_not_deliver_arrive_after_the_upgrade(running_stack, in_place, tmp_path):
    port = free_port()
    settings = {"webhook_url": f"http://127.0.0.1:{port}/hook", "webhook_secret": WEBHOOK_SECRET}
    with running_stack(publish=in_place, orchestrator=in_place, **settings) as stack, stack.client() as client:
        result = client.publish("shop", site(tmp_path, "page"), slug="shop")
        owed = {event.event_id for event in client.watch(result.deployment_id) if event.HasField("state_change")}
        assert len(owed) == 3

        stack.replicas[0].stop()
        in_place.upgrade()
        with webhook_receiver(port) as received:
            stack.replicas[0].start()
            until(lambda: received == owed)
