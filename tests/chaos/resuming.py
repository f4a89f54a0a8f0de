"""Works out, from the replicas' renewals, when a deployment might have been resumed, and how long it waited."""

from bisect import bisect_right
from itertools import pairwise
from math import inf

# With default settings a replica counts as silent after 10 s, and its deployments must be resumed within 15 s.
MAX_DELAY_SECONDS = 5


def was_silent(history, replica, time):
    """Whether a statement that began at this time could have found the replica silent."""
    renewals = history.renewals.get(replica, [])
    newest = bisect_right(renewals, time, key=lambda renewal: renewal.time) - 1
    # The newest renewal may not have been visible yet, but the one before it was.
    return newest >= 0 and renewals[max(newest - 1, 0)].resume_time < time


def delays(history):
    """Yields a deployment and a number of seconds, for each period in which it was waiting to be resumed.

    In such a period its owner was silent, and another replica was in steady contact with the database.
    """
    silences = {replica: list(_silent_periods(renewals)) for replica, renewals in history.renewals.items()}
    steady = [period for renewals in history.renewals.values() for period in _steady_periods(renewals)]
    for commits in history.commits.values():
        for commit, following in pairwise([*commits, None]):
            held = (commit.time, following.time if following else inf)
            for silence in silences.get(commit.owner, []):
                if _overlap(held, silence) > 0:
                    yield commit.running, max((_overlap(held, silence, period) for period in steady), default=0)


def _silent_periods(renewals):
    for renewal, following in pairwise([*renewals, None]):
        end = following.time if following else inf
        if renewal.resume_time < end:
            yield renewal.resume_time, end


def _steady_periods(renewals):
    """After a gap of half its resume time, a replica waits for as long again before it resumes anything."""
    start = renewals[0].time
    for renewal, following in pairwise(renewals):
        half = (renewal.resume_time - renewal.time) / 2
        if following.time - renewal.time > half:
            yield start, renewal.time
            start = following.time + half
    yield start, renewals[-1].time


def _overlap(*periods):
    return min(end for _, end in periods) - max(start for start, _ in periods)
