"""The checkers for a suspend, a resume and a forced rollback."""

from collections import defaultdict
from math import inf

from tests.chaos import host

# Written out again, so that a change to the product's own page cannot excuse itself.
NEUTRAL_PAGE = (503, "This site is unavailable.")


def admits_nothing(history):
    """A suspension lasts from a suspend's admission until a resume is admitted, or a later delete succeeds."""
    for log in history.app_logs.values():
        suspend = None
        for event in log:
            one = history.deployments[event.text]
            is_admission = event.sequence == one.number
            if one.operation == "REMOVE_DOMAIN":
                continue
            if is_admission and one.operation in ("SUSPEND", "RESUME"):
                suspend = one if one.operation == "SUSPEND" else None
            elif suspend and one.operation == "DELETE":
                # A suspend that waited behind the delete still holds afterwards.
                if event.state == "SUCCEEDED" and one.number > suspend.number:
                    suspend = None
            elif suspend and is_admission:
                yield f"{one.id} ({one.operation}) was admitted while {suspend.id} had the app suspended"
            elif suspend and one.operation != "SUSPEND" and event.state in ("BUILDING", "RELEASING"):
                yield f"{one.id} went on to {event.state} after {suspend.id} was admitted"


def is_not_served(history):
    """From a suspend's success until the next release or delete begins, its slug has only the neutral page.

    An app that was not live has no page to replace, so its slug may go on answering 404.
    """
    projects = {history.edits[one.source].name: one.project for one in history.deployments.values() if one.source}
    of_live_apps = {one.id for one, live in _with_live_source(history) if live}
    by_slug, by_project = defaultdict(list), defaultdict(list)
    for suspend, began, ended in _offline_periods(history):
        by_slug[suspend.slug].append((suspend, began, ended))
        by_project[suspend.project].append((suspend, began, ended))

    for visit in history.visits:
        for suspend, began, ended in by_project[projects.get(visit.page)]:
            if began <= visit.began and visit.ended <= ended:
                yield f"{visit.slug} served {visit.page} at {visit.began:.3f}, after {suspend.id} had suspended it"
        is_neutral = (visit.status, visit.page) == NEUTRAL_PAGE
        for suspend, began, ended in () if is_neutral else by_slug[visit.slug]:
            is_excused = visit.status != 200 and host.may_be_offline(history, visit)
            is_excused = is_excused or (visit.status == 404 and suspend.id not in of_live_apps)
            if began <= visit.began and visit.ended <= ended and not is_excused:
                answer = f"{visit.status} {visit.page[:80]!r}"
                yield f"{visit.slug} was suspended by {suspend.id} at {visit.began:.3f}, and answered {answer}"
    yield from _wrong_resumes(history)


def _offline_periods(history):
    for successes in history.successes():
        for index, one in enumerate(successes):
            if one.operation == "SUSPEND":
                ends = (later for later in successes[index:] if (later.operation, later.slug) != ("SUSPEND", one.slug))
                yield one, one.entered("SUCCEEDED"), next((later.entered("RELEASING") for later in ends), inf)


def _wrong_resumes(history):
    """Without this, a resume that served nothing would excuse its app from staying online."""
    for one, live in _with_live_source(history):
        if one.operation == "RESUME" and one.source != live:
            yield f"{one.id} resumed {one.source or 'nothing'}, and the live release was {live or 'nothing'}"


def _with_live_source(history):
    """Each success, with the source that was live before it."""
    for successes in history.successes():
        live = ""
        for one in successes:
            yield one, live
            if one.operation != "SUSPEND":
                live = one.source


def forced_is_not_displaced(history):
    """Nothing cancels or abandons a suspend, and only a suspend cancels a forced rollback."""
    for one in map(history.deployments.get, sorted(history.forced_ids())):
        successor = history.deployments.get(one.replaced_by)
        is_allowed = (one.operation, one.state) == ("ROLLBACK", "CANCELLED")
        is_allowed = is_allowed and successor and successor.operation == "SUSPEND"
        if (one.state == "CANCELLED" or one.failure == "ABANDONED") and not is_allowed:
            yield f"the forced {one.id} ({one.operation}) was displaced by {one.replaced_by or 'a cancel'}"
