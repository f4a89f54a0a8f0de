"""One run: callers and visitors at work while the faults go by, and then a summary of it."""

import asyncio
import time
from collections import Counter
from itertools import pairwise
from random import Random
from typing import NamedTuple

from tests.chaos import credentials, faults, host, resuming
from tests.chaos.callers import Callers
from tests.chaos.history import SERVICE
from tests.chaos.teams import SHARED_DOMAINS, SHARED_SLUGS, Team
from tests.chaos.visitors import visiting
from tests.chaos.world import running_world

# One app in so many changes between a site and a server.
PROCESS_APPS = 6
VISITED_PREVIEWS = 8  # The newest.


class Length(NamedTuple):
    """A run has this many deployments or, if that is None, this many seconds. Its faults may prolong it."""

    deployments: int | None
    seconds: float


async def run(folder, disk, backend, seed, length, fault_count, apps, replicas, say):
    """Returns the history. The seed fixes the faults and each team's dice; the timing differs from run to run.

    `disk` is a small file system that faults may fill, or None.
    """
    planned = faults.schedule(Random(seed), fault_count, replicas, can_fill_disk=bool(disk))
    async with running_world(folder, replicas, backend=backend, disk=disk, webhooks=True) as world:
        history, callers = world.history, Callers(world, Random(seed))
        teams = [
            Team(f"app-{n}", callers, history, Random(f"{seed} {n}"), runs_processes=n % PROCESS_APPS == 0)
            for n in range(apps)
        ]
        slugs = [*SHARED_SLUGS, *(slug for team in teams for slug in team.slugs)]

        began = time.monotonic()

        def progress():
            if length.deployments:
                return len(callers.deployments) / length.deployments
            return (time.monotonic() - began) / length.seconds

        def is_due(number):
            return progress() >= (number + 1) / (fault_count + 1)

        def is_done():
            return history.given_up or (progress() >= 1 and inflicting.done())

        async def report():
            while True:
                await asyncio.sleep(30)
                elapsed = time.monotonic() - began
                say(f"{elapsed:.0f} s: {len(callers.deployments):,} deployments, {len(history.faults)} faults")

        def routes():
            return [*SHARED_DOMAINS, *callers.preview_names[-VISITED_PREVIEWS:]]

        with visiting(world.stack.gateway_address, slugs, history.visits, routes, history.route_visits):
            async with asyncio.TaskGroup() as group:
                inflicting = group.create_task(faults.Faults(world, callers).run(planned, is_due))
                endless = [group.create_task(callers.watch_app(team.project)) for team in teams]
                endless.append(group.create_task(report()))
                await asyncio.wait([group.create_task(team.work(is_done)) for team in teams])
                for task in endless:
                    task.cancel()
            await world.settle()
        return await world.collect()


def summary(history):
    ended = history.deployments.values()
    steps = [pair for commits in history.commits.values() for pair in pairwise(commits)]
    resumed = [(old, new) for old, new in steps if old.running and old.running == new.running and old.fence < new.fence]
    pages = {edit.name: "a server" if edit.is_process else "a site" for edit in history.edits.values()}
    starts = [seen.time for seen in history.sightings if seen.what == "started"]
    forced = [history.deployments[name] for name in history.forced_ids()]
    counts = {
        "Deployments": [f"{one.state} ({one.failure})" if one.failure else one.state for one in ended],
        "Operations": [one.operation for one in ended],
        "Forced deployments": [
            f"{one.operation} {one.state}{', after a wait' * (one.events[0].state == 'QUEUED')}" for one in forced
        ],
        "Credentials of deployments": ["a key" if one.credential != SERVICE else "the service token" for one in ended],
        "Calls with a key whose revoke had to be in effect": [
            f"late {call.method}: {call.answer}" for call in credentials.late_calls(history)
        ],
        "Faults": [f"{fault.target}: {fault.kind}" for fault in history.faults],
        "Claims resumed": [_why_resumed(history, old, new) for old, new in resumed],
        "Build commands that ran on through a restart of the orchestrator": [
            one.state for one in ended if _printed_across_a_restart(one, starts)
        ],
        "Deployments that met a full disk": [
            f"{one.operation} {one.failure or one.state}" for one in ended if host.faults_during(history, one, "disk")
        ],
        "Webhooks": ["accepted" if one.is_accepted else "not accepted" for one in history.deliveries],
        "Calls": [call.answer for call in history.calls],
        "Watch streams": ["of a deployment"] * len(history.watches) + ["of an app"] * len(history.app_watches),
        "Visits": [pages.get(visit.page, f"status {visit.status}") for visit in history.visits],
        "Visits to previews and domains": [
            f"{'a domain' if '.' in visit.slug else 'a preview'}: {visit.status}" for visit in history.route_visits
        ],
    }
    for title, names in counts.items():
        yield f"{title}: {len(names):,}"
        yield from (f"  {count:>9,}  {name}" for name, count in sorted(Counter(names).items()))
    longest = max([0, *(seconds for _, seconds in resuming.delays(history))])
    yield f"Longest wait to be resumed, once the owner counted as silent: {longest:.1f} s"


def _printed_across_a_restart(one, starts):
    printed = [event.time for event in one.events if event.text.startswith("run ")]
    return len(printed) == 2 and any(printed[0] < start < printed[1] for start in starts)


def _why_resumed(history, old, new):
    if not old.owner:
        return "after a handover"
    return "after expiry" if new.time - old.heartbeat >= history.ttl else "after silence"
