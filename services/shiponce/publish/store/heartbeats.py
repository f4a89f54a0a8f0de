"""The statements by which a replica keeps its claims, takes over those of others, and hands its own over."""

from sqlalchemy import select

from shiponce.publish.store.expressions import parameter
from shiponce.publish.store.schema import apps
from shiponce.publish.store.statements import SqlFile

HEARTBEAT = SqlFile.load("heartbeat")
RENEW_REPLICA = SqlFile.load("renew_replica")
TAKE_OVER = SqlFile.load("take_over")
HAND_OVER = SqlFile.load("hand_over")

_claims = select(apps.c.project_id, apps.c.running_deployment_id.label("deployment_id"), apps.c.fence).where(
    apps.c.running_deployment_id.is_not(None)
)
MY_CLAIMS = _claims.where(apps.c.owner == parameter("replica"))
ANY_HANDED_OVER = _claims.where(apps.c.owner.is_(None)).limit(1)
