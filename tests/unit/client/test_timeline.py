"""The client rules, under every order of arrival."""

from hypothesis import given
from hypothesis import strategies as st

from shiponce.client import TERMINAL_STATES, AppEvent, Deployment, DeploymentEvent, Timeline
from shiponce.client.timeline import MAX_EARLY_EVENTS
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_BUILDING as BUILDING
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_QUEUED as QUEUED
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_RELEASING as RELEASING
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED as SUCCEEDED


def event(sequence, state=None):
    kind = {"state_change": {"state": state}} if state else {"log_line": {"text": f"line {sequence}"}}
    # Time runs backwards, so that nothing can pass by sorting on it.
    return DeploymentEvent(sequence=sequence, time={"seconds": 10**6 - sequence}, **kind)


def sequences(events):
    return [each.sequence for each in events]


def state_at(log, sequence):
    return max((each.state_change.state for each in log[:sequence]), default=0)


@st.composite
def logs_and_arrivals(draw):
    """A true log, and a random mix of its events, of snapshots, and of forged events after its end."""
    states = []
    for state in (QUEUED, BUILDING, RELEASING):
        states += [state, *[None] * draw(st.integers(0, 4))]
    states.append(draw(st.sampled_from(sorted(TERMINAL_STATES))))
    log = [event(number, state) for number, state in enumerate(states, 1)]
    late = [event(len(log) + 1, BUILDING), event(len(log) + 2)]
    snapshots = [Deployment(state=state_at(log, n), last_sequence=n) for n in range(1, len(log) + 1)]
    arrival = st.lists(st.sampled_from(log + late), max_size=8) | st.sampled_from(snapshots)
    return log, draw(st.lists(arrival, max_size=30))


@given(logs_and_arrivals())
def test_any_order_of_arrival_gives_the_true_log_and_a_state_that_only_advances(case):
    log, arrivals = case
    timeline, shown, arrived, newest_snapshot = Timeline(), [], set(), 0
    for arrival in arrivals:
        if isinstance(arrival, Deployment):
            timeline.observe(arrival)
            newest_snapshot = max(newest_snapshot, arrival.last_sequence)
        else:
            shown += timeline.apply(arrival)
            arrived.update(sequences(arrival))
        unbroken = next((n for n in range(len(log)) if n + 1 not in arrived), len(log))
        assert shown == log[:unbroken]
        assert timeline.applied == unbroken
        assert timeline.state.state == state_at(log, max(unbroken, newest_snapshot))
        assert timeline.ended == (unbroken == len(log))
        assert timeline.has_gap == (not timeline.ended and max(arrived, default=0) > unbroken)

    shown += timeline.apply(log[timeline.applied :])
    assert shown == log
    assert timeline.ended


def test_a_late_event_and_a_newer_snapshot_never_move_the_state_back():
    timeline = Timeline(39)
    assert timeline.apply([event(42, RELEASING)]) == []
    assert sequences(timeline.apply([event(40, BUILDING)])) == [40]
    assert timeline.has_gap

    timeline.observe(Deployment(state=SUCCEEDED, url="http://shop.localhost", last_sequence=45))
    assert (timeline.state.state, timeline.applied, timeline.ended) == (SUCCEEDED, 40, False)

    assert sequences(timeline.apply([event(41)])) == [41, 42]
    assert (timeline.state.state, timeline.state.url) == (SUCCEEDED, "http://shop.localhost")
    assert sequences(timeline.apply([event(43), event(44), event(45, SUCCEEDED)])) == [43, 44, 45]
    assert timeline.ended


def test_a_terminal_state_outlasts_even_a_newer_snapshot():
    timeline = Timeline()
    timeline.apply([event(1, SUCCEEDED)])
    timeline.observe(Deployment(state=BUILDING, last_sequence=9))
    assert timeline.state.state == SUCCEEDED


def test_an_event_of_an_unknown_kind_advances_the_sequence():
    assert sequences(Timeline().apply([DeploymentEvent(sequence=1), event(2)])) == [1, 2]


def test_early_events_are_held_within_a_bound():
    timeline = Timeline()
    timeline.apply(event(n) for n in range(2, MAX_EARLY_EVENTS + 100))
    assert len(timeline.apply([event(1)])) == MAX_EARLY_EVENTS + 1


@given(st.permutations([*range(1, 9), *range(1, 9)]))
def test_an_apps_log_goes_on_past_terminal_states(order):
    timeline = Timeline(endless=True)
    shown = timeline.apply(AppEvent(sequence=n, state_change={"state": SUCCEEDED}) for n in order)
    assert sequences(shown) == list(range(1, 9))
    assert not timeline.ended
