"""follow.js by itself, against the client rules."""

import json
import random

import pytest

from shiponce.client import Deployment, DeploymentEvent, Timeline, state_name
from shiponce.console import to_json
from shiponce.v1 import deployment_pb2 as pb
from tests.support.cluster import TOKEN
from tests.support.waiting import eventually

STATES = {1: pb.DEPLOYMENT_STATE_BUILDING, 5: pb.DEPLOYMENT_STATE_RELEASING, 8: pb.DEPLOYMENT_STATE_SUCCEEDED}

REPLAY = """async (runs) => {
  const { Timeline } = await import("/static/follow.js");
  return JSON.parse(runs).map((steps) => {
    const timeline = new Timeline();
    return steps.map((step) => {
      const due = Array.isArray(step) ? timeline.apply(step) : (timeline.observe(step), []);
      const state = timeline.shown?.state ?? "unspecified";
      return [due.map((event) => event.sequence), timeline.applied, state, timeline.hasGap, timeline.ended];
    });
  });
}"""

FOLLOW = """async () => {
  const { followDeployment } = await import("/static/follow.js");
  const [sequences, states] = [[], new Set()];
  let tokens = 0;
  const onUpdate = ({ deployment, events }) => {
    states.add(deployment.state);
    sequences.push(...events.map((event) => event.sequence));
  };
  const end = await followDeployment("d", { token: async () => `token-${++tokens}`, onUpdate }).catch((error) => error);
  return { sequences, states: [...states], end: end.state ?? end.reason };
}"""


def event(sequence):
    """Times run backwards, and event 3 is of an unknown kind."""
    kind = {"state_change": {"state": STATES[sequence]}} if sequence in STATES else {"log_line": {"text": "x"}}
    return DeploymentEvent(sequence=sequence, time={"seconds": 100 - sequence}, **({} if sequence == 3 else kind))


def snapshot(sequence):
    return Deployment(state=STATES[max(each for each in STATES if each <= sequence)], last_sequence=sequence)


def stream(at, *sequences, problem=None):
    messages = [
        ("snapshot", to_json.deployment(snapshot(at))),
        ("events", [to_json.event(event(n)) for n in sequences]),
    ]
    messages += [("problem", problem)] if problem else []
    return {"body": ":\n\n".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in messages)}


@pytest.fixture
async def tab(console, browser):
    await (tab := await browser.new_page()).goto(console.url)
    return tab


async def follow(tab, *replies):
    """Returns what the module made of these replies, and the headers that it asked with."""
    asked, replies = [], iter(replies)

    async def answer(route):
        asked.append((route.request.headers["last-event-id"], route.request.headers["authorization"][-1]))
        await route.fulfill(**next(replies, {"status": 400, "json": {"reason": "asked once too often"}}))

    await tab.route("**/api/deployments/d/events*", answer)
    return await tab.evaluate(FOLLOW), asked


async def test_its_timeline_agrees_with_the_sdks_at_every_step(tab):
    chance, runs, expected = random.Random(5), [], []
    for _ in range(300):
        timeline, steps, results = Timeline(), [], []
        for _ in range(14):
            due = []
            if chance.random() < 0.25:
                timeline.observe(seen := snapshot(chance.randint(1, 8)))
                steps.append(to_json.deployment(seen))
            else:
                events = [event(chance.randint(1, 9)) for _ in range(chance.randint(0, 4))]
                due = [each.sequence for each in timeline.apply(events)]
                steps.append(list(map(to_json.event, events)))
            results.append([due, timeline.applied, state_name(timeline.state.state), timeline.has_gap, timeline.ended])
        runs.append(steps)
        expected.append(results)
    assert {results[-1][-1] for results in expected} == {True, False}
    assert await tab.evaluate(REPLAY, json.dumps(runs)) == expected


async def test_it_asks_again_after_a_gap_an_outage_or_an_expiry_and_ends_on_the_terminal_event_alone(tab):
    result, asked = await follow(
        tab,
        stream(2, 1, 2, 2, 4),
        {"status": 502, "body": "<h1>Bad gateway</h1>"},
        stream(8, 2, 3, problem={"status": 401}),
        stream(5, 5, 6),
        stream(8, 7, 8, 9),
    )
    assert result == {"sequences": [1, 2, 3, 4, 5, 6, 7, 8], "states": ["building", "succeeded"], "end": "succeeded"}
    assert asked == [("0", "1"), ("2", "2"), ("2", "3"), ("4", "4"), ("6", "5")]


async def test_it_gives_up_on_a_refusal(tab):
    result, _ = await follow(tab, {"status": 401, "json": {"reason": "unauthenticated", "message": "No."}})
    assert result["end"] == "unauthenticated"


async def test_it_gives_up_on_a_proxys_refusal_unless_the_route_has_worked(tab):
    no_route = {"status": 404, "body": "404 page not found"}
    result, asked = await follow(tab, no_route)
    assert (result["end"], len(asked)) == ("proxy_refused", 1)
    result, _ = await follow(tab, stream(2, 1, 2), no_route, stream(8, 3, 4, 5, 6, 7, 8))
    assert result["end"] == "succeeded"


FOLLOW_MANY = """async ([token, id]) => {
  const { followApp, followDeployment } = await import("/static/follow.js");
  Object.assign(window, { logs: Array.from({ length: 7 }, () => []), isUp: true });
  followApp("shop", { token, onUpdate: ({ app }) => (window.app = app), onConnection: (isUp) => (window.isUp = isUp) });
  window.ends = Promise.all(logs.map((log) => followDeployment(id, {
    token,
    onUpdate: ({ events }) => log.push(...events.flatMap(({ line }) => line ?? [])),
  })));
}"""


async def test_more_followers_than_connections_outlast_a_restart_of_the_console(tab, console, cluster, replica):
    async def until(expression, expected):
        async def holds():
            return await tab.evaluate(expression) == expected

        await eventually(holds)

    cluster.orchestrator.hold_builds = True
    deployment = await replica.publish()
    (build := await cluster.build_of(deployment)).say("one")
    await tab.evaluate(FOLLOW_MANY, [TOKEN, deployment.id])
    await until("logs", [["one"]] * 7)
    await console.stop()
    await until("isUp", False)
    build.say("two")
    await console.start()
    cluster.orchestrator.let_go()
    assert [each["state"] for each in await tab.evaluate("ends")] == ["succeeded"] * 7
    assert await tab.evaluate("logs") == [["one", "two", "releasing"]] * 7
    await until("[isUp, app.liveDeploymentId]", [True, deployment.id])
