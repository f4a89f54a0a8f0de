"""The store's statements against a model, on real PostgreSQL, with readings and writes as stale as can be."""

import asyncio
import itertools
import json
from contextlib import suppress
from dataclasses import dataclass, field

import asyncpg
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from shiponce.publish.claims import plans
from shiponce.publish.claims.attempts import AuditNote, to_attempt
from shiponce.publish.lifecycle import NEXT_STATES, TERMINAL_STATES
from shiponce.publish.schema_setup import prepare_schema
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import claims, heartbeats, reads, writes
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim
from shiponce.publish.store.statements import as_arrays
from shiponce.rpc.errors import Refusal

REPLICAS = st.sampled_from("ab")
# Which of the things noted so far to use, counted back from the newest.
AGES = st.sampled_from([0, 0, 0, 1, 2, 5])
numbers = itertools.count()


@dataclass
class App:
    fence: int = 0
    running: str | None = None
    waiting: str | None = None
    owner: str | None = None
    live: str | None = None
    heartbeat_is_old: bool = False
    logs: dict[str, list[str]] = field(default_factory=dict)
    changes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_expired(self):
        return bool(self.owner) and self.heartbeat_is_old

    def enter(self, deployment, state):
        self.logs.setdefault(deployment, []).append(state)
        self.changes.append((deployment, state))

    def state(self, deployment):
        return next(state for one, state in reversed(self.changes) if one == deployment)


class Store(RuleBasedStateMachine):
    """Each example has an app of its own. Those of earlier examples stay, and must not be mixed up with it."""

    def __init__(self, wait, replicas, connection):
        super().__init__()
        self.wait, self.replicas, self.connection = wait, replicas, connection
        self.project, self.app = f"app-{next(numbers)}", App()
        self.readings, self.held, self.sent = [], [], []
        self.read()

    def run(self, replica, statement, *items, **parameters):
        return self.wait(self.replicas[replica].run(statement, **(as_arrays(items) if items else parameters)))

    def sql(self, query):
        return [tuple(row) for row in self.wait(self.connection.fetch(query, self.project))]

    def read(self):
        """After every step, so that any later one can act on what was true then."""
        app_state = plans.AppState.from_row(self.run("a", reads.APP_STATE, reads.AppLookup(self.project))[0])
        if [app_state] != self.readings[-1:]:
            self.readings.append(app_state)
        claim = Claim(self.project, self.app.running, self.app.fence)
        if claim.deployment_id and claim not in self.held:
            self.held.append(claim)
        return app_state

    @rule(replica=REPLICAS, age=AGES, policy=st.sampled_from(["reject", "queue", "replace"]))
    def publish(self, replica, age, policy):
        seen, name = back(self.readings, age), f"dep-{next(numbers)}"
        request = plans.Request(self.project, queue=policy != "reject", replace=policy == "replace")
        with suppress(Refusal):
            plan = plans.plan_request(seen, request, name)
            state = "BUILDING" if plan.running_id == name else "QUEUED"
            details = {"operation": "PUBLISH", "slug": self.project, "keeps_slug": False, "labels": "{}"}
            self.claim(replica, seen, plan, id=name, state=state, inputs=b"", requested_by="", **details)

    @rule(replica=REPLICAS, age=AGES, which=st.sampled_from(["running", "waiting"]))
    def cancel(self, replica, age, which):
        seen = back(self.readings, age)
        if (target := getattr(seen, which)) and (plan := plans.plan_cancel(seen, target.id)):
            self.claim(replica, seen, plan)

    def claim(self, replica, seen, plan, **new):
        app = self.app
        attempt = to_attempt(self.project, seen, plan, AuditNote("publish", "service"), new)
        is_current = (seen.fence, seen.last_sequence) == (app.fence, len(app.changes))
        wins = is_current and (not app.running or app.is_expired or plan.despite_owner)
        assert len(self.run(replica, claims.CLAIM, attempt, attempt)) == wins  # a twin in the batch adds nothing
        if wins:
            for ending in plan.endings:
                app.enter(ending.id, ending.state)
            if new:
                app.enter(new["id"], new["state"])
            if plan.fence > app.fence or not plan.running_id:
                app.owner, app.heartbeat_is_old = plan.running_id and replica, False
            app.fence, app.running, app.waiting = plan.fence, plan.running_id, plan.waiting_id

    @precondition(lambda self: self.held)
    @rule(age=AGES, lines=st.lists(st.sampled_from(["one", "two"]), max_size=2), goes=st.sampled_from([0, 1, 1, -1]))
    def write(self, age, lines, goes):
        """Lines, and then a step forward, a failure or neither, by whoever holds or once held the claim."""
        claim = back(self.held, age)
        following = NEXT_STATES[self.app.state(claim.deployment_id)] or ("SUCCEEDED",)
        state = {0: None, 1: following[0], -1: "FAILED"}[goes]
        if lines or state:
            after = len(self.app.logs[claim.deployment_id])
            outcome = {"SUCCEEDED": {"url": "http://live"}, "FAILED": {"failure_kind": "BUILD"}}.get(state, {})
            encoded = json.dumps(lines).encode() if lines else None
            write = writes.Write(*claim, after, after + len(lines) + bool(state), encoded, state=state, **outcome)
            self.sent.append(write)
            self.apply(write)

    @precondition(lambda self: self.sent)
    @rule(age=AGES)
    def write_again(self, age):
        assert not self.apply(back(self.sent, age))

    def apply(self, write):
        app, log = self.app, self.app.logs[write.deployment_id]
        applies = (write.deployment_id, write.fence, write.after) == (app.running, app.fence, len(log))
        assert len(self.run("a", writes.WRITE, write)) == applies
        if applies:
            log += json.loads(write.lines or "[]")
        if applies and write.state:
            app.enter(write.deployment_id, write.state)
            app.heartbeat_is_old = False
            if write.state == "SUCCEEDED":
                app.live = write.deployment_id
            if write.state in TERMINAL_STATES:
                app.running, app.waiting = app.waiting, None
                app.fence += bool(app.running)
                app.owner = app.running and app.owner
        return applies

    @precondition(lambda self: self.app.running)
    @rule()
    def let_expire(self):
        self.sql("UPDATE shiponce.apps SET heartbeat_time = now() - interval '1 day' WHERE project_id = $1")
        self.app.heartbeat_is_old = True

    @precondition(lambda self: self.held)
    @rule(replica=REPLICAS, age=AGES)
    def beat(self, replica, age):
        self.run(replica, heartbeats.HEARTBEAT, claim := back(self.held, age))
        if claim[1:] == (self.app.running, self.app.fence):
            self.app.heartbeat_is_old = False

    @precondition(lambda self: self.app.owner)
    @rule(replica=REPLICAS)
    def come_back_between_a_reading_and_its_claim(self, replica):
        self.let_expire()
        self.read()
        self.beat(self.app.owner, age=0)
        self.publish(replica, age=0, policy="reject")

    @rule(replica=REPLICAS, other_is_silent=st.booleans())
    def take_over(self, replica, other_is_silent):
        other = "b" if replica == "a" else "a"
        self.run(other, heartbeats.RENEW_REPLICA)
        if other_is_silent:
            self.wait(self.connection.execute("UPDATE shiponce.replicas SET resume_time = '-infinity'"))
        self.run(replica, heartbeats.TAKE_OVER, max_claims=1_000_000)
        is_unattended = self.app.is_expired or other_is_silent or not self.app.owner
        if self.app.running and self.app.owner != replica and is_unattended:
            self.app.owner, self.app.heartbeat_is_old = replica, False
            self.app.fence += 1

    @rule(replica=REPLICAS)
    def hand_over(self, replica):
        self.run(replica, heartbeats.HAND_OVER)
        if self.app.owner == replica:
            self.app.owner = None

    @invariant()
    def the_claim_is_as_in_the_model(self):
        app, seen = self.app, self.read()
        in_line = [one and one.id for one in (seen.running, seen.waiting)]
        assert (seen.fence, seen.last_sequence, in_line) == (app.fence, len(app.changes), [app.running, app.waiting])
        assert (seen.expired, seen.live_deployment_id) == (app.is_expired, app.live)
        assert self.sql("SELECT max(owner) FROM shiponce.apps WHERE project_id = $1") == [(app.owner,)]

    @invariant()
    def every_log_is_as_in_the_model(self):
        logs, changes = {}, {}
        for deployment, last_sequence, lines, state, app_sequence in self.sql(
            "SELECT deployment_id, last_sequence, lines, state, app_sequence FROM shiponce.events"
            " WHERE project_id = $1 ORDER BY last_sequence"
        ):
            logs.setdefault(deployment, []).extend(json.loads(lines or "[]") + ([state] if state else []))
            assert len(logs[deployment]) == last_sequence
            if state:
                changes[app_sequence] = (deployment, state)
        assert logs == self.app.logs
        assert changes == dict(enumerate(self.app.changes, 1))
        stored = self.sql("SELECT id, state, last_sequence FROM shiponce.deployments WHERE project_id = $1")
        assert set(stored) == {(one, self.app.state(one), len(log)) for one, log in logs.items()}

    @invariant()
    def only_the_holder_runs_and_an_end_is_final(self):
        app = self.app
        unended = {one for one in app.logs if app.state(one) not in TERMINAL_STATES}
        assert unended == {app.running, app.waiting} - {None}
        assert not app.waiting or app.state(app.waiting) == "QUEUED"
        assert not any(entry in TERMINAL_STATES for log in app.logs.values() for entry in log[:-1])


def back(items, age):
    return items[max(len(items) - 1 - age, 0)]


@pytest.mark.timeout(900)
def test_the_store_follows_the_model(database_url):
    options = PublishSettings(database_url=database_url, claim_ttl_seconds=3600, resume_after_seconds=3600)
    replicas = {name: Database(options, name) for name in "ab"}
    with asyncio.Runner() as loop:
        loop.run(prepare_schema(options, apply=True))
        connection = loop.run(asyncpg.connect(database_url))
        for replica in replicas.values():
            loop.run(replica.open())
        try:
            run_state_machine_as_test(
                lambda: Store(loop.run, replicas, connection),
                settings=settings(max_examples=60, stateful_step_count=40),
            )
        finally:
            connection.terminate()
            for replica in replicas.values():
                replica.close()
