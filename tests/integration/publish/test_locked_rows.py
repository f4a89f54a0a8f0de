"""Someone holds a lock on one app's rows, as in psql. Only that app waits."""

import asyncio
import re

import pytest

from shiponce.publish.claims import admission
from shiponce.publish.store import database, locked_rows
from shiponce.publish.store.connections import RowLocked
from shiponce.publish.store.statements import compile_statement
from shiponce.v1.deployment_pb2 import Variable
from tests.integration.publish.statements import STATEMENTS
from tests.support.cluster import refusal, state
from tests.support.waiting import eventually

REPLACE = "CONFLICT_POLICY_REPLACE"


@pytest.fixture(autouse=True)
def no_timeout_ends_a_wait(monkeypatch):
    """A statement that waits for the lock would now hold up its batch until the test fails."""
    monkeypatch.setattr(database, "STATEMENT_SECONDS", 3600)
    monkeypatch.setattr(locked_rows, "LOCKED_SECONDS", 3600)
    monkeypatch.setattr(admission, "LOCKED_SECONDS", 3600)


def lock(cluster, table="apps"):
    return cluster.open_transaction(f"SELECT FROM {table} WHERE project_id = 'locked' FOR UPDATE")


def is_fresh(cluster, project_id):
    query = "SELECT FROM apps WHERE project_id = $1 AND heartbeat_time > now() - interval '5 min'"
    return lambda: cluster.sql(query, project_id)


@pytest.mark.parametrize("table", ["apps", "deployments"])
async def test_the_claims_and_writes_of_other_apps_go_on(cluster, replica, orchestrator, table):
    orchestrator.hold_builds = True
    first = await replica.publish("locked")
    build = await cluster.build_of(first)
    orchestrator.hold_builds = False
    async with lock(cluster, table), asyncio.timeout(60):
        build.say("a line")
        replacing = asyncio.create_task(replica.publish("locked", "v2", on_conflict=REPLACE))
        for source in ("v1", "v2"):
            others = await asyncio.gather(*(replica.deploy(f"free-{n}", source) for n in range(5)))
            assert {state(one) for one in others} == {"SUCCEEDED"}
        assert not replacing.done()
    assert state(await replica.ended((await replacing).id)) == "SUCCEEDED"
    assert state(await replica.get(first.id)) == "CANCELLED"


async def test_the_heartbeat_renews_the_others_and_then_the_locked_one(cluster, replica, orchestrator):
    orchestrator.hold_builds = True
    for project_id in ("locked", "other"):
        await replica.publish(project_id)
        await cluster.silence(project_id)
    async with lock(cluster):
        replica.parts.heartbeat.run_soon()
        await eventually(is_fresh(cluster, "other"))
    await eventually(is_fresh(cluster, "locked"))  # The next heartbeat does not fall due in this test.


async def test_a_handover_and_a_takeover_pass_the_locked_app_by(cluster, orchestrator):
    leaving, staying = await cluster.replica(), await cluster.replica(heartbeat_seconds=0.05)
    orchestrator.hold_builds = True
    locked, other = [await cluster.build_of(await leaving.publish(project)) for project in ("locked", "other")]
    async with lock(cluster):
        await leaving.stop()
        # The locked claim could not be handed over, so it is resumed once its owner counts as silent.
        owner = "SELECT owner FROM apps WHERE project_id = 'locked'"
        assert await cluster.sql(f"UPDATE replicas SET resume_time = now() WHERE name = ({owner}) RETURNING name")
        await eventually(lambda: other.calls == 2)
        assert locked.calls == 1
    await eventually(lambda: locked.calls == 2)
    assert len(staying.parts.ownership.claims) == 2


async def test_the_callers_of_a_locked_app_do_not_take_every_connection(cluster):
    replica = await cluster.replica(database_connections=2)
    await replica.deploy("locked")
    async with lock(cluster), asyncio.timeout(60):
        changes = [replica.UpdateVariables(project_id="locked", set=[Variable(name=f"V{n}")]) for n in range(4)]
        await eventually(lambda: cluster.sql("SELECT FROM pg_locks WHERE NOT granted"))
        assert state(await replica.deploy("free")) == "SUCCEEDED"
    await asyncio.gather(*changes)
    assert len((await replica.ListVariables(project_id="locked")).variables) == 4


async def test_the_callers_of_a_locked_app_do_not_delay_those_of_another(cluster, replica, monkeypatch):
    def change(project_id):
        return replica.UpdateVariables(project_id=project_id, set=[Variable(name="V")])

    tries, run_once = [], replica.parts.database.run_once

    async def counted(statement, **parameters):
        try:
            return await run_once(statement, **parameters)
        except RowLocked:
            tries.append(parameters["project_id"])
            raise

    monkeypatch.setattr(replica.parts.database, "run_once", counted)
    await asyncio.gather(replica.deploy("locked"), replica.deploy("other"))
    async with lock(cluster):
        waiting = [change("locked") for _ in range(100)]
        await eventually(lambda: tries)
        async with cluster.open_transaction("SELECT FROM apps WHERE project_id = 'other' FOR UPDATE"):
            other = change("other")
            await eventually(lambda: "other" in tries)
        await other
        assert tries.count("locked") < len(waiting)  # It did not wait for each of them to have a turn.
        for call in waiting:
            call.cancel()


async def test_a_caller_is_told_when_the_lock_lasts(cluster, replica, monkeypatch):
    for module in (locked_rows, admission):
        monkeypatch.setattr(module, "LOCKED_SECONDS", 0.2)
    await replica.deploy("locked")
    async with lock(cluster):
        variables = replica.UpdateVariables(project_id="locked", set=[Variable(name="V")])
        for call in (replica.publish("locked", "v2"), variables):
            assert "has locked this app" in await refusal(call, "UNAVAILABLE")
    assert state(await replica.deploy("locked", "v2")) == "SUCCEEDED"


def test_every_write_skips_locked_rows_or_limits_its_wait():
    sql = {name: compile_statement(statement, "shiponce").sql for name, statement in STATEMENTS.items()}
    writes = {name: text for name, text in sql.items() if re.search("INSERT INTO|UPDATE |DELETE FROM", text)}
    unlimited = {name for name, text in writes.items() if not re.search("SKIP LOCKED|'lock_timeout'", text)}
    assert unlimited == {"heartbeats.RENEW_REPLICA"}  # Its row is no app's, and its caller sets a time limit.
