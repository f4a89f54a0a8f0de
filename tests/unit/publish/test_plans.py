"""What holds for every plan, tried on every state that an app can have."""

import itertools

import pytest

from shiponce.publish.claims.plans import ActiveDeployment, AppState, Request, plan_cancel, plan_request
from shiponce.publish.lifecycle import NEXT_STATES, Operation, State
from shiponce.rpc.errors import Refusal

REQUESTS = [
    Request("shop", source_reference=source, queue=queue, replace=replace)
    for source in ("running", "waiting", "other")
    for queue, replace in ((False, False), (True, False), (True, True))
] + [Request("shop", operation) for operation in (Operation.ROLLBACK, Operation.RENAME, Operation.DELETE)]


def active(name, state):
    return ActiveDeployment(name, state, "shop", Request("shop", source_reference=name).inputs, None)


APP_STATES = [AppState(fence=7)] + [
    AppState(fence=7, expired=expired, running=active("running", state), waiting=waiting)
    for state in (State.QUEUED, State.BUILDING, State.RELEASING)
    for expired in (False, True)
    for waiting in (None, active("waiting", State.QUEUED))
]


def check(app, plan):
    before = {one.id: one.state for one in (app.running, app.waiting) if one}
    ended = {ending.id: ending for ending in plan.endings}
    # Nobody is dropped from the line without an end, and nobody who ends stays in it.
    assert before.keys() - {plan.running_id, plan.waiting_id} == ended.keys()
    assert all(ending.state in NEXT_STATES[before[ending.id]] for ending in plan.endings)
    assert plan.running_id or not plan.waiting_id
    if plan.running_id and plan.running_id != (app.running and app.running.id):
        assert plan.fence == app.fence + 1
    assert all(bool(ending.stop_fence) == (ending.id == "running") for ending in plan.endings)
    return ended


def test_every_request_on_every_state():
    for app, request in itertools.product(APP_STATES, REQUESTS):
        must_wait = request.operation != Operation.PUBLISH and app.running and app.running.state == State.RELEASING
        if app.running and ((not app.expired and not request.queue) or must_wait):
            with pytest.raises(Refusal, match="already being published"):
                plan_request(app, request, "new")
            continue
        plan = plan_request(app, request, "new")
        ended = check(app, plan)
        assert plan.returned_id == (plan.waiting_id or plan.running_id)  # the caller's change is the last to go live
        if "running" in ended:
            assert app.expired or request.replace
        # What rests on the owner's death must be judged again by the database.
        assert not (plan.despite_owner and app.expired)


def test_every_cancel_on_every_state():
    for app, target in itertools.product(APP_STATES, ("running", "waiting", "ended")):
        one = getattr(app, target, None)
        plan = plan_cancel(app, target)
        assert (plan is not None) == (one is not None and one.state != State.RELEASING)
        if plan:
            assert list(check(app, plan)) == [target]


@pytest.mark.parametrize(
    ("deployments_variables", "apps_variables", "same"),
    [(None, None, True), (b"a", b"a", True), (b"a", b"b", False), (None, b"a", False), (b"a", None, False)],
)
def test_a_publish_has_the_same_inputs_only_with_the_same_variables(deployments_variables, apps_variables, same):
    running = active("running", State.BUILDING)._replace(variables_digest=deployments_variables)
    app = AppState(fence=7, variables_digest=apps_variables, running=running)
    with pytest.raises(Refusal) as refused:
        plan_request(app, Request("shop", source_reference="running"), "new")
    assert refused.value.detail.same_inputs == same
    queued = plan_request(app, Request("shop", source_reference="running", queue=True), "new")
    assert queued.returned_id == ("running" if same else "new")


def test_a_rollback_has_the_same_inputs_whatever_the_apps_variables():
    rollback = Request("shop", Operation.ROLLBACK)
    running = ActiveDeployment("running", State.RELEASING, "shop", rollback.inputs, b"those of its release")
    with pytest.raises(Refusal) as refused:
        plan_request(AppState(fence=7, variables_digest=b"newer ones", running=running), rollback, "new")
    assert refused.value.detail.same_inputs
