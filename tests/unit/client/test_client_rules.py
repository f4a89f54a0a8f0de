"""The cases in `client_rules.json`, which tests/system/typescript also runs on the TypeScript client.

A step gives a timeline `events` or a `snapshot` in protobuf's JSON form, or a range of `lines`. `expect` has the
sequences that then become due, and the timeline's properties.

In a case whose `rule` is "outcome", each step stands alone. The caller `asked` for an operation, or else gave only an
id, and the server named a deployment and said whether it has the `sameInputs`. That deployment is `first`, and `last`
is its last replacement. Without `first`, nothing was replaced. Without `last`, the caller has only been refused so far.
"""

import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from shiponce.client import AlreadyPublishing, AppEvent, Deployment, DeploymentEvent, Timeline, next_action
from shiponce.client.following import outcome_of
from shiponce.v1.deployment_pb2 import Operation

CASES_FILE = Path(__file__).with_name("client_rules.json")
CASES = json.loads(CASES_FILE.read_text())


def check(case, results):
    for step, result in zip(case["steps"], results, strict=True):
        assert {key: result[key] for key in step["expect"]} == step["expect"], case["name"]


def run_step(timeline, event_type, step):
    if "snapshot" in step:
        timeline.observe(ParseDict(step["snapshot"], Deployment()))
    events = step.get("events", [])
    if lines := step.get("lines"):
        events = [{"sequence": sequence, "logLine": {}} for sequence in range(lines["from"], lines["to"] + 1)]
    due = timeline.apply(ParseDict(event, event_type()) for event in events)
    return {
        "due": [event.sequence for event in due],
        "applied": timeline.applied,
        "hasGap": timeline.has_gap,
        "ended": timeline.ended,
        "state": MessageToDict(timeline.state),
    }


def run_outcome_step(step):
    asked = Operation.Value(step.get("asked", "OPERATION_UNSPECIFIED"))
    result = AlreadyPublishing("dep-1", step["sameInputs"], asked=asked)
    if "last" not in step:
        return {"action": next_action(result).action}
    first, last = ParseDict(step.get("first", step["last"]), Deployment()), ParseDict(step["last"], Deployment())
    outcome = outcome_of(result, first, last)
    return {"sameInputs": outcome.same_inputs, "succeeded": outcome.succeeded, "action": next_action(outcome).action}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_python_client_follows_the_rule(case):
    if case.get("rule") == "outcome":
        check(case, [run_outcome_step(step) for step in case["steps"]])
        return
    is_app = case["log"] == "app"
    timeline = Timeline(case["afterSequence"], endless=is_app)
    check(case, [run_step(timeline, AppEvent if is_app else DeploymentEvent, step) for step in case["steps"]])
