"""A program written against the released SDK. It calls every method, and must keep working without a change.

Usage: python sdk_program.py blocking|async PROJECT FOLDER, with the services named in SHIPONCE_* variables.
"""

import asyncio
import inspect
import os
import sys
from itertools import islice

import pytest
from sample_apps import let_go, server, site, visit, wait_until_held

from shiponce import client as sdk
from shiponce.v1 import deployment_pb2 as pb

KIND, PROJECT, FOLDER = sys.argv[1:]
DATA_DIR, GATEWAY = os.environ["SHIPONCE_DATA_DIR"], os.environ["SHIPONCE_GATEWAY_ADDRESS"]
LOOP = asyncio.new_event_loop()


class AwaitedClient:
    """Runs each call of an `AsyncClient` to its end, so that one program serves for both clients."""

    def __init__(self, **options):
        self._client = sdk.AsyncClient(**options)

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return LOOP.run_until_complete(result) if inspect.iscoroutine(result) else self._items(result)

        return call

    def _items(self, iterator):
        try:
            while (item := LOOP.run_until_complete(anext(iterator, None))) is not None:
                yield item
        finally:
            LOOP.run_until_complete(iterator.aclose())


def make_client(**options):
    return {"blocking": sdk.Client, "async": AwaitedClient}[KIND](**options)


def lines(events):
    return [event.log_line.text for event in events if event.HasField("log_line")]


def publish_and_watch(client):
    source = client.upload(site(FOLDER, f"{PROJECT}-1", held=True))
    request = {"default_slug": PROJECT, "request_id": "first", "labels": {"tenant": "acme"}, "requested_by": "button"}
    first = client.publish(PROJECT, source, **request)
    assert isinstance(first, sdk.Started)
    assert client.publish(PROJECT, source, **request).deployment_id == first.deployment_id

    same = client.publish(PROJECT, source, labels={"tenant": "acme"})
    other = client.publish(PROJECT, site(FOLDER, f"{PROJECT}-2"))
    assert same == sdk.AlreadyPublishing(first.deployment_id, same_inputs=True)
    assert other == sdk.AlreadyPublishing(first.deployment_id, same_inputs=False)
    assert client.publish(PROJECT, source, labels={"tenant": "acme"}, on_conflict="queue").joined
    waiting = client.publish(PROJECT, site(FOLDER, f"{PROJECT}-2"), on_conflict="queue")
    assert client.get_app(PROJECT).waiting_deployment_id == waiting.deployment_id
    assert sdk.state_name(client.cancel(waiting.deployment_id).state).upper() == "CANCELLED"

    let_go(DATA_DIR, f"{PROJECT}-1")
    followed = []
    outcome = client.follow(same, on_events=lambda _, events: followed.extend(events))
    assert outcome.succeeded
    assert (dict(outcome.deployment.labels), outcome.deployment.requested_by) == ({"tenant": "acme"}, "button")
    assert not client.follow(other).succeeded
    assert visit(GATEWAY, PROJECT) == f"{PROJECT}-1"

    assert [event.sequence for event in followed] == list(range(1, outcome.deployment.last_sequence + 1))
    assert f"built {PROJECT}-1" in lines(followed)
    assert list(client.watch(first.deployment_id, after_sequence=2)) == followed[2:]
    assert [event for batch in client.watch_batches(first.deployment_id) for event in batch] == followed
    assert [event.state_change.state for event in islice(client.watch_app(PROJECT), 5)] == [
        pb.DEPLOYMENT_STATE_BUILDING,
        pb.DEPLOYMENT_STATE_QUEUED,
        pb.DEPLOYMENT_STATE_CANCELLED,
        pb.DEPLOYMENT_STATE_RELEASING,
        pb.DEPLOYMENT_STATE_SUCCEEDED,
    ]
    return first.deployment_id


def replace_with_a_broken_build(client):
    replaced = client.publish(PROJECT, site(FOLDER, f"{PROJECT}-3", held=True))
    wait_until_held(DATA_DIR, f"{PROJECT}-3")
    broken = client.publish(PROJECT, site(FOLDER, f"{PROJECT}-4", broken=True), on_conflict="replace")
    outcome = client.follow(broken)
    assert outcome.deployment.failure.kind == pb.FAILURE_KIND_BUILD
    assert sdk.next_action(outcome).action == sdk.Action.FIX_SOURCE
    assert client.get_deployment(replaced.deployment_id).replaced_by == broken.deployment_id


def run_a_server_with_a_secret(client):
    assert [each.name for each in client.update_variables(PROJECT, {"API_KEY": "hunter22"})] == ["API_KEY"]
    assert [(each.name, each.value) for each in client.list_variables(PROJECT)] == [("API_KEY", "")]
    assert client.follow(client.publish(PROJECT, server(FOLDER, f"{PROJECT}-5"))).succeeded
    assert visit(GATEWAY, PROJECT, "/secret") == "hunter22"
    assert f"serving {PROJECT}-5 with ***" in client.get_output(PROJECT)


def roll_back_and_rename(client, first_id):
    outcome = client.follow(client.rollback(PROJECT))
    assert outcome.succeeded
    assert outcome.deployment.restored_deployment_id == first_id
    assert client.follow(client.rename(PROJECT, f"{PROJECT}-renamed")).succeeded
    assert visit(GATEWAY, f"{PROJECT}-renamed") == f"{PROJECT}-1"
    assert visit(GATEWAY, PROJECT) == 404


def list_everything(client):
    registered = client.register(f"{PROJECT}-legacy", f"{PROJECT}-legacy", "https://legacy.example.com")
    assert registered in list(client.apps())
    assert client.list_apps(page_size=1).next_page_token
    history = list(client.deployments(PROJECT))
    operations = [each.operation for each in history]
    assert operations == [pb.OPERATION_RENAME, pb.OPERATION_ROLLBACK, *[pb.OPERATION_PUBLISH] * 5]
    token = client.list_deployments(PROJECT, page_size=2).next_page_token
    assert list(client.list_deployments(PROJECT, page_token=token).deployments) == history[2:]


def be_refused(client, first_id):
    with pytest.raises(sdk.NotFound):
        client.get_app("unknown")
    with pytest.raises(sdk.SlugTaken):
        client.rename(PROJECT, f"{PROJECT}-legacy")
    with pytest.raises(sdk.AlreadyExists):
        client.register(f"{PROJECT}-legacy", f"{PROJECT}-legacy", "https://other.example.com")
    with pytest.raises(sdk.FailedPrecondition):
        client.cancel(first_id)
    with pytest.raises(sdk.OutOfRange):
        list(client.watch(first_id, after_sequence=1000))
    with pytest.raises(sdk.InvalidArgument) as refused:
        client.rename(PROJECT, "Not a slug")
    assert refused.value.field == "slug"

    watcher = make_client(token=client.create_token(PROJECT, "watch", ttl_seconds=600).token)
    assert watcher.get_deployment(first_id).id == first_id
    with pytest.raises(sdk.PermissionDenied):
        watcher.rollback(PROJECT)
    watcher.close()
    stranger = make_client(token="wrong")
    with pytest.raises(sdk.Unauthenticated):
        stranger.get_app(PROJECT)
    stranger.close()


def main():
    client = make_client()
    first_id = publish_and_watch(client)
    replace_with_a_broken_build(client)
    run_a_server_with_a_secret(client)
    roll_back_and_rename(client, first_id)
    list_everything(client)
    be_refused(client, first_id)
    assert client.follow(client.delete(PROJECT)).succeeded
    assert visit(GATEWAY, f"{PROJECT}-renamed") == 404
    client.close()
    print(sdk.__file__)


main()
