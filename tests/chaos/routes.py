"""The checkers for previews, promotes and custom domains."""

from collections import defaultdict
from itertools import combinations, pairwise
from math import inf
from typing import NamedTuple

from tests.chaos import host
from tests.chaos.history import Deployment

MAX_PREVIEWS = 2  # The replicas are given this limit, so that previews often take the place of others.


class Route(NamedTuple):
    """A preview or a domain, with the deployments that added it and that took it away."""

    added: Deployment
    removed: Deployment | None

    def may_serve(self, visit):
        ended = self.removed.entered("SUCCEEDED") if self.removed else inf
        return self.added.entered("RELEASING") <= visit.ended and visit.began <= ended

    def must_serve(self, visit):
        ended = self.removed.entered("RELEASING") if self.removed else inf
        return self.added.entered("SUCCEEDED") <= visit.began and visit.ended <= ended


def previews_are_never_live(history):
    """No visitor of a slug or a domain sees a preview's page, unless a publish or a promote has released it."""
    previews = [one for one in history.deployments.values() if one.operation == "PREVIEW"]
    pages, terms = {history.edits[one.source].name for one in previews}, history.terms()
    for visit in (*history.visits, *filter(_is_of_a_domain, history.route_visits)):
        if visit.page in pages and not _live_releases(terms, visit):
            yield f"{visit.slug} showed the preview {visit.page} at {visit.began:.3f}"

    for one in history.deployments.values():
        successor = history.deployments.get(one.replaced_by)
        if successor and "PREVIEW" in successor.operation and one.operation != "PREVIEW":
            yield f"{one.id} ({one.operation}) was displaced by the preview {successor.id}"
        if one.operation == "PROMOTE":
            preview = history.deployments[one.restored]
            if (preview.operation, preview.state, preview.source) != ("PREVIEW", "SUCCEEDED", one.source):
                yield f"{one.id} promoted {preview.id}, which is not a preview of its source"
            if one.entered("BUILDING") != inf:
                yield f"the promote {one.id} built again"


def previews_are_served(history):
    """A preview's address has its page from its success until it is removed, and never any other page."""
    routes = _routes(history)
    for visit in history.route_visits:
        if _is_of_a_domain(visit):
            continue
        route = next(iter(routes[visit.slug]), None)
        if visit.status == 200:
            if not (route and route.may_serve(visit) and visit.page == history.edits[route.added.source].name):
                yield f"{visit.slug} served {visit.page} at {visit.began:.3f}, when that was not its preview"
        elif route and route.must_serve(visit) and not _may_be_gone(history, route, visit):
            yield f"the preview {route.added.id} answered {visit.status} at {visit.began:.3f}"


def _may_be_gone(history, route, visit):
    """A removal or a suspend that fails, as on a full disk, may have taken the preview offline first."""
    return host.may_be_offline(history, visit) or any(
        (one.project, one.state) == (route.added.project, "FAILED")
        and one.operation in ("REMOVE_PREVIEW", "SUSPEND")
        and route.added.number < one.number
        and one.entered("RELEASING") <= visit.ended
        for one in history.deployments.values()
    )


def domains_follow_their_apps(history):
    """A domain has one owner, shows only that app's live release, and stays online through renames too."""
    routes, terms, online = _routes(history), history.terms(), _online_periods(history)
    for name, owners in routes.items():
        for first, second in combinations(sorted(owners, key=lambda route: route.added.entered("RELEASING")), 2):
            if not first.removed or second.added.entered("SUCCEEDED") < first.removed.entered("SUCCEEDED"):
                yield f"{name} belonged to {first.added.project} and {second.added.project} at once"

    for visit in filter(_is_of_a_domain, history.route_visits):
        if visit.status == 200:
            owners = {route.added.project for route in routes[visit.slug] if route.may_serve(visit)}
            if not any(one.project in owners for one in _live_releases(terms, visit)):
                yield f"{visit.slug} served {visit.page} at {visit.began:.3f}, which was not its owner's live release"
        elif not host.may_be_offline(history, visit):
            for project in (route.added.project for route in routes[visit.slug] if route.must_serve(visit)):
                if any(began <= visit.began and visit.ended <= ended for began, ended in online[project]):
                    yield f"{visit.slug} of the live app {project} answered {visit.status} at {visit.began:.3f}"


def _routes(history):
    """By name. A domain may have been added several times."""
    routes = defaultdict(list)
    for successes in history.successes(with_routes=True):
        present = {}
        for one in successes:
            if one.operation in ("PREVIEW", "ADD_DOMAIN"):
                present.setdefault(one.route, one)
            previews = [name for name, added in present.items() if added.operation == "PREVIEW"]
            taken_away = {
                "PREVIEW": previews[:-MAX_PREVIEWS],
                "REMOVE_PREVIEW": [one.route],
                "REMOVE_DOMAIN": [one.route],
                "SUSPEND": previews,
                "DELETE": list(present),
            }
            for name in taken_away.get(one.operation, ()):
                routes[name].append(Route(present.pop(name), one))
        for name, added in present.items():
            routes[name].append(Route(added, None))
    return routes


def _online_periods(history):
    """By project: from a release's success until a delete or a suspend begins."""
    periods = defaultdict(list)
    for successes in history.successes():
        since = inf
        for one, following in pairwise([*successes, None]):
            since = min(since, one.entered("SUCCEEDED")) if one.has_release else inf
            if not (following and following.has_release):
                periods[one.project].append((since, following.entered("RELEASING") if following else inf))
    return periods


def _live_releases(terms, visit):
    return [one for one, began, ended in terms.get(visit.page, ()) if began <= visit.ended and visit.began <= ended]


def _is_of_a_domain(visit):
    return "." in visit.slug
