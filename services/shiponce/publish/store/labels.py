"""Which labels a publish gets if it asks to keep them. This is one column of `reads.APP_STATE`."""

from sqlalchemy import and_, case, null, select
from sqlalchemy.sql.selectable import FromClause

from shiponce.publish.lifecycle import OPERATIONS_WITHOUT_ARTIFACT, Operation, State
from shiponce.publish.store.expressions import Expression, constant
from shiponce.publish.store.schema import apps, deployments

# These operations only copy the labels of an earlier deployment. They are skipped, because one that waited behind a
# delete has the labels from before that delete.
_ONLY_COPY_LABELS = sorted({Operation.RESUME, *OPERATIONS_WITHOUT_ARTIFACT} - {Operation.DELETE})


def labels_to_keep(running: FromClause, waiting: FromClause) -> Expression:
    """The labels as JSON, or NULL for none. The query must also select from `apps`."""
    live, last = deployments.alias("live"), deployments.alias("last")
    of_live = select(live.c.labels).where(live.c.id == apps.c.live_deployment_id)
    deleted_the_app = and_(last.c.operation == constant(Operation.DELETE), last.c.state == constant(State.SUCCEEDED))
    of_last = (
        select(case((~deleted_the_app, last.c.labels)))
        .where(last.c.project_id == apps.c.project_id)
        .where(last.c.operation.not_in([constant(operation) for operation in _ONLY_COPY_LABELS]))
        .order_by(last.c.number.desc())
        .limit(constant("1"))
    )
    return case(
        # If a publish waits behind a delete, it was admitted after that delete began, so its labels do not come from
        # the deleted app.
        (waiting.c.operation == constant(Operation.PUBLISH), waiting.c.labels),
        (running.c.operation.in_([constant(Operation.PUBLISH), constant(Operation.PROMOTE)]), running.c.labels),
        (running.c.operation == constant(Operation.DELETE), null()),
        (apps.c.live_deployment_id.is_not(None), of_live.scalar_subquery()),
        # The app has had only previews, or publishes that did not go live. The next publish needs their labels.
        (apps.c.slug.is_not(None), of_last.scalar_subquery()),
    )
