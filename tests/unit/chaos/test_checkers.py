"""Each rule of each checker reports a made-up violation, in a history that is otherwise sound."""

from datetime import UTC, datetime

import pytest

from tests.chaos.checkers import CHECKERS, check
from tests.chaos.history import (
    AuditEntry,
    Call,
    Commit,
    Delivery,
    Deployment,
    Edit,
    Event,
    Fault,
    History,
    Renewal,
    Revocation,
    Sighting,
    Visit,
    Watch,
)
from tests.chaos.host import LOST_OUTPUT
from tests.chaos.takedowns import NEUTRAL_PAGE

TTL = 10
FULL = "The platform's disk is full."


def sound():
    """Two publishes of one app, at 100 and at 200, each of which takes two seconds."""
    history = History(TTL, app_logs={"shop": []}, commits={"shop": []}, deliveries=[])
    for number, start in ((1, 100), (2, 200)):
        name, source = f"d{number}", f"s{number}"
        history.edits[source] = Edit(f"page {number}", lines=1)
        events = [
            Event(1, "BUILDING", "", start),
            Event(2, "", "line 1", start + 1),
            Event(3, "RELEASING", "", start + 1),
            Event(4, "SUCCEEDED", "", start + 2),
        ]
        history.deployments[name] = Deployment(
            name, "shop", number * 3 - 2, "SUCCEEDED", 4, events, slug="shop", source=source, requested_by=f"c{number}"
        )
        history.deployments[name].url = "http://shop"
        for event in (event for event in events if event.state):
            history.app_logs["shop"].append(Event(len(history.app_logs["shop"]) + 1, event.state, name))
            history.deliveries.append(delivery(history.deployments[name], event, len(history.app_logs["shop"])))
        history.commits["shop"] += [
            Commit(start, "a", name, number, "a", start, {"shop"}, ((name, 1),)),
            Commit(start + 1, "a", name, number, "a", start + 1, {"shop"}, ((name, 3),)),
            Commit(start + 2, "a", "", number, "", None, {"shop"}, ((name, 4),)),
        ]
        for step, time in (("build", start + 0.5), ("release", start + 1.5)):
            history.sightings += [
                Sighting(what, time, step, "shop", name, number, time) for what in ("admitted", "began", "ended")
            ]
        history.sightings.append(Sighting("moved", start + 1.5, "release", "shop", name))
        history.sightings += [Sighting("ran", start + 1, step, "shop", name) for step in ("build", "release")]
        history.calls += [
            Call(f"c{number}", "publish", "shop", start, f"r{number}", source, answer="accepted", deployment=name),
            call("refused", start + 0.5, deployment=name),
            call("slug taken", start + 0.5, project="blog", slug="shop"),
        ]
        history.audit.append(AuditEntry(name, "shop", "publish", "service", start))
        history.watches.append(Watch(name, 0, list(events), start + 2))
        history.visits.append(Visit("shop", start + 3, start + 4, 200, f"page {number}"))
    history.visits.append(Visit("shop", 100, 101, 404, ""))
    history.app_watches.append(Watch("shop", 2, history.app_logs["shop"][2:]))
    return history


def delivery(one, event, app_sequence):
    data = {"event_id": f"{one.id}-{event.sequence}", "sequence": event.sequence, "app_sequence": app_sequence}
    data |= {"deployment_id": one.id, "project_id": "shop", "slug": "shop", "operation": "PUBLISH", "labels": {}}
    data |= {"state": event.state, "requested_by": one.requested_by}
    data |= {"url": one.url} if event.state == "SUCCEEDED" else {}
    stamp = datetime.fromtimestamp(event.time, UTC).isoformat()
    payload = {"type": f"deployment.{event.state.lower()}", "timestamp": stamp, "data": data}
    return Delivery(event.time, data["event_id"], payload)


def delivered(**fields):
    """In place of the last webhook."""
    return lambda history: history.deliveries.append(history.deliveries.pop()._replace(**fields))


def faulted(target, kind="", began=201, ended=205):
    return lambda history: history.faults.append(Fault(target, kind, began, ended))


def platform_failed(message="", **fields):
    log = logged((1, "BUILDING", "", 200), (2, "FAILED", "", 202))
    return together(log, changed(state="FAILED", failure="PLATFORM", message=message, **fields))


def printed(*lines):
    """In place of the output of the second deployment's build."""
    events = [
        ("BUILDING", "", 200),
        *(("", line, 201) for line in lines),
        ("RELEASING", "", 201),
        ("SUCCEEDED", "", 202),
    ]
    return logged(*((number, *event) for number, event in enumerate(events, 1)))


def on_command(history):
    history.backend = "command"


def call(answer, time, method="publish", project="shop", **details):
    return Call("other", method, project, time, answer=answer, ended=time + 0.1, **{"source": "other", **details})


def called(*arguments, **details):
    return lambda history: history.calls.append(call(*arguments, **details))


def visited(time, status, page="", slug="shop"):
    return lambda history: history.visits.append(Visit(slug, time, time + 0.1, status, page))


def sighted(*sightings):
    return lambda history: history.sightings.extend(
        Sighting(what, 300, step, "shop", deployment, 1, 300) for what, step, deployment in sightings
    )


def changed(name="d2", **fields):
    return lambda history: vars(history.deployments[name]).update(fields)


def logged(*events):
    """In place of the second deployment's log."""
    return changed(events=[Event(*event) for event in events], last_sequence=events[-1][0])


def committed(index, **fields):
    def change(history):
        history.commits["shop"][index] = history.commits["shop"][index]._replace(**fields)

    return change


def overlap(history):
    log = history.app_logs["shop"]
    log[2], log[3] = log[3], log[2]


def refused_for_the_dead(history):
    committed(5, time=250)(history)
    history.watches.clear()
    called("refused", 240, deployment="d2")(history)


def taken_after(seconds):
    def change(history):
        committed(4, time=200 + seconds, heartbeat=200 + seconds, replica="b", owner="b", fence=3, events=())(history)
        committed(5, time=250, replica="b", fence=3)(history)

    return change


def renewed(replica, first, last):
    """The replica renewed its row every second, each time for four seconds."""
    return lambda history: history.renewals.setdefault(replica, []).extend(
        Renewal(time, time + 4) for time in range(first, last + 1)
    )


def repacked(source):
    """The source "other" has the same files."""
    return lambda history: history.edits.update(other=history.edits[source])


def kept_label(call_id):
    return lambda history: setattr(next(call for call in history.calls if call.id == call_id), "region", None)


def together(*changes):
    return lambda history: [change(history) for change in changes]


def then(name, operation, start, *states, forced=False, **fields):
    """One more deployment, which enters a state each second. It has no commits, webhooks or watchers."""
    forced = forced or operation == "SUSPEND"
    states = states or ("RELEASING", "SUCCEEDED")
    fields = {"slug": "shop", "source": "" if operation in ("SUSPEND", "DELETE") else "s2"} | fields

    def change(history):
        events = [Event(n + 1, state, "", start + n) for n, state in enumerate(states)]
        history.deployments[name] = Deployment(
            name, "shop", 0, states[-1], len(events), events, operation, requested_by=f"for {name}", **fields
        )
        asked = Call(f"for {name}", operation.lower(), "shop", start, answer="accepted", deployment=name)
        asked.source, asked.policy = fields["source"], "force" if forced else "reject"
        history.calls.append(asked)
        action = "force_rollback" if forced and operation == "ROLLBACK" else operation.lower()
        history.audit.append(AuditEntry(name, "shop", action, "service", start))
        history.deliveries, history.app_watches = None, []

        deployments = history.deployments.values()
        changes = sorted((each.time, one.id, each.state) for one in deployments for each in one.events if each.state)
        history.app_logs["shop"] = log = [Event(n, state, text) for n, (_, text, state) in enumerate(changes, 1)]
        for one in deployments:
            one.number = next(event.sequence for event in log if event.text == one.id)

    return change


def previewed(name="d3", start=300, *states, **fields):
    """A preview of "page 3", whose name is "p" and the number of its deployment."""

    def change(history):
        history.edits["s3"] = Edit("page 3")
        built = states or ("BUILDING", "RELEASING", "SUCCEEDED")
        then(name, "PREVIEW", start, *built, source="s3", route=f"p{name[1:]}", **fields)(history)

    return change


def promoted(*states, source="s3"):
    def change(history):
        then("d4", "PROMOTE", 310, *states, source=source, restored="d3")(history)
        history.calls[-1].target = "d3"

    return change


def domain(name, operation, start, project="shop"):
    def change(history):
        then(name, operation, start, source="", route="shop.test")(history)
        history.calls[-1].target, history.deployments[name].project = "shop.test", project

    return change


def route_visited(name, time, status, page=""):
    return lambda history: history.route_visits.append(Visit(name, time, time + 0.1, status, page))


has_domain = domain("d9", "ADD_DOMAIN", 250)
suspended = then("d3", "SUSPEND", 300)
forced_waits = then("d3", "ROLLBACK", 201.5, "QUEUED", "RELEASING", "SUCCEEDED", forced=True)
forced_gives_way = then("d3", "ROLLBACK", 300, "QUEUED", "CANCELLED", forced=True, replaced_by="d4")
label_outlives_a_delete = together(
    then("d3", "DELETE", 300),
    then("d4", "SUSPEND", 300.5, "QUEUED", "RELEASING", "SUCCEEDED", region="eu"),
    then("d5", "RESUME", 310, source="", region="eu"),
    then("d6", "PUBLISH", 320, region="eu"),
    kept_label("for d6"),
)


def revoked(time):
    """The second deployment's call used the key."""

    def change(history):
        history.revocations["key-1"] = Revocation(time - 1, time)
        next(call for call in history.calls if call.id == "c2").credential = "key-1"
        changed(credential="key-1")(history)
        audited(credential="key-1")(history)

    return change


def audited(**fields):
    """In place of the second deployment's entry."""
    return lambda history: history.audit.append(history.audit.pop()._replace(**fields))


MADE_UP = {
    "One at a time": [
        (overlap, "ran ['d1', 'd2'] at once"),
        (sighted(("began", "release", "d1"), ("began", "release", "d2")), "worked on d2 and d1 at once"),
        (sighted(("began", "build", "d2")), "d2 was built twice"),
        (sighted(("admitted", "build", "d3")), "never had the claim"),
        (changed(requested_by="other"), "was refused, yet started d2"),
        *(
            (lambda history, answer=answer: setattr(history.calls[0], "answer", answer), "was refused, yet started d1")
            for answer in ("suspended", "unauthenticated")
        ),
    ],
    "True answers": [
        (called("refused", 200.5, deployment=""), "did not hold the claim"),
        (called("refused", 201.5, deployment="d1"), "did not hold the claim"),
        (called("refused", 150, deployment="d1"), "did not hold the claim"),
        (called("refused", 200.5, deployment="d2", same_inputs=True), "same_inputs is True"),
        (called("refused", 200.5, deployment="d2", source="s2"), "same_inputs is False"),
        (called("refused", 200.5, deployment="d2", source="s2", region="eu", same_inputs=True), "same_inputs is True"),
        (together(repacked("s2"), called("refused", 200.5, deployment="d2")), "same_inputs is False"),
        (together(changed("d1", region="eu"), kept_label("c2")), "d2 kept the label '', where the app had 'eu'"),
        (called("slug taken", 150, slug="shop"), "no other project had it"),
        (called("slug taken", 50, project="blog", slug="shop"), "no other project had it"),
        (label_outlives_a_delete, "d6 kept the label 'eu', where the app had ''"),
        (called("suspended", 150), "told that shop is suspended, and it was not"),
        (together(committed(4, waiting="d1"), called("refused", 201.5, deployment="d1")), "did not hold the claim"),
        (
            together(then("d3", "ROLLBACK", 300), called("accepted", 300, "rollback", policy="force", deployment="d3")),
            "d3, which is not forced",
        ),
        (together(changed(state="CANCELLED"), called("rejected", 201, "cancel", deployment="d2")), "was rejected"),
        (called("joined", 200.5, deployment="d2"), "has other inputs"),
        (called("accepted", 200.5, "cancel", deployment="d2"), "the cancel of d2 was accepted"),
        (called("accepted", 200.5, deployment="d2", source="s2", request_id="r1"), "r1 was given two"),
        (changed(state="FAILED", failure="BUILD"), "made to end well, and ended BUILD"),
        (changed(state="FAILED", failure="PLATFORM"), "blames the platform"),
        (together(faulted("orchestrator", "kill"), platform_failed()), "blames the platform"),
        (together(faulted("disk", began=190, ended=199), platform_failed(FULL)), "blames the platform"),
        (together(faulted("disk"), changed(state="FAILED", failure="BUILD")), "made to end well, and ended BUILD"),
        (lambda history: history.edits.update(s2=Edit("page 2", 1, "BUILD")), "and ended SUCCEEDED"),
    ],
    "Alive keeps, dead loses": [
        (taken_after(TTL - 0.1), "d2 lost its claim 9.90 s after"),
        (changed(state="FAILED", failure="ABANDONED"), "d2 lost its claim"),
        (changed(state="CANCELLED"), "d2 lost its claim"),
        (changed(state="CANCELLED", replaced_by="d3"), "d2 lost its claim"),
        (committed(5, events=()), "d2 lost its claim"),
        (together(renewed("a", 190, 210), taken_after(5)), "d2 lost its claim 5.00 s after"),
        (together(renewed("a", 180, 190), changed(state="FAILED", failure="ABANDONED")), "d2 lost its claim"),
        (together(renewed("a", 190, 200), renewed("b", 190, 220), taken_after(9.5)), "d2 was not resumed for 5.5 s"),
        (refused_for_the_dead, "a claim that had expired"),
    ],
    "Fenced": [
        (committed(4, replica="b"), "b wrote event 3 of d2"),
        (committed(4, events=(("d1", 3),)), "a wrote event 3 of d1"),
        (committed(4, replica="b", events=()), "b renewed or handed over the claim of d2"),
        (committed(4, replica="b", events=(), owner="", heartbeat=200), "b renewed or handed over"),
        (committed(4, owner="b"), "to fence 2 of b"),
        (committed(5, fence=1), "to fence 1"),
        (sighted(("admitted", "release", "d1")), "took fence 1 for d1 after fence 2"),
        (sighted(("moved", "release", "d1")), "d1 moved traffic after the newer d2"),
        (visited(203, 200, "page 1"), "not its release"),
        (visited(200.5, 200, "page 2"), "not its release"),
        (visited(203, 200, "page 2", slug="blog"), "not its release"),
    ],
    "Gapless": [
        (logged((1, "BUILDING"), (2, "", "line 1"), (4, "SUCCEEDED")), "counts 4 events, and has [1, 2, 4]"),
        (logged((1, "BUILDING"), (2, "", "line 1"), (3, "RELEASING")), "its log says RELEASING"),
        (logged((1, "BUILDING"), (2, "RELEASING"), (3, "SUCCEEDED")), "lost or repeated a line"),
        (logged((1, "BUILDING"), (2, "", "line 1"), (3, "", "line 1")), "lost or repeated a line"),
        (together(faulted("disk"), printed()), "lost or repeated a line"),
        (together(faulted("disk"), printed("line 1", "line 1", LOST_OUTPUT)), "lost or repeated a line"),
        (printed(LOST_OUTPUT), "lost or repeated a line"),
        (lambda history: history.app_logs["shop"].pop(1), "the log of shop has a gap"),
        (lambda history: history.watches[0].events.pop(1), "a watcher of d1"),
        (lambda history: history.watches[0].events.append(Event(5, "", "uncommitted")), "a watcher of d1"),
        (lambda history: history.app_watches[0].events.reverse(), "a watcher of shop"),
    ],
    "Final": [
        (logged((1, "BUILDING"), (2, "CANCELLED"), (3, "RELEASING")), "from CANCELLED to RELEASING"),
        (then("d3", "ROLLBACK", 300, "QUEUED", "RELEASING", "SUCCEEDED"), "from QUEUED to RELEASING"),
        (then("d3", "SUSPEND", 300, "QUEUED", "BUILDING", "FAILED"), "from QUEUED to BUILDING"),
        (logged((1, "BUILDING"), (2, "FAILED"), (3, "", "late")), "has events after its end"),
        (called("accepted", 201, deployment="d2", state="FAILED"), "was seen FAILED"),
        (changed(state="CANCELLED"), "d2 moved traffic, and ended CANCELLED"),
        (changed(state="FAILED"), "'page 2' was served"),
        (together(on_command, faulted("disk"), platform_failed(FULL)), "d2 moved traffic, and ended FAILED"),
    ],
    "Always ends": [
        (changed(state="RELEASING"), "d2 is still RELEASING"),
        (called("accepted", 300, deployment="d3"), "d3 was accepted, and is gone"),
        (committed(5, running="d2"), "still claimed"),
        (lambda history: history.given_up.append("d2"), "gave up waiting for d2"),
    ],
    "Stays online": [
        (visited(201.5, 502), "answered 502"),
        (visited(150, 404), "answered 404"),
        (visited(300, 0), "answered 0"),
        (together(suspended, visited(299, *NEUTRAL_PAGE)), "answered 503"),
        (together(suspended, then("d4", "RESUME", 400), visited(402, *NEUTRAL_PAGE)), "answered 503"),
        (together(then("d3", "SUSPEND", 300, "RELEASING", "FAILED"), visited(302, *NEUTRAL_PAGE)), "answered 503"),
        (together(faulted("disk"), visited(203, 502)), "answered 502"),
        (together(faulted("data folder"), visited(206, 404)), "answered 404"),
        (together(faulted("data folder"), visited(230, 502)), "answered 502"),
        (together(on_command, faulted("data folder"), visited(203, 404)), "answered 404"),
    ],
    "Survives restarts": [
        (together(faulted("orchestrator", "kill"), platform_failed()), "d2 failed during a restart of orchestrator"),
        (together(faulted("publish", "stop"), platform_failed()), "d2 failed during a restart of publish"),
        (printed("run a", "run b"), "the build command of d2 ran twice"),
        (printed("run a", "run a", "run a"), "the build command of d2 ran twice"),
        (sighted(("ran", "release", "d2")), "the release command of d2 ran 2 times"),
        (together(faulted("disk"), sighted(("ran", "release", "d2"))), "the release command of d2 ran 2 times"),
        (together(faulted("data folder"), sighted(("ran", "build", "d2"))), "the build command of d2 ran 2 times"),
    ],
    "Survives a full disk": [
        (together(faulted("disk"), platform_failed("It failed.")), "does not say why"),
        (together(faulted("disk"), platform_failed(FULL, operation="DELETE")), "the delete d2 failed"),
    ],
    "Webhooks": [
        (lambda history: history.deliveries.pop(), "d2-4 never reached"),
        (delivered(is_accepted=False), "d2-4 never reached"),
        (delivered(is_signed=False), "wrong signature"),
        (delivered(id="d2-2"), "d2-2 is of no state change"),
        (lambda history: history.deliveries[-1].payload["data"].update(app_sequence=5), "d2-4 said"),
        (lambda history: history.deliveries[-1].payload["data"].pop("url"), "d2-4 said"),
        (lambda history: history.deliveries[-1].payload.update(timestamp="2026-01-01T00:00:00Z"), "d2-4 is stamped"),
    ],
    "Suspended apps admit nothing": [
        *(
            (together(suspended, then("d4", operation, 310)), f"d4 ({operation}) was admitted while d3")
            for operation in ("PUBLISH", "ROLLBACK", "RENAME")
        ),
        (together(suspended, then("d4", "ROLLBACK", 300.5, "QUEUED", forced=True)), "d4 (ROLLBACK) was admitted"),
        (together(suspended, then("d4", "DELETE", 310), then("d5", "PUBLISH", 310.5, "QUEUED")), "d5 (PUBLISH) was"),
        (together(suspended, then("d4", "DELETE", 310, "RELEASING", "FAILED"), then("d5", "RENAME", 320)), "d5 ("),
        (together(then("d4", "DELETE", 299.5), suspended, then("d5", "PUBLISH", 320)), "d5 (PUBLISH) was admitted"),
        (then("d3", "SUSPEND", 200.5, "QUEUED"), "d2 went on to RELEASING after d3"),
    ],
    "Suspended apps are not served": [
        (together(suspended, visited(302, 200, "page 2")), "shop served page 2"),
        (together(suspended, visited(302, 200, "page 1", slug="old")), "old served page 1"),
        (together(suspended, faulted("data folder", ended=400), visited(302, 200, "page 2")), "shop served page 2"),
        (together(suspended, then("d4", "SUSPEND", 310), visited(310.5, 200, "page 2")), "shop served page 2"),
        (together(suspended, then("d4", "RESUME", 310, "RELEASING", "FAILED"), visited(312, 200, "page 2")), "served"),
        (together(suspended, visited(302, 404)), "answered 404"),
        (together(suspended, visited(302, 503, "Suspended for phishing.")), "answered 503"),
        (together(suspended, then("d4", "RESUME", 310, source="")), "d4 resumed nothing"),
        (together(suspended, then("d4", "RESUME", 310, source="s1")), "d4 resumed s1"),
    ],
    "Forced is not displaced": [
        (then("d3", "ROLLBACK", 300, "QUEUED", "CANCELLED", forced=True), "displaced by a cancel"),
        (together(forced_gives_way, then("d4", "PUBLISH", 301)), "d3 (ROLLBACK) was displaced by d4"),
        (together(forced_gives_way, then("d4", "ROLLBACK", 301, forced=True)), "d3 (ROLLBACK) was displaced by d4"),
        (then("d3", "SUSPEND", 300, "QUEUED", "FAILED", failure="ABANDONED"), "d3 (SUSPEND) was displaced"),
        (
            together(then("d3", "SUSPEND", 300, "QUEUED", "CANCELLED", replaced_by="d4"), then("d4", "SUSPEND", 301)),
            "d3 (SUSPEND) was displaced by d4",
        ),
    ],
    "Revoked keys": [
        (revoked(194), "d2 was started 6.0 s after key-1"),
        (together(revoked(300), called("read", 305.1, "read", credential="key-1")), "5.1 s after key-1 was revoked"),
        (together(revoked(300), called("rejected", 306, credential="key-1")), "and was rejected"),
        (together(revoked(300), called("unauthenticated", 250, credential="key-1")), "nobody had revoked it"),
        (called("unauthenticated", 250), "nobody had revoked it"),
    ],
    "Audited": [
        (lambda history: history.audit.pop(), "d2 has 0 audit entries"),
        (lambda history: history.audit.append(history.audit[-1]), "d2 has 2 audit entries"),
        (audited(deployment="d9"), "names d9, which was never admitted"),
        (audited(credential="key-1"), "the audit entry of d2"),
        (audited(action="rename"), "the audit entry of d2"),
        (audited(time=201), "the audit entry of d2"),
        (changed(credential="key-1"), "d2 records the credential key-1"),
    ],
    "Previews are never live": [
        (together(previewed(), visited(305, 200, "page 3")), "shop showed the preview"),
        (together(previewed(), promoted(), visited(305, 200, "page 3")), "shop showed the preview"),
        (together(has_domain, previewed(), route_visited("shop.test", 305, 200, "page 3")), "shop.test showed"),
        (together(previewed(), changed(replaced_by="d3")), "displaced by the preview"),
        (together(previewed(), promoted(source="s1")), "not a preview of its source"),
        (together(previewed(), promoted("BUILDING", "RELEASING", "SUCCEEDED")), "built again"),
    ],
    "Previews are served": [
        (together(previewed(), route_visited("p3", 305, 404)), "answered 404"),
        (together(previewed(), route_visited("p3", 305, 200, "page 2")), "not its preview"),
        (
            together(previewed("d3", 300, "BUILDING", "CANCELLED"), route_visited("p3", 305, 200, "page 3")),
            "not its preview",
        ),
        (together(previewed(), then("d4", "SUSPEND", 310), route_visited("p3", 315, 200, "page 3")), "not its preview"),
        (
            together(previewed(), previewed("d4", 310), previewed("d5", 320), route_visited("p3", 325, 200, "page 3")),
            "not its preview",
        ),
    ],
    "Domains follow their apps": [
        (together(has_domain, domain("d8", "ADD_DOMAIN", 260, "blog")), "at once"),
        (together(has_domain, route_visited("shop.test", 255, 200, "page 1")), "not its owner's live release"),
        (route_visited("shop.test", 255, 200, "page 2"), "not its owner's live release"),
        (together(has_domain, then("d3", "RENAME", 300), route_visited("shop.test", 300.5, 404)), "answered 404"),
    ],
}


@pytest.mark.parametrize(
    ("guarantee", "change", "words"), [(name, *case) for name in CHECKERS for case in MADE_UP[name]]
)
def test_a_violation_is_reported(guarantee, change, words):
    change(history := sound())
    found = list(CHECKERS[guarantee](history))
    assert any(words in violation for violation in found), found


@pytest.mark.parametrize(
    "change",
    [
        lambda _: None,
        together(previewed(), route_visited("p3", 305, 200, "page 3"), visited(305, 200, "page 2")),
        together(previewed(), promoted(), visited(315, 200, "page 3")),
        together(has_domain, route_visited("shop.test", 255, 200, "page 2"), route_visited("shop.test", 240, 404)),
        together(has_domain, domain("d8", "REMOVE_DOMAIN", 260), route_visited("shop.test", 265, 404)),
        taken_after(TTL),
        together(renewed("a", 190, 200), renewed("b", 190, 220), taken_after(6)),
        # The other replica was cut off for most of the wait.
        together(renewed("a", 190, 200), renewed("b", 190, 200), renewed("b", 215, 230), taken_after(20)),
        visited(201.5, 200, "page 1"),
        visited(201.5, 200, "page 2"),
        lambda history: history.deliveries.extend(reversed(history.deliveries[:])),
        together(faulted("data folder"), visited(203, 404), visited(210, 502), sighted(("ran", "release", "d2"))),
        sighted(("started", "", ""), ("began", "build", "d2")),
        together(suspended, visited(300.5, 200, "page 2"), visited(300.5, *NEUTRAL_PAGE), visited(302, *NEUTRAL_PAGE)),
        together(suspended, then("d4", "RESUME", 310), then("d5", "RENAME", 320), visited(310.5, 200, "page 2")),
        together(suspended, then("d4", "DELETE", 310), then("d5", "PUBLISH", 320, "BUILDING", "CANCELLED")),
        together(committed(5, is_suspended=True), called("suspended", 300)),
        together(forced_waits, committed(4, waiting="d3"), called("refused", 201.6, deployment="d3")),
        together(forced_gives_way, then("d4", "SUSPEND", 301), called("rejected", 300, "cancel", deployment="d3")),
        together(revoked(196), called("unauthenticated", 196, credential="key-1")),
        together(revoked(300), called("unknown", 310, credential="key-1")),
    ],
)
def test_what_is_allowed_is_not(change):
    change(history := sound())
    assert check(history) == {}


@pytest.mark.parametrize(("target", "message"), [("disk", FULL), ("data folder", "")])
def test_trouble_on_the_host_explains_a_failure_that_it_overlaps(target, message):
    together(faulted(target), faulted("orchestrator", "kill"), platform_failed(message))(history := sound())
    assert not {"True answers", "Survives restarts", "Survives a full disk"} & check(history).keys()


@pytest.mark.parametrize(
    ("state", "slug", "is_reported"), [("QUEUED", "old", False), ("QUEUED", "other", True), ("BUILDING", "old", True)]
)
def test_only_the_webhook_of_a_wait_may_have_the_apps_earlier_slug(state, slug, is_reported):
    committed(3, slugs={"old", "shop"})(history := sound())
    one = history.deployments["d2"]
    one.events[0] = one.events[0]._replace(state=state)
    history.app_logs["shop"][3] = Event(4, state, "d2")
    history.deliveries[3] = delivery(one, one.events[0], app_sequence=4)
    history.deliveries[3].payload["data"]["slug"] = slug
    assert bool(list(CHECKERS["Webhooks"](history))) == is_reported
