"""The statements that read apps and deployments. Those that read event logs are in logs.py."""

from typing import NamedTuple

from sqlalchemy import and_, case, func, or_, select, true

from shiponce.publish.lifecycle import Operation, State
from shiponce.publish.store.expressions import Query, ago, batch_of, constant, integer_parameter, parameter
from shiponce.publish.store.labels import labels_to_keep
from shiponce.publish.store.rows import DEPLOYMENT_COLUMNS
from shiponce.publish.store.schema import apps, deployments, requests, slugs, sources
from shiponce.publish.store.uploads import source_is_fresh

# Larger than the `number` of any deployment, for a listing that starts with the newest.
NO_NUMBER_LIMIT = 2**63 - 1


class AppLookup(NamedTuple):
    """An app to read, with the request id, slug and source that a request for it names."""

    project_id: str
    request_id: str | None = None
    slug: str | None = None
    source_digest: str | None = None
    keep_labels: bool = False


_ACTIVE_DEPLOYMENT_COLUMNS = (
    *("id", "state", "slug", "inputs", "variables_digest", "keeps_slug"),
    *("source_digest", "tree_digest", "no_cache", "operation", "forced", "purge"),
)


def _app_state() -> Query:
    lookup = batch_of(AppLookup)
    running, waiting = deployments.alias("running"), deployments.alias("waiting")
    # sql/claim.sql checks the same condition again before it acts on it.
    expired = and_(apps.c.owner.is_not(None), apps.c.heartbeat_time < ago("claim_ttl"))
    same_request = and_(requests.c.project_id == lookup.c.project_id, requests.c.request_id == lookup.c.request_id)
    return select(
        lookup.c.n,
        func.coalesce(apps.c.fence, 0).label("fence"),
        func.coalesce(apps.c.last_sequence, 0).label("last_sequence"),
        *apps.c["slug", "url", "live_deployment_id", "variables_digest"],
        *apps.c["tenant", "token_generation", "suspend_reason", "freeze_reason", "offline"],
        apps.c.project_id.is_not(None).label("is_known"),
        func.coalesce(expired, False).label("expired"),
        case((lookup.c.keep_labels, labels_to_keep(running, waiting))).label("labels_to_keep"),
        # These are named `running_id`, `running_state` and so on, and likewise for `waiting`.
        *(
            deployment.c[column].label(f"{deployment.name}_{column}")
            for deployment in (running, waiting)
            for column in _ACTIVE_DEPLOYMENT_COLUMNS
        ),
        requests.c.deployment_id.label("request_deployment_id"),
        requests.c.fingerprint.label("request_fingerprint"),
        requests.c.joined.label("request_joined"),
        slugs.c.project_id.label("slug_owner"),
        source_is_fresh.label("source_is_fresh"),
        sources.c.tree_digest.label("source_tree_digest"),
    ).select_from(
        lookup.outerjoin(apps, apps.c.project_id == lookup.c.project_id)
        .outerjoin(running, running.c.id == apps.c.running_deployment_id)
        .outerjoin(waiting, waiting.c.id == apps.c.waiting_deployment_id)
        .outerjoin(requests, same_request)
        .outerjoin(slugs, slugs.c.slug == lookup.c.slug)
        .outerjoin(sources, sources.c.digest == lookup.c.source_digest)
    )


# Everything that is needed to make a plan, as of one moment. It has a row for each lookup, even if the app is new.
APP_STATE = _app_state()

_earlier = deployments.alias("earlier")
# It looks at the deployment that this one waited behind, if it has waited.
_waited_behind_cut_off_step = (
    select(
        _earlier.c.release_step_cut_off
        & (_earlier.c.operation != constant(Operation.PREVIEW))
        & (_earlier.c.end_time > deployments.c.create_time)
    )
    .where(_earlier.c.project_id == deployments.c.project_id, _earlier.c.number < deployments.c.number)
    .where(_earlier.c.state != constant(State.CANCELLED))
    .order_by(_earlier.c.number.desc())
    .limit(constant("1"))
    .label("waited_behind_cut_off_step")
)
_app_columns = (apps.c.slug.label("app_slug"), apps.c.url.label("app_url"))
# The deployment to run, with the slug and URL that its app has now. There is no row if the claim has been lost.
CLAIMED_DEPLOYMENT = select(*DEPLOYMENT_COLUMNS, *_app_columns, _waited_behind_cut_off_step).where(
    deployments.c.id == parameter("deployment_id"),
    apps.c.project_id == parameter("project_id"),
    # With a plain `=`, the planner may search all running claims instead of using the app's key.
    apps.c.running_deployment_id.is_not_distinct_from(parameter("deployment_id")),
    apps.c.fence == integer_parameter("fence"),
)

_is_retained = and_(
    deployments.c.state == constant(State.SUCCEEDED),
    deployments.c.operation != constant(Operation.PREVIEW),
    deployments.c.artifact.is_not(None),
    or_(apps.c.retained_artifacts.is_(None), apps.c.retained_artifacts.has_key(deployments.c.artifact)),
)
_variables_changed = deployments.c.variables_digest.is_distinct_from(apps.c.variables_digest)
all_deployments = select(
    *DEPLOYMENT_COLUMNS, _is_retained.label("retained"), _variables_changed.label("variables_changed")
).join_from(deployments, apps)

DEPLOYMENT = all_deployments.where(deployments.c.id == parameter("deployment_id"))
# An app's deployments, newest first.
DEPLOYMENTS = (
    all_deployments.where(deployments.c.project_id == parameter("project_id"))
    .where(deployments.c.number < integer_parameter("before"))
    .order_by(deployments.c.number.desc())
    .limit(integer_parameter("limit"))
)


def last_ended(*columns: str) -> Query:
    """The newest deployment that has ended, of each row of `apps`. Previews say nothing about the live app."""
    last = deployments.alias()
    return (
        select(*last.c[columns])
        .where(last.c.project_id == apps.c.project_id, last.c.end_time.is_not(None))
        .where(last.c.operation.not_in([constant(Operation.PREVIEW), constant(Operation.REMOVE_PREVIEW)]))
        .order_by(last.c.number.desc())
        .limit(constant("1"))
    )


_last_ended = last_ended("id", "operation", "state", "failure_kind", "end_time").lateral("ended")
_projects = select(
    *apps.c["project_id", "slug", "url", "last_sequence"],
    *apps.c["live_deployment_id", "running_deployment_id", "waiting_deployment_id"],
    *apps.c["tenant", "suspend_time", "suspend_reason", "offline", "freeze_time", "freeze_reason"],
    *(column.label(f"ended_{column.name}") for column in _last_ended.c),
).select_from(apps.outerjoin(_last_ended, true()))
# A deleted app keeps its row, but has no slug and no running deployment.
all_apps = _projects.where(or_(apps.c.slug.is_not(None), apps.c.running_deployment_id.is_not(None)))

APP = all_apps.where(apps.c.project_id == parameter("project_id"))
APPS = (
    all_apps.where(apps.c.project_id > parameter("after")).order_by(apps.c.project_id).limit(integer_parameter("limit"))
)
# Like APP, but it also finds an app that is deleted, or has only been assigned to a tenant.
PROJECT = _projects.where(apps.c.project_id == parameter("project_id"))

_claimed = apps.join(deployments, deployments.c.id == apps.c.running_deployment_id)
OLDEST_RUNNING_SECONDS = (
    select(func.extract("epoch", func.now() - func.min(deployments.c.create_time)).label("seconds"))
    .select_from(_claimed)
    .where(apps.c.running_deployment_id.is_not(None))
)

PING = select(true())
