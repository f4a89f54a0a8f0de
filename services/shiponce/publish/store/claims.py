"""The claim: the one statement that admits a caller."""

from sqlalchemy import (
    CTE,
    BigInteger,
    LargeBinary,
    Text,
    and_,
    case,
    exists,
    func,
    or_,
    select,
    true,
    union_all,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB, insert

from shiponce.publish.store.effects import logged, slugs_freed
from shiponce.publish.store.records import DEPLOYMENT_COLUMNS
from shiponce.publish.store.schema import apps, deployments, requests, slugs
from shiponce.publish.store.sql import Expression, Query, ago, arg, flag, insert_from, number, rows

running = apps.c.running_deployment_id.is_not(None)
# A claim that was handed over has no owner to be dead: it is resumed, never abandoned.
expired = and_(apps.c.owner.is_not(None), apps.c.heartbeat_time < ago("ttl"))

# The whole condition. The caller read the app and made a plan (see plans.py); the plan applies only if
MAY_CLAIM = and_(
    # no claim has changed hands and no deployment has changed state since that read,
    apps.c.fence == number("seen_fence"),
    apps.c.last_sequence == number("seen_sequence"),
    # and nobody runs, or the owner is dead, or the caller asked to queue, replace or cancel.
    or_(~running, expired, flag("despite_owner")),
)


def claim_statement(condition: Expression = MAY_CLAIM) -> Query:
    """Applies a plan: the claim, the deployments that it ends, the one that it starts, and their events.

    Returns no row if the condition fails. Else one: the new deployment, all NULL if the plan starts none.
    """
    app = _claimed(condition)
    ended = _ended(app)
    started = _started(app, ended)
    new_events = union_all(
        select(
            ended.c.project_id,
            ended.c.id.label("deployment_id"),
            ended.c.last_sequence,
            ended.c.state,
            (number("seen_sequence") + ended.c.n).label("app_sequence"),
        ),
        select(started.c.project_id, started.c.id, started.c.last_sequence, started.c.state, started.c.number),
    ).cte("new_events")
    slug = insert_from(slugs, select(started.c.project_id, started.c.slug))
    request = select(
        started.c.project_id,
        started.c.id.label("deployment_id"),
        arg("request_id").label("request_id"),
        arg("fingerprint", LargeBinary).label("fingerprint"),
    ).where(arg("request_id").is_not(None))
    return (
        select(started)
        .select_from(app.outerjoin(started, true()))
        .add_cte(slug.on_conflict_do_nothing(index_elements=["project_id", "slug"]).cte("reserved"))
        .add_cte(insert_from(requests, request).cte("remembered"), *logged(new_events), slugs_freed(app))
    )


def _claimed(condition: Expression) -> CTE:
    held = arg("running_deployment_id").is_not(None)
    claim = insert(apps).values(
        project_id=arg("project_id"),
        running_deployment_id=arg("running_deployment_id"),
        waiting_deployment_id=arg("waiting_deployment_id"),
        fence=number("fence"),
        last_sequence=number("last_sequence"),
        slug=arg("app_slug"),
        owner=case((held, arg("replica"))),
        heartbeat_time=case((held, func.now())),
    )
    planned = ("running_deployment_id", "waiting_deployment_id", "fence", "last_sequence", "slug")
    stays_with_owner = and_(held, claim.excluded.fence == apps.c.fence)
    changes: dict[str, Expression] = {name: claim.excluded[name] for name in planned}
    for name in ("owner", "heartbeat_time"):
        changes[name] = case((stays_with_owner, apps.c[name]), else_=claim.excluded[name])
    upsert = claim.on_conflict_do_update(index_elements=["project_id"], set_=changes, where=condition)
    return upsert.returning(apps).cte("app")


def _ended(app: CTE) -> CTE:
    ending = rows("ending", id=Text, state=Text, failure_kind=Text, failure_message=Text, stop_fence=BigInteger)
    return (
        update(deployments)
        .where(deployments.c.id == ending.c.id, exists(app.select()))
        .values({name: ending.c[name] for name in ("state", "failure_kind", "failure_message", "stop_fence")})
        .values(replaced_by=arg("replaced_by"), end_time=func.now(), last_sequence=deployments.c.last_sequence + 1)
        .returning(*deployments.c["id", "project_id", "state", "last_sequence"], ending.c.n)
        .cte("ended")
    )


def _started(app: CTE, ended: CTE) -> CTE:
    restored = deployments.alias("restored")
    texts = ("id", "state", "operation", "slug", "source_digest", "source_reference", "requested_by")
    new = (
        select(
            app.c.project_id,
            app.c.last_sequence.label("number"),
            *(arg(name).label(name) for name in (*texts, "restored_deployment_id")),
            flag("keeps_slug").label("keeps_slug"),
            arg("labels", JSONB).label("labels"),
            arg("inputs", LargeBinary).label("inputs"),
            *restored.c["artifact", "previous_deployment_id"],
            *(
                case((restored.c.id.is_(None), app.c[name]), else_=restored.c[name]).label(name)
                for name in ("variables", "variables_digest")
            ),
        )
        .select_from(app.outerjoin(restored, restored.c.id == arg("restored_deployment_id")))
        .where(arg("id").is_not(None))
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
