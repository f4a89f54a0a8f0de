"""The runbook's steps after a restore, with a real dump and the real orchestrator."""

import json
import subprocess

import pytest

from shiponce import programs
from shiponce.client import AppSuspended, LogExpired, NotFound
from tests.support.programs import execute_sql


def postgres_tool(name, *arguments):
    subprocess.run([programs.find("postgres").with_name(name), *arguments], check=True)


def test_reconcile_adopts_what_happened_after_the_backup(stack, tmp_path):
    client = stack.client()

    def publish(project, page, **options):
        (folder := tmp_path / page).mkdir()
        (folder / "index.html").write_text(page)
        outcome = client.follow(client.publish(project, folder, default_slug=project, **options))
        return outcome.succeeded

    for project in ("changed", "deleted", "early", "left", "right", "same", "suspended"):
        assert publish(project, f"{project} 1")
    dump = tmp_path / "backup"
    postgres_tool("pg_dump", "--format=custom", f"--file={dump}", stack.database_url)

    assert publish("changed", "changed 2") and publish("early", "early 2") and publish("early", "early 3")
    assert client.follow(client.delete("deleted")).succeeded and client.follow(client.suspend("suspended")).succeeded
    assert publish("created", "created 1", slug="deleted")
    for project, slug in (("left", "between"), ("right", "left"), ("left", "right")):
        assert client.follow(client.rename(project, slug)).succeeded
    before = {app.project_id: app for app in client.apps()}
    assert not client.reconcile()

    stack.replicas[0].stop()
    execute_sql(stack.database_url, "DROP SCHEMA shiponce CASCADE")
    postgres_tool("pg_restore", f"--dbname={stack.database_url}", dump)
    stack.replicas[0].start()
    # A caller reaches this app before the operator does. Its second try is live, and only the sequence is left behind.
    assert not publish("early", "early 4") and publish("early", "early 5")

    def reconcile(*options):
        result = stack.cli("reconcile", "--json", *options)
        assert result.returncode == 0, result
        return {each["project_id"]: each["kind"] for each in json.loads(result.stdout)["differences"]}

    expected = dict.fromkeys(("changed", "created", "left", "right"), "DIFFERENCE_KIND_OTHER_RELEASE")
    expected |= dict.fromkeys(("early", "suspended"), "DIFFERENCE_KIND_FENCE_BEHIND")
    expected["deleted"] = "DIFFERENCE_KIND_REMOVED"
    assert reconcile() == expected
    with pytest.raises(NotFound):
        client.get_app("created")
    assert reconcile("--apply") == expected
    assert reconcile() == {}

    after = {app.project_id: app for app in client.apps()}
    assert {name: (app.slug, app.url, app.offline) for name, app in after.items()} == {
        name: (app.slug, app.url, app.offline) for name, app in before.items()
    }
    assert after["same"] == before["same"]
    assert all(after[name].last_sequence > before[name].last_sequence for name in after.keys() - {"same"})
    with pytest.raises(LogExpired):
        next(client.watch_app("changed", after_sequence=before["changed"].last_sequence))

    # Everything works at the first try.
    assert stack.get("changed").text == "changed 2"
    assert publish("changed", "changed 3") and publish("left", "left 2") and stack.get("right").text == "left 2"
    assert client.follow(client.delete("created")).succeeded and stack.get("deleted").status_code == 404
    assert publish("deleted", "deleted 2")
    with pytest.raises(AppSuspended):
        publish("suspended", "suspended 2")
    assert stack.get("suspended").status_code == 503
    assert client.follow(client.resume("suspended")).succeeded and stack.get("suspended").text == "suspended 1"
