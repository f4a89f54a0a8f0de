"""One checker per guarantee. Each is a pure function of a `History`, and yields what it finds wrong."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import pairwise
from math import inf

from tests.chaos import credentials, host, resuming, routes, takedowns
from tests.chaos.history import TERMINAL, Commit
from tests.chaos.webhooks import webhooks

# Written out again, so that a change to the product's own table cannot excuse itself.
MAY_FOLLOW = {
    "": {"QUEUED", "BUILDING", "RELEASING"},
    "QUEUED": {"BUILDING", "FAILED", "CANCELLED"},
    "BUILDING": {"RELEASING", "FAILED", "CANCELLED"},
    "RELEASING": {"SUCCEEDED", "FAILED"},
}
# A suspend or a forced rollback has no build.
MAY_FOLLOW_IF_FORCED = MAY_FOLLOW | {"": {"QUEUED", "RELEASING"}, "QUEUED": {"RELEASING", "FAILED", "CANCELLED"}}
REFUSALS = ("refused", "slug taken", "domain taken", "suspended", "unauthenticated", "rejected")


def one_at_a_time(history):
    for project, log in history.app_logs.items():
        running = set()
        for event in log:
            if event.state in TERMINAL:
                running.discard(event.text)
            elif event.state != "QUEUED":
                running.add(event.text)
                if len(running) > 1:
                    yield f"{project} ran {sorted(running)} at once"

    working, built = {}, set()
    for seen in history.sightings:
        if seen.what == "started":
            working.clear()
            built.clear()  # A new orchestrator takes up the builds that are running.
        elif seen.what == "ended":
            working.pop(seen.project, None)
        elif seen.what == "began" and working.setdefault(seen.project, seen.deployment) != seen.deployment:
            yield f"the orchestrator worked on {seen.deployment} and {working[seen.project]} at once"
        if (seen.what, seen.step) == ("began", "build"):
            if seen.deployment in built:
                yield f"{seen.deployment} was built twice"
            built.add(seen.deployment)

    for deployment in {seen.deployment for seen in history.sightings} - {"", *history.deployments}:
        yield f"{deployment} reached the orchestrator, but never had the claim"
    turned_down = {call.id for call in history.calls if call.answer in REFUSALS}
    for deployment in history.deployments.values():
        if deployment.requested_by in turned_down:
            yield f"{deployment.requested_by} was refused, yet started {deployment.id}"


def true_answers(history):
    seen_to_end = {watch.key: watch.ended for watch in sorted(history.watches, key=lambda watch: -watch.ended)}
    forced = history.forced_ids()
    for call in history.calls:
        named = history.deployments.get(call.deployment)
        same = named and _does_what_was_asked(history, call, named)
        if call.answer == "slug taken":
            others = (project for project in history.commits if project != call.project)
            if not any(call.slug in commit.slugs for other in others for commit in _visible(history, other, call)):
                yield f"{call.id} was told that {call.slug} is taken, and no other project had it"
        elif call.answer == "suspended":
            if not any(commit.is_suspended for commit in _visible(history, call.project, call)):
                yield f"{call.id} was told that {call.project} is suspended, and it was not"
        elif call.answer == "refused":
            commits = _visible(history, call.project, call)
            # A caller also loses to a forced deployment that is waiting for the claim.
            holders = {commit.running for commit in commits} | ({commit.waiting for commit in commits} & forced)
            if not named or named.id not in holders or seen_to_end.get(named.id, inf) < call.began:
                yield f"{call.id} lost to {call.deployment!r}, which did not hold the claim"
            # A call that names a slug or keeps the label may differ in that, which `same` does not compare.
            elif call.same_inputs != same and (call.same_inputs or not (call.slug or call.region is None)):
                yield f"{call.id} was told that same_inputs is {call.same_inputs} of {named.id}"
        elif call.method == "cancel":
            # A forced rollback refuses a cancel, and may still be cancelled by a suspend.
            is_judged = call.answer == "accepted" or (call.answer != "unknown" and named.id not in forced)
            if is_judged and (call.answer == "accepted") != (named.state == "CANCELLED"):
                yield f"the cancel of {named.id} was {call.answer}, and it ended {named.state}"
        elif call.answer in ("accepted", "joined") and named and not (same and named.project == call.project):
            yield f"{call.id} was given {named.id}, which has other inputs"
        elif (call.answer, call.policy) == ("accepted", "force") and named and named.id not in forced:
            yield f"{call.id} was given {named.id}, which is not forced"
    yield from _repeated_requests(history)
    yield from _misplaced_blame(history)
    yield from _wrongly_kept_labels(history)


def _does_what_was_asked(history, call, deployment):
    if deployment.operation != call.method.upper():
        return False
    if call.method == "promote":
        return call.target == deployment.restored
    if call.method in ("add_domain", "remove_domain"):
        return call.target == deployment.route
    if call.method == "remove_preview":
        return history.deployments[call.target].route == deployment.route
    if call.method not in ("publish", "preview"):
        return True
    same_files = history.edits.get(call.source) == history.edits[deployment.source]
    return same_files and call.region in (None, deployment.region)


def _wrongly_kept_labels(history):
    keeping = {call.id for call in history.calls if call.region is None}
    for one in history.deployments.values():
        if one.requested_by in keeping and (expected := _region_to_keep(history, one)) not in (one.region, None):
            yield f"{one.id} kept the label {one.region!r}, where the app had {expected!r}"


def _region_to_keep(history, new):
    """Replays the app's log up to the new deployment's first event. Returns None if either answer would be right."""
    states = {event.text: event.state for event in history.app_logs[new.project] if event.sequence < new.number}
    newest_first = [history.deployments[name] for name in reversed(states)]
    # A suspend, or a resume with no release, only copies labels, and must not bring them back from before a delete.
    newest_first = [one for one in newest_first if one.has_release or one.operation in ("DELETE", "PREVIEW")]
    # Those that the new deployment replaced end just before its first event, but were in line when it was planned.
    in_line = [one for one in newest_first if states[one.id] not in TERMINAL or one.replaced_by == new.id]
    candidates = [one for one in in_line if one.operation in ("PUBLISH", "PROMOTE", "DELETE")]
    succeeded = [one for one in newest_first if states[one.id] == "SUCCEEDED" and one.operation != "PREVIEW"]
    if candidates:
        return "" if candidates[0].operation == "DELETE" else candidates[0].region
    if succeeded and succeeded[0].operation != "DELETE":
        return succeeded[0].region
    if newest_first and newest_first[0].operation == "PREVIEW" and _states(newest_first[0])[0] == "QUEUED":
        return None  # If it waited behind a delete, the app does not exist again until the preview has begun.
    return newest_first[0].region if newest_first and newest_first[0] not in succeeded else ""


def _repeated_requests(history):
    """A request id stands for one deployment, until the app is deleted."""
    request_ids = {call.id: call.request_id for call in history.calls}
    given = defaultdict(set)
    for call in history.calls:
        if call.method != "cancel" and call.answer in ("accepted", "joined") and call.deployment in history.deployments:
            given[call.project, call.request_id].add(history.deployments[call.deployment].number)
    for one in history.deployments.values():
        given[one.project, request_ids.get(one.requested_by)].add(one.number)
    deletes = [one for one in history.deployments.values() if (one.operation, one.state) == ("DELETE", "SUCCEEDED")]
    for (project, request_id), numbers in given.items():
        for first, second in pairwise(sorted(numbers) if request_id else ()):
            if not any(one.project == project and first < one.number < second for one in deletes):
                yield f"{request_id} was given two deployments"


def _misplaced_blame(history):
    for one in history.deployments.values():
        fails = history.edits[one.source].fails if one.source else ""
        if (one.failure in ("BUILD", "UNHEALTHY") and one.failure != fails) or (fails and one.state == "SUCCEEDED"):
            yield f"{one.id} was made to end {fails or 'well'}, and ended {one.failure or one.state}: {one.message}"
        if one.failure == "PLATFORM" and not host.has_cause(history, one):
            yield f"{one.id} blames the platform, whose disk and data folder were sound: {one.message}"


def alive_keeps_dead_loses(history):
    cancels = {call.deployment for call in history.calls if call.method == "cancel"}
    replacing = (call for call in history.calls if call.policy in ("replace", "force"))
    replaces = _by(lambda call: call.project, replacing)
    for project, commits in history.commits.items():
        for old, new in pairwise(commits):
            holder = history.deployments.get(old.running)
            if not holder or (new.running, new.fence) == (old.running, old.fence):
                continue
            has_expired = old.owner and new.time - old.heartbeat >= history.ttl
            if new.running == old.running:  # It was resumed, which does not end it.
                was_handed_over = not old.owner
                is_allowed = has_expired or was_handed_over or resuming.was_silent(history, old.owner, new.heartbeat)
            elif holder.failure == "ABANDONED":  # Silence is not enough for this.
                is_allowed = has_expired
            elif holder.state == "CANCELLED" and holder.replaced_by:
                is_allowed = any(call.began <= new.time <= call.ended for call in replaces[project])
            elif holder.state == "CANCELLED":
                is_allowed = holder.id in cancels
            else:
                is_allowed = (holder.id, holder.last_sequence) in new.events  # it came to its end
            if not is_allowed:
                yield f"{holder.id} lost its claim {new.time - old.heartbeat:.2f} s after a heartbeat"

    # A forced deployment keeps its place in the queue, even if the claim expires.
    protected = {name for name in history.forced_ids() if _states(history.deployments[name])[0] == "QUEUED"}
    for call in history.calls:
        if (call.method, call.answer) == ("publish", "refused") and call.deployment not in protected:
            claims = _visible(history, call.project, call)
            if claims and all(claim.owner and call.began - claim.heartbeat > history.ttl for claim in claims):
                yield f"{call.id} was refused for a claim that had expired"

    for deployment_id, seconds in resuming.delays(history):
        if seconds > resuming.MAX_DELAY_SECONDS:
            yield f"{deployment_id} was not resumed for {seconds:.1f} s, although a replica could have resumed it"


def fenced(history):
    for project, commits in history.commits.items():
        owners = {}  # by fence. A handover leaves the claim to its owner until someone takes it.
        for old, new in pairwise([Commit(0, "", "", 0, "", 0), *commits]):
            if new.fence < old.fence or (new.owner and owners.setdefault(new.fence, new.owner) != new.owner):
                yield f"{project} went from fence {old.fence} of {old.owner} to fence {new.fence} of {new.owner}"
            is_same_claim = old.running and (new.running, new.fence) == (old.running, old.fence)
            is_touched = (new.owner, new.heartbeat) != (old.owner, old.heartbeat)
            if is_same_claim and is_touched and owners.get(old.fence, new.replica) != new.replica:
                yield f"{new.replica} renewed or handed over the claim of {old.running} without holding it"
            for deployment_id, sequence in new.events:
                one = history.deployments[deployment_id]
                # A caller writes the first event, and the last of one that it cancels or takes over from.
                is_ended_by_caller = one.state == "CANCELLED" or one.failure == "ABANDONED"
                if sequence == 1 or (is_ended_by_caller and sequence == one.last_sequence):
                    continue
                if (old.running, owners.get(old.fence)) != (one.id, new.replica):
                    yield f"{new.replica} wrote event {sequence} of {one.id} without holding its claim"

    for seen in _by(lambda seen: seen.project, history.sightings).values():
        times, highest = [], [0]  # the highest fence that was admitted before each time
        for call in (call for call in seen if call.what == "admitted"):
            if call.fence < (newer := highest[bisect_left(times, call.arrived)]):
                yield f"the orchestrator took fence {call.fence} for {call.deployment} after fence {newer}"
            times.append(call.time)
            highest.append(max(highest[-1], call.fence))
        switches = [one.deployment for one in seen if one.what == "moved"]
        for first, second in pairwise(history.deployments[one] for one in switches if one in history.deployments):
            if second.number < first.number:
                yield f"{second.id} moved traffic after the newer {first.id}"

    terms = history.terms()
    for visit in history.visits:
        if (own := terms.get(visit.page)) and not any(
            one.slug == visit.slug and began <= visit.ended and visit.began <= ended for one, began, ended in own
        ):
            yield f"{visit.slug} served {visit.page} at {visit.began:.3f}, when that was not its release"


def gapless(history):
    for one in history.deployments.values():
        if [event.sequence for event in one.events] != list(range(1, one.last_sequence + 1)):
            yield f"{one.id} counts {one.last_sequence} events, and has {[event.sequence for event in one.events]}"
        elif _states(one)[-1] != one.state:
            yield f"{one.id} is {one.state}, and its log says {_states(one)[-1]}"
        printed = [event.text for event in one.events if event.text.startswith("line ")]
        is_built = one.operation in ("PUBLISH", "PREVIEW") and ("RELEASING" in _states(one) or one.failure == "BUILD")
        count = history.edits[one.source].lines if is_built else len(printed)
        expected = [f"line {n + 1}" for n in range(count)]
        if printed != expected and host.may_lack_lines(history, one):
            expected = [line for n in range(history.edits[one.source].lines) if (line := f"line {n + 1}") in printed]
        if printed != expected:
            yield f"{one.id} lost or repeated a line of its build: {printed}"

    for project, log in history.app_logs.items():
        if [event.sequence for event in log] != list(range(1, len(log) + 1)):
            yield f"the log of {project} has a gap"
    logs = {one.id: one.events for one in history.deployments.values()}
    for watches, stored in ((history.watches, logs), (history.app_watches, history.app_logs)):
        for watch in watches:
            expected = stored.get(watch.key, [])[watch.after : watch.after + len(watch.events)]
            if [event[:3] for event in watch.events] != [event[:3] for event in expected]:
                yield f"a watcher of {watch.key} from {watch.after} saw other events than those stored"


def final(history):
    forced = history.forced_ids()
    for one in history.deployments.values():
        may_follow = MAY_FOLLOW_IF_FORCED if one.id in forced else MAY_FOLLOW
        for old, new in pairwise(["", *_states(one)]):
            if new not in may_follow.get(old, ()):
                yield f"{one.id} went from {old or 'nothing'} to {new}"
        if any(event.state in TERMINAL for event in one.events[:-1]):
            yield f"{one.id} has events after its end"

    told = [(call.deployment, call.state) for call in history.calls]
    told += [(watch.key, event.state) for watch in history.watches for event in watch.events]
    for deployment_id, state in set(told):
        if state in TERMINAL and (one := history.deployments.get(deployment_id)) and one.state != state:
            yield f"{one.id} was seen {state}, and is now {one.state}"

    for seen in history.sightings:
        one = history.deployments.get(seen.deployment)
        if seen.what != "moved" or not one or one.state not in ("FAILED", "CANCELLED"):
            continue
        # On `local` this is noted before the switch, which a full disk may prevent. The visits below then judge it.
        if not (history.backend == "local" and one.failure == "PLATFORM" and host.has_cause(history, one)):
            yield f"{one.id} moved traffic, and ended {one.state}"
    for page in {visit.page for visit in history.visits if visit.status == 200} - history.terms().keys():
        yield f"{page!r} was served, and no deployment of it succeeded"


def always_ends(history):
    yield from (f"callers gave up waiting for {awaited}" for awaited in history.given_up)
    yield from (f"{one.id} is still {one.state}" for one in history.deployments.values() if one.state not in TERMINAL)
    for call in history.calls:
        if call.answer in ("accepted", "joined") and call.deployment not in history.deployments:
            yield f"{call.deployment} was accepted, and is gone"
    for project, commits in history.commits.items():
        if commits[-1].running:
            yield f"{project} is still claimed by {commits[-1].running}"


def stays_online(history):
    """A slug must answer from the moment that it is live, until a rename, delete or suspend that succeeds begins."""
    online = defaultdict(list)
    for releases in history.successes():
        since = inf
        for one, following in pairwise([*releases, None]):
            since = min(since, one.entered("SUCCEEDED")) if one.has_release else inf
            if not following or not following.has_release or following.slug != one.slug:
                online[one.slug].append((since, following.entered("RELEASING") if following else inf))
                since = inf
    for visit in history.visits:
        was_live = visit.status != 200 and any(
            start <= visit.began and visit.ended <= end for start, end in online[visit.slug]
        )
        if was_live and not host.may_be_offline(history, visit):
            yield f"{visit.slug} was live at {visit.began:.3f}, and answered {visit.status} {visit.page[:80]!r}"


CHECKERS = {
    "One at a time": one_at_a_time,
    "True answers": true_answers,
    "Alive keeps, dead loses": alive_keeps_dead_loses,
    "Fenced": fenced,
    "Gapless": gapless,
    "Final": final,
    "Always ends": always_ends,
    "Stays online": stays_online,
    "Survives restarts": host.survives_restarts,
    "Survives a full disk": host.survives_a_full_disk,
    "Webhooks": webhooks,
    "Suspended apps admit nothing": takedowns.admits_nothing,
    "Suspended apps are not served": takedowns.is_not_served,
    "Forced is not displaced": takedowns.forced_is_not_displaced,
    "Previews are never live": routes.previews_are_never_live,
    "Previews are served": routes.previews_are_served,
    "Domains follow their apps": routes.domains_follow_their_apps,
    "Revoked keys": credentials.revoked_keys,
    "Audited": credentials.audited,
}


def check(history):
    """The violations of each guarantee that has any."""
    return {name: found for name, checker in CHECKERS.items() if (found := list(checker(history)))}


def _visible(history, project, call):
    """Each standing of an app that a call could have read."""
    commits = history.commits.get(project, [])
    # The commit before the newest may still be the one that shows, as the newest takes a moment to become visible.
    first, last = (bisect_right(commits, time, key=lambda commit: commit.time) for time in (call.began, call.ended))
    return commits[max(first - 2, 0) : last]


def _states(deployment):
    return [event.state for event in deployment.events if event.state]


def _by(key, items):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
