"""A database and data folder that the release filled open whole under today's code."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pytest

from shiponce.client import Client, InvalidArgument, PermissionDenied, SlugTaken, Source
from shiponce.orchestrator.conformance import Caller
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED
from tests.support import released
from tests.support.waiting import until
from tests.system.upgrade.sample_apps import server, site, visit
from tests.system.upgrade.versioned_stack import VersionedStack

PROJECTS = ("history", "deleted", "legacy", "requests", "untouched", "crashing", "replaced", "site")
SECRET = "correct horse é"


@dataclass
class Upgrade:
    """A stack that has been upgraded, and what was noted on the way. A test changes no app but its own."""

    stack: VersionedStack
    client: Client
    apps_folder: Path
    token: str
    uploaded: Source
    page_token: str
    records_before: dict
    records_after: dict
    processes_seen: list

    def visit(self, *arguments, **options):
        return visit(self.stack.gateway_address, *arguments, **options)


@pytest.fixture(scope="module")
def upgrade(running_stack, versions, tmp_path_factory):
    installation = released.UpgradableEnvironment(tmp_path_factory.mktemp("venv"), versions["released"])
    folder = tmp_path_factory.mktemp("apps")
    with running_stack(publish=installation, orchestrator=installation) as stack, stack.client() as client:
        fill(client, folder)
        stack.json_from_cli(installation, "publish", site(folder, "once"), "--request-id", "once", project="requests")
        noted = {
            "token": client.create_token("history", "watch", ttl_seconds=3600).token,
            "uploaded": client.upload(site(folder, "uploaded")),
            "page_token": client.list_deployments("history", page_size=1).next_page_token,
            "records_before": read_records(client),
        }
        with visitor(stack, "untouched", "/process") as processes_seen:
            stack.upgrade(installation)
            records_after = read_records(client)
        yield Upgrade(stack, client, folder, **noted, records_after=records_after, processes_seen=processes_seen)


def fill(client, folder):
    def succeed(result):
        assert client.follow(result).succeeded

    client.update_variables("history", {"API_KEY": SECRET})
    client.update_variables("history", {"REGION": "eu"}, unmasked=True)
    succeed(client.publish("history", site(folder, "one"), slug="history", labels={"a": "b"}, requested_by="button"))
    succeed(client.publish("history", site(folder, "two")))
    client.follow(client.publish("history", site(folder, "broken", broken=True)))
    client.cancel(client.publish("history", site(folder, "cancelled", held=True)).deployment_id)
    succeed(client.rollback("history"))
    succeed(client.rename("history", "renamed"))

    succeed(client.publish("deleted", site(folder, "one"), slug="deleted"))
    succeed(client.delete("deleted"))
    client.register("legacy", "legacy", "https://legacy.example.com")
    for page in ("one", "two"):
        succeed(client.publish("site", site(folder, page), slug="site"))
    for project in ("untouched", "crashing", "replaced"):
        client.update_variables(project, {"API_KEY": SECRET})
        succeed(client.publish(project, server(folder, "server-one"), slug=project))
    succeed(client.publish("replaced", server(folder, "server-two")))


def read_records(client):
    """Everything that the API tells of the stored apps."""
    records = {"apps": list(client.apps())}
    for project in PROJECTS:
        records[project, "history"] = history = list(client.deployments(project))
        records[project, "logs"] = [list(client.watch(deployment.id)) for deployment in history]
        records[project, "variables"] = client.list_variables(project)
    for app in records["apps"]:
        records[app.project_id, "events"] = list(islice(client.watch_app(app.project_id), app.last_sequence))
    records["output"] = client.get_output("untouched")
    return records


@contextmanager
def visitor(stack, slug, path):
    """Loads a page again and again, without retries, from before the block until after it. Gives every answer."""
    done, answers = threading.Event(), [visit(stack.gateway_address, slug, path)]

    def keep_visiting():
        while not done.wait(0.01):
            answers.append(visit(stack.gateway_address, slug, path))

    with ThreadPoolExecutor(1) as thread:
        visiting = thread.submit(keep_visiting)
        try:
            yield answers
        finally:
            done.set()
        visiting.result()
    answers.append(visit(stack.gateway_address, slug, path))


def test_apps_history_logs_and_variables_read_the_same(upgrade):
    before = upgrade.records_before
    assert {app.project_id for app in before["apps"]} == set(PROJECTS) - {"deleted"}
    assert len(before["history", "logs"]) == 6
    assert "built one" in [event.log_line.text for event in before["history", "logs"][-1]]
    assert "serving server-one with ***" in before["output"]
    after = copy.deepcopy(upgrade.records_after)
    for app in after["apps"]:  # The release did not have these fields.
        assert app.last_outcome.deployment_id == next((one.id for one in before[app.project_id, "history"]), "")
        app.ClearField("last_outcome")
        operations = {one.id: one.operation for one in before[app.project_id, "history"]}
        for event in after[app.project_id, "events"]:
            assert event.operation == operations[event.deployment_id]
            event.ClearField("operation")
    assert after == before


async def test_the_orchestrator_lists_what_the_release_had_served(upgrade):
    names = ("orchestrator_address", "orchestrator_token")
    caller = Caller(OrchestratorSettings(**{name: upgrade.stack.settings[name] for name in names}))
    async with caller.channel:
        listed = {app.project_id: app for app in await caller.served_apps()}
    assert set(listed) == set(PROJECTS) - {"legacy"}  # That app was only registered.
    for app in upgrade.client.apps():
        if app.project_id in ("history", "site"):
            served = listed[app.project_id]
            last = next(
                each for each in upgrade.client.deployments(app.project_id) if each.state == DEPLOYMENT_STATE_SUCCEEDED
            )
            assert (served.deployment_id, served.slug, served.url) == (last.id, app.slug, app.url)
    assert listed["deleted"].fence >= 2 and not listed["deleted"].slug


def test_a_running_server_answers_every_request_from_the_same_process(upgrade):
    first = upgrade.processes_seen[0]
    assert isinstance(first, str)
    assert set(upgrade.processes_seen) == {first}


def test_a_server_that_the_release_started_is_restarted_with_its_secret(upgrade):
    crashed = upgrade.visit("crashing", "/process")
    upgrade.visit("crashing", method="POST")
    until(lambda: upgrade.visit("crashing", "/process") not in (crashed, 502))
    assert upgrade.visit("crashing", "/secret") == SECRET
    until(lambda: upgrade.client.get_output("crashing").count("serving server-one with ***") == 2)


def test_a_running_server_is_replaced_and_rolled_back_with_its_secrets(upgrade):
    client = upgrade.client
    assert client.follow(client.publish("replaced", server(upgrade.apps_folder, "server-three"))).succeeded
    assert (upgrade.visit("replaced"), upgrade.visit("replaced", "/secret")) == ("server-three", SECRET)

    client.update_variables("replaced", {"API_KEY": "a newer secret"})
    for page in ("server-two", "server-one"):
        assert client.follow(client.rollback("replaced")).succeeded
        assert (upgrade.visit("replaced"), upgrade.visit("replaced", "/secret")) == (page, SECRET)


def test_a_site_is_served_rolled_back_and_deleted(upgrade):
    client = upgrade.client
    assert upgrade.visit("site") == "two"
    assert client.follow(client.rollback("site")).succeeded
    assert upgrade.visit("site") == "one"
    assert client.follow(client.delete("site")).succeeded
    assert upgrade.visit("site") == 404


def test_a_request_id_is_remembered_and_todays_cli_packs_the_same_bytes(upgrade):
    [original] = upgrade.records_before["requests", "history"]
    arguments = ("publish", upgrade.apps_folder / "once", "--request-id", "once")
    assert upgrade.stack.json_from_cli(released.TODAY, *arguments, project="requests")["deployment_id"] == original.id
    with pytest.raises(InvalidArgument):
        upgrade.client.publish("requests", upgrade.uploaded, slug="requests", request_id="once")


def test_a_project_token_keeps_its_scope(upgrade):
    with Client(upgrade.stack.address, token=upgrade.token) as watcher:
        assert watcher.get_app("history").slug == "renamed"
        with pytest.raises(PermissionDenied):
            watcher.rollback("history")
        with pytest.raises(PermissionDenied):
            watcher.get_app("legacy")


def test_a_listing_goes_on_from_a_page_token(upgrade):
    rest = upgrade.client.list_deployments("history", page_token=upgrade.page_token).deployments
    assert list(rest) == upgrade.records_before["history", "history"][1:]


def test_an_upload_can_be_published_and_slugs_are_taken_or_free_as_they_were(upgrade):
    client = upgrade.client
    for taken in ("renamed", "legacy"):
        with pytest.raises(SlugTaken):
            client.publish("newcomer", upgrade.uploaded, slug=taken)
    for freed in ("history", "deleted"):
        assert client.follow(client.publish("newcomer", upgrade.uploaded, slug=freed)).succeeded
        assert upgrade.visit(freed) == "uploaded"
