"""What rides along in any statement that changes a deployment's state, and so commits with it or not at all."""

from sqlalchemy import CTE, delete, select

from shiponce.publish.store.expressions import flag, insert_from
from shiponce.publish.store.schema import deliveries, events, slugs


def logged(new: CTE) -> list[CTE]:
    """Stores rows of `events`, and queues a webhook for each state change among them."""
    delivery = select(new.c.deployment_id, new.c.last_sequence.label("sequence"), new.c.app_sequence, new.c.state)
    return [
        insert_from(events, select(new)).cte("logged"),
        insert_from(deliveries, delivery.where(new.c.state.is_not(None), flag("webhooks"))).cte("queued"),
    ]


def slugs_freed(app: CTE) -> CTE:
    """Once nothing runs or waits, no route can use any slug but the app's own."""
    return (
        delete(slugs)
        .where(slugs.c.project_id == app.c.project_id)
        .where(app.c.running_deployment_id.is_(None), slugs.c.slug.is_distinct_from(app.c.slug))
        .cte("freed")
    )
