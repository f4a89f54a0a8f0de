"""What holds for every plan, tried on every standing that an app can have."""

import itertools

import pytest

from shiponce.publish.claims.plans import ActiveDeployment, AppState, Request, plan_cancel, plan_request
from shiponce.publish.lifecycle import NEXT, Operation, State
from shiponce.rpc.errors import Refusal

REQUESTS = [
    Request("shop", source_reference=source, queue=queue, replace=replace)
    for source in ("running", "waiting", "other")
    for queue, replace in ((False, False), (True, False), (True, True))
] + [Request("shop", operation) for operation in (Operation.ROLLBACK, Operation.RENAME, Operation.DELETE)]


def in_line(name, state):
    return ActiveDeployment(name, state, "shop", Request("shop", source_reference=name).inputs, None)


APP_STATES = [AppState(fence=7)] + [
    AppState(fence=7, expired=expired, running=in_line("running", state), waiting=waiting)
    for state in (State.QUEUED, State.BUILDING, State.RELEASING)
    for expired in (False, True)
    for waiting in (None, in_line("waiting", State.QUEUED))
]


def check(app, plan):
    before = {one.id: one.state for one in (app.running, app.waiting) if one}
    ended = {ending.id: ending for ending in plan.endings}
    # Nobody is dropped from the line without an end, and nobody who ends stays in it.
    assert before.keys() - {plan.running, plan.waiting} == ended.keys()
    assert all(ending.state in NEXT[before[ending.id]] for ending in plan.endings)
    assert plan.running or not plan.waiting
    if plan.running and plan.running != (app.running and app.running.id):
        assert plan.fence == app.fence + 1
    assert all(bool(ending.stop_fence) == (ending.id == "running") for ending in plan.endings)
    return ended


def test_every_request_on_every_standing():
    for app, request in itertools.product(APP_STATES, REQUESTS):
        must_wait = request.operation != Operation.PUBLISH and app.running and app.running.state == State.RELEASING
        if app.running and ((not app.expired and not request.queue) or must_wait):
            with pytest.raises(Refusal, match="already being published"):
                plan_request(app, request, "new")
            continue
        plan = plan_request(app, request, "new")
        ended = check(app, plan)
        assert plan.given == (plan.waiting or plan.running)  # the caller's change is the last to go live
        if "running" in ended:
            assert app.expired or request.replace
        # What rests on the owner's death must be judged again by the database.
        assert not (plan.despite_owner and app.expired)


def test_every_cancel_on_every_standing():
    for app, target in itertools.product(APP_STATES, ("running", "waiting", "ended")):
        one = getattr(app, target, None)
        plan = plan_cancel(app, target)
        assert (plan is not None) == (one is not None and one.state != State.RELEASING)
        if plan:
            assert list(check(app, plan)) == [target]
