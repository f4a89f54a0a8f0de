"""The cases in `client_rules.json`, which tests/system/typescript also runs on the TypeScript client.

A step gives a timeline `events` or a `snapshot` in protobuf's JSON form, or a range of `lines`. `expect` has the
sequences that then become due, and the timeline's properties.
"""

import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from shiponce.client import AppEvent, Deployment, DeploymentEvent, Timeline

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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_python_client_follows_the_rule(case):
    is_app = case["log"] == "app"
    timeline = Timeline(case["afterSequence"], endless=is_app)
    check(case, [run_step(timeline, AppEvent if is_app else DeploymentEvent, step) for step in case["steps"]])
