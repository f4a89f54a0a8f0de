"""Causes the troubles of docs/runbook.md, and follows its instructions with the page's own SQL."""

import re
import shutil

import pytest

from shiponce.orchestrator.local import shut_down
from shiponce.v1.deployment_pb2 import Variable
from tests.support.cluster import state, story
from tests.support.paths import REPOSITORY
from tests.support.ports import free_address
from tests.support.programs import execute_sql
from tests.support.waiting import eventually, until

PAGE = (REPOSITORY / "docs" / "runbook.md").read_text()


def sql(start):
    [found] = [text for text in re.findall(r"^```sql\n(.*?)^```$", PAGE, re.S | re.M) if text.startswith(start)]
    return found


@pytest.fixture
def site(tmp_path):
    """Writes a static site, with a build command if one is given, and returns its folder."""

    def write(text, build="true"):
        folder = tmp_path / "site"
        folder.mkdir(exist_ok=True)
        (folder / "index.html").write_text(text)
        (folder / "shiponce.toml").write_text(f"build = '{build}; mkdir out; cp index.html out'\noutput = 'out'\n")
        return folder

    return write


def succeeds(stack, *arguments):
    result = stack.cli(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_build_that_hangs_is_listed_and_can_be_cancelled(stack, site):
    succeeds(stack, "publish", site("never", build="sleep 600"), "--project", "shop", "--no-wait")
    assert "building" in succeeds(stack, "status", "shop")
    [row] = execute_sql(stack.database_url, sql("-- Running deployments"))
    assert (row["project_id"], row["state"]) == ("shop", "BUILDING") and row["owner"]

    succeeds(stack, "cancel", "shop")

    assert execute_sql(stack.database_url, sql("-- Running deployments")) == []


async def test_the_session_that_locks_an_app_is_found_and_ended(cluster, replica):
    async def only_holder():
        """The replica's background statements, such as its first sweep, are listed too while they run."""
        holders = await cluster.sql(sql("-- Transactions that hold a lock"))
        return len(holders) == 1 and holders[0]

    await replica.deploy()
    async with cluster.open_transaction("SELECT FROM apps FOR UPDATE"):
        holder = await eventually(only_holder)
        await cluster.sql(sql("SELECT pg_terminate_backend").replace("12345", str(holder["pid"])))
        assert state(await replica.deploy(source="v2")) == "SUCCEEDED"


async def test_a_release_that_waits_for_a_lost_key_says_so_and_can_be_finished(cluster, replica, orchestrator):
    await replica.UpdateVariables(project_id="shop", set=[Variable(name="KEY", value="a secret value")])
    orchestrator.hold_releases = True
    started = await replica.publish()
    release = await cluster.release_of(started)
    await replica.stop()
    with_new_key = await cluster.replica(secret_key=["another key"])
    await eventually(lambda: cluster.sql("SELECT FROM events WHERE position('SECRET_KEY'::bytea IN lines) > 0"))

    await cluster.sql(sql("-- Clear the variables of one app's release"))

    release.finish()
    told = story(await with_new_key.events(started.id))
    assert told[-1] == "SUCCEEDED" and sum("The release cannot go on" in line for line in told) == 1


def test_undelivered_webhooks_are_listed(make_stack, site):
    stack = make_stack(webhook_url=f"http://{free_address()}", webhook_secret="A" * 32)
    succeeds(stack, "publish", site("one"), "--project", "shop")

    [row] = execute_sql(stack.database_url, sql("-- Undelivered webhooks"))

    assert (row["project_id"], row["waiting"]) == ("shop", 3)
    until(lambda: execute_sql(stack.database_url, sql("-- Undelivered webhooks"))[0]["tries"] > row["tries"])


def test_changes_are_made_again_after_a_restore(stack, site, postgres, database_url):
    """The fault suite's restore test covers the other cases, such as a slug that has passed to another app."""
    [replica], name = stack.replicas, database_url.rpartition("/")[2]

    def within_two_tries(*arguments):
        if (first := stack.cli(*arguments)).returncode:
            assert "The database was behind the orchestrator" in first.stdout + first.stderr
            succeeds(stack, *arguments)

    for project in ("renamed", "deleted"):
        succeeds(stack, "publish", site("before"), "--project", project)
    replica.stop()
    execute_sql(postgres.url(), f"CREATE DATABASE {name}_backup TEMPLATE {name}")
    replica.start()
    with stack.client() as client:
        for project in ("renamed", "deleted"):
            assert client.follow(client.publish(project, site("lost"))).succeeded
        assert client.follow(client.rename("renamed", "moved")).succeeded
        assert client.follow(client.delete("deleted")).succeeded

    replica.stop()
    execute_sql(postgres.url(), f"DROP DATABASE {name} WITH (FORCE)")
    execute_sql(postgres.url(), f"ALTER DATABASE {name}_backup RENAME TO {name}")
    replica.start()
    within_two_tries("publish", site("after"), "--project", "renamed", "--slug", "moved")
    within_two_tries("delete", "deleted", "--yes")

    assert stack.get("moved").text == "after"
    with stack.client() as client:
        assert [(app.project_id, app.slug) for app in client.apps()] == [("renamed", "moved")]


def test_apps_come_back_after_the_data_folder_is_lost(stack, site):
    for text in ("one", "two"):
        succeeds(stack, "publish", site(text), "--project", "shop")
    stack.orchestrator.stop()
    shut_down(stack.data_dir)
    for name in ("apps", "gateway", "servers", "sources"):
        shutil.rmtree(stack.data_dir / name, ignore_errors=True)

    stack.orchestrator.start()

    assert stack.get("shop").status_code == 404
    assert stack.cli("rollback", "shop").returncode == 4
    succeeds(stack, "publish", site("two"), "--project", "shop")
    assert stack.get("shop").text == "two"


def test_an_app_is_published_again_after_the_secret_key_is_lost(stack, site):
    build = 'echo "$GREETING" > index.html'
    succeeds(stack, "vars", "set", "GREETING=before", "--project", "shop")
    succeeds(stack, "publish", site("", build), "--project", "shop")
    for service in stack.services:
        service.environment["SHIPONCE_SECRET_KEY"] = "a new key"
        service.restart()
    assert "encrypted with a key that" in stack.cli("vars", "set", "GREETING=after", "--project", "shop").stderr

    execute_sql(stack.database_url, sql("-- Clear one app's variables"))

    succeeds(stack, "vars", "set", "GREETING=after", "--project", "shop")
    succeeds(stack, "publish", site("", build), "--project", "shop")
    assert stack.get("shop").text == "after\n"
    assert "encrypted with a key that" in stack.cli("rollback", "shop").stderr
