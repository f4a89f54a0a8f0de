"""An owner's write: lines, a cursor and a state change, fenced, with all that follows from them in one statement."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import CTE, and_, case, cast, delete, func, null, or_, select, update
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.sql.selectable import FromClause

from shiponce.publish.lifecycle import TERMINAL, Operation, State
from shiponce.publish.store.claims import holds
from shiponce.publish.store.effects import logged, slugs_freed
from shiponce.publish.store.expressions import Expression, Query, each, word
from shiponce.publish.store.schema import apps, deployments, requests


class Write(NamedTuple):
    project_id: str
    deployment_id: str
    fence: int
    # The log must end at `after`, so a write that is sent twice applies once. It then ends at `last_sequence`.
    after: int
    last_sequence: int
    lines: bytes | None = None
    cursor: bytes | None = None
    state: str | None = None
    artifact: str | None = None
    url: str | None = None
    retained_artifacts: str | None = None  # JSON
    failure_kind: str | None = None
    failure_message: str | None = None
    # Set to have the work stopped. The app's fence rises to it.
    stop_fence: int | None = None


_each = each(Write)

FENCED = holds(_each.c.deployment_id, _each.c.fence)


def write_statement(fenced: Expression = FENCED, log: Callable[[CTE], list[CTE]] = logged) -> Query:
    """Returns a row for each write that applied. A busy app is skipped, not waited for: its owner tries again."""
    held = (
        select(_each, apps.c.slug.label("app_slug"), apps.c.live_deployment_id)
        .where(apps.c.project_id == _each.c.project_id, fenced)
        .with_for_update(of=apps, key_share=True, skip_locked=True)
        .cte("held")
    )
    written = _written(held)
    app = _app_changed(written)
    with_app = written.outerjoin(app, app.c.n == written.c.n)
    new_events = select(
        *written.c["project_id", "deployment_id", "last_sequence", "lines", "state"], app.c.app_sequence
    ).select_from(with_app)
    return (
        select(written.c.n, written.c.slug, func.now().label("time"))
        .add_columns(*app.c["running_deployment_id", "fence"])
        .select_from(with_app)
        .add_cte(*log(new_events.cte("new_events")), slugs_freed(app), *_forgotten(app))
    )


def _ends(write: FromClause) -> Expression:
    return or_(*(write.c.state == word(state) for state in TERMINAL))


def _written(held: CTE) -> CTE:
    old = deployments.c
    published = and_(held.c.state == word(State.SUCCEEDED), old.operation == word(Operation.PUBLISH))
    takes_slug = and_(old.state == word(State.QUEUED), old.keeps_slug, held.c.app_slug.is_not(None))
    return (
        update(deployments)
        .where(old.id == held.c.deployment_id, old.last_sequence == held.c.after)
        .values({name: held.c[name] for name in ("last_sequence", "url", "failure_kind", "failure_message")})
        .values({name: func.coalesce(held.c[name], old[name]) for name in ("state", "cursor", "artifact")})
        .values(
            stop_fence=held.c.stop_fence,
            end_time=case((_ends(held), func.now())),
            # Only a release that went live can be rolled back to, and so needs its variables again.
            variables=case((~func.coalesce(_ends(held), False) | held.c.url.is_not(None), old.variables)),
            slug=case((takes_slug, held.c.app_slug), else_=old.slug),
            previous_deployment_id=case((published, held.c.live_deployment_id), else_=old.previous_deployment_id),
        )
        .returning(*held.c, old.slug, old.operation)
        .cte("written")
    )


def _app_changed(write: CTE) -> CTE:
    """The end of a deployment frees the claim, or passes it to the waiting one. A success changes what is live."""
    old = apps.c
    ends, succeeded = _ends(write), write.c.state == word(State.SUCCEEDED)
    passes, frees = ends & old.waiting_deployment_id.is_not(None), ends & old.waiting_deployment_id.is_(None)
    deleted = succeeded & (write.c.operation == word(Operation.DELETE))
    return (
        update(apps)
        .where(old.project_id == write.c.project_id, write.c.state.is_not(None))
        .values(
            last_sequence=old.last_sequence + 1,
            running_deployment_id=case((ends, old.waiting_deployment_id), else_=old.running_deployment_id),
            waiting_deployment_id=case((~ends, old.waiting_deployment_id)),
            fence=func.greatest(old.fence, write.c.stop_fence) + case((passes, 1), else_=0),
            owner=case((~frees, old.owner)),
            heartbeat_time=case((~frees, func.now())),
            slug=case((deleted, null()), (succeeded | old.url.is_(None), write.c.slug), else_=old.slug),
            url=case((succeeded, write.c.url), else_=old.url),
            live_deployment_id=case(
                (deleted, null()), (succeeded, write.c.deployment_id), else_=old.live_deployment_id
            ),
            retained_artifacts=case((succeeded, cast(write.c.retained_artifacts, JSONB)), else_=old.retained_artifacts),
            variables=case((~deleted, old.variables)),
            variables_digest=case((~deleted, old.variables_digest)),
        )
        .returning(*old["project_id", "slug", "running_deployment_id", "fence"], write.c.n, write.c.deployment_id)
        .returning(old.last_sequence.label("app_sequence"), deleted.label("deleted"))
        .cte("app")
    )


def _forgotten(app: CTE) -> list[CTE]:
    """A delete forgets the app's releases and request ids, and its variables, even those of a publish that waits."""
    gone = select(app).where(app.c.deleted).cte("gone").prefix_with("MATERIALIZED")
    earlier = deployments.alias("earlier")
    return [
        update(deployments)
        .where(deployments.c.project_id == gone.c.project_id, deployments.c.id != gone.c.deployment_id)
        .values(artifact=null(), variables=null(), variables_digest=null())
        .cte("releases_forgotten"),
        delete(requests)
        .where(requests.c.project_id == gone.c.project_id, requests.c.deployment_id == earlier.c.id)
        .where(earlier.c.end_time.is_not(None))
        .cte("requests_forgotten"),
    ]


WRITE = write_statement()
