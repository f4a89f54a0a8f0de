"""A restore from backup loses commits, so the orchestrator and the gateway are ahead of the database."""

import shutil
import subprocess

import pytest

from shiponce.client import SlugTaken, next_action
from shiponce.dev.postgres import Postgres
from tests.chaos import edits
from tests.support.ports import free_port


def test_after_a_restore_every_app_can_be_published_again(make_stack, tmp_path):
    database = Postgres(tmp_path, free_port())
    stack = make_stack(database, replicas=2, heartbeat_seconds=0.5, claim_ttl_seconds=1.5)
    cluster, backup = tmp_path / "postgres" / "cluster", tmp_path / "backup"

    def publish(project, page, slug=None):
        started = client.publish(project, edits.site(page)[1], slug=slug or project, on_conflict="replace")
        return client.follow(started, timeout=120)

    with stack.client() as client:
        for project in ("untouched", "republished", "renamed", "deleted", "building", "lender"):
            assert publish(project, "before").succeeded
        building = client.publish("building", edits.built("never", 1, pause=600)[1])
        database.stop()
        subprocess.run(["cp", "-a", cluster, backup], check=True)  # shutil would not keep the owner
        database.start()

        # All of this is lost.
        client.cancel(building.deployment_id)
        for project in ("republished", "republished", "building", "created", "created"):
            assert publish(project, "lost").succeeded
        assert client.follow(client.rename("renamed", "moved")).succeeded
        assert client.follow(client.delete("deleted")).succeeded
        assert client.follow(client.rename("lender", "lender-new")).succeeded
        assert publish("borrower", "lost", slug="lender").succeeded

        database.kill()
        shutil.rmtree(cluster)
        backup.rename(cluster)
        database.start()
        assert stack.get("republished").text == "lost"

        def publish_again(project, slug=None):
            """The first try may only bring the database's fence up to the orchestrator's."""
            if not (outcome := publish(project, f"{project} after", slug)).succeeded:
                assert next_action(outcome).action == "publish_again"
                assert publish(project, f"{project} after", slug).succeeded
            assert stack.get(slug or project).text == f"{project} after"

        for project in ("untouched", "republished", "renamed", "deleted", "building", "created"):
            publish_again(project)
        assert stack.get("moved").status_code == 404

        # The database gives this slug to one app, and the gateway to another. Neither can take it from the other.
        with pytest.raises(SlugTaken):
            publish("borrower", "after", slug="lender")
        publish("lender", "after")
        assert "Another app is being served as lender" in publish("lender", "after").deployment.failure.message
        publish_again("borrower", "borrower")
        publish_again("lender")
