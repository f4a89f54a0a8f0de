"""The Stop calls that the orchestrator has yet to confirm. A deployment has a `stop_fence` until it does."""

from sqlalchemy import null, select, update

from shiponce.publish.store.expressions import key_to_lock
from shiponce.publish.store.schema import deployments

# It has no limit, because the same failing calls would fill a limited result every time.
OWED = select(
    deployments.c.project_id, deployments.c.id.label("deployment_id"), deployments.c.stop_fence.label("fence")
).where(deployments.c.stop_fence.is_not(None))

CONFIRM = update(deployments).where(deployments.c.id == key_to_lock("deployment_id")).values(stop_fence=null())
