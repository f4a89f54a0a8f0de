"""The claim: the one statement that admits a caller. It serves many apps at once, and each succeeds or fails alone."""

from typing import NamedTuple

from sqlalchemy import CTE, BigInteger, LargeBinary, Text, and_, case, cast, column, func, or_, select, true, tuple_
from sqlalchemy.dialects.postgresql import JSONB, distinct_on, insert

from shiponce.publish.store.effects import logged, slugs_freed
from shiponce.publish.store.expressions import Expression, Query, ago, arg, each, insert_from
from shiponce.publish.store.rows import DEPLOYMENT_COLUMNS
from shiponce.publish.store.schema import apps, deployments, requests, slugs


class Attempt(NamedTuple):
    """A caller has read an app, and made a plan for it (see plans.py)."""

    project_id: str
    seen_fence: int
    seen_sequence: int
    despite_owner: bool
    # The app as it is to be.
    fence: int
    last_sequence: int
    running_deployment_id: str | None
    waiting_deployment_id: str | None
    app_slug: str | None
    # The deployments to end, as a JSON list of plans.Ending with each one's `app_sequence`.
    endings: str | None
    replaced_by: str | None
    # The deployment to start, if any.
    id: str | None = None
    state: str | None = None
    operation: str | None = None
    slug: str | None = None
    keeps_slug: bool | None = None
    source_digest: str | None = None
    source_reference: str | None = None
    restored_deployment_id: str | None = None
    labels: str | None = None  # JSON
    inputs: bytes | None = None
    requested_by: str | None = None
    trace_parent: str | None = None
    request_id: str | None = None
    fingerprint: bytes | None = None


# One attempt for each app, in the order in which every statement locks apps. The others read again.
_all = each(Attempt)
_plan = select(_all).ext(distinct_on(_all.c.project_id)).order_by(_all.c.project_id, _all.c.n).cte("plan")

running = apps.c.running_deployment_id.is_not(None)
# A claim that was handed over has no owner to be dead: it is resumed, never abandoned.
expired = and_(apps.c.owner.is_not(None), apps.c.heartbeat_time < ago("ttl"))


def holds(deployment_id: Expression, fence: Expression) -> Expression:
    """The app's claim is this one. With a plain `=`, the planner may look for it among all running claims."""
    return and_(apps.c.running_deployment_id.is_not_distinct_from(deployment_id), apps.c.fence == fence)


# The whole condition. An attempt wins only if
MAY_CLAIM = and_(
    # no claim has changed hands and no deployment has changed state since the caller read the app,
    tuple_(*apps.c["project_id", "fence", "last_sequence"]).in_(
        select(*_plan.c["project_id", "seen_fence", "seen_sequence"])
    ),
    # and nobody runs, or the owner is dead, or the caller asked to queue, replace or cancel.
    or_(~running, expired, apps.c.project_id.in_(select(_plan.c.project_id).where(_plan.c.despite_owner))),
)


def claim_statement(condition: Expression = MAY_CLAIM) -> Query:
    """Takes the claim and, with it or not at all, ends and starts deployments and logs their events.

    Returns a row for each attempt that won: its new deployment, all NULL if it starts none.
    """
    app = _claimed(condition)
    won = (
        select(_plan, app.c.variables, app.c.variables_digest).where(_plan.c.project_id == app.c.project_id).cte("won")
    )
    ended = _ended(won)
    started = _started(won, ended)
    new_events = select(ended).union_all(select(*started.c["project_id", "id", "last_sequence", "state", "number"]))
    slug = insert_from(slugs, select(started.c.project_id, started.c.slug))
    request = select(*won.c["project_id", "request_id", "fingerprint"], won.c.id.label("deployment_id"))
    return (
        select(started, won.c.n)
        .select_from(won.outerjoin(started, started.c.id == won.c.id))
        .add_cte(slug.on_conflict_do_nothing(index_elements=["project_id", "slug"]).cte("reserved"))
        .add_cte(insert_from(requests, request.where(won.c.request_id.is_not(None))).cte("remembered"))
        .add_cte(*logged(new_events.cte("new_events")), slugs_freed(app))
    )


def _claimed(condition: Expression) -> CTE:
    held = _plan.c.running_deployment_id.is_not(None)
    planned = ("running_deployment_id", "waiting_deployment_id", "fence", "last_sequence")
    claim = insert_from(
        apps,
        select(
            *_plan.c["project_id", *planned],
            _plan.c.app_slug.label("slug"),
            case((held, arg("replica"))).label("owner"),
            case((held, func.now())).label("heartbeat_time"),
        ),
    )
    new = claim.excluded
    changes: dict[str, Expression] = {name: new[name] for name in (*planned, "slug")}
    for name in ("owner", "heartbeat_time"):  # unless the fence rises, the claim stays with its owner
        changes[name] = case((new.owner.is_not(None) & (new.fence == apps.c.fence), apps.c[name]), else_=new[name])
    return (
        claim.on_conflict_do_update(index_elements=["project_id"], set_=changes, where=condition)
        .returning(apps)
        .cte("app")
    )


def _ended(won: CTE) -> CTE:
    outcome: list[Expression] = [column(name, Text) for name in ("state", "failure_kind", "failure_message")]
    outcome.append(column("stop_fence", BigInteger))
    listed = func.jsonb_to_recordset(cast(won.c.endings, JSONB))
    ending = listed.table_valued(column("id", Text), column("app_sequence", BigInteger), *outcome)
    ending = ending.render_derived("ending", with_types=True)
    endings = select(ending, won.c.replaced_by).select_from(won.join(ending, true())).subquery("endings")
    return (
        deployments.update()
        .where(deployments.c.id == endings.c.id)
        .values({part.name: endings.c[part.name] for part in outcome})
        .values(replaced_by=endings.c.replaced_by, end_time=func.now(), last_sequence=deployments.c.last_sequence + 1)
        .values(variables=None)
        .returning(deployments.c.project_id, deployments.c.id.label("deployment_id"))
        .returning(deployments.c.last_sequence, deployments.c.state, endings.c.app_sequence)
        .cte("ended")
    )


def _started(won: CTE, ended: CTE) -> CTE:
    restored = deployments.alias("restored")
    new = (
        select(
            *won.c["id", "project_id", "state", "operation", "slug", "keeps_slug", "requested_by", "inputs"],
            *won.c["source_digest", "source_reference", "restored_deployment_id", "trace_parent"],
            won.c.last_sequence.label("number"),
            cast(won.c.labels, JSONB).label("labels"),
            *restored.c["artifact", "previous_deployment_id"],
            *(
                case((restored.c.id.is_(None), won.c[name]), else_=restored.c[name]).label(name)
                for name in ("variables", "variables_digest")
            ),
        )
        .select_from(won.outerjoin(restored, restored.c.id == won.c.restored_deployment_id))
        .where(won.c.id.is_not(None))
        # Always true. Reading `ended` makes it run first, which the index `one_at_a_time` needs.
        .where(select(func.count()).select_from(ended).scalar_subquery() >= 0)
    )
    return insert_from(deployments, new).returning(*DEPLOYMENT_COLUMNS).cte("started")


CLAIM = claim_statement()

# A caller that joined another's deployment changes nothing but this.
JOIN = insert(requests).values(
    **{name: arg(name) for name in ("project_id", "request_id", "deployment_id")},
    fingerprint=arg("fingerprint", LargeBinary),
    joined=true(),
)
