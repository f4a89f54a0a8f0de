"""Finds the labels to keep, for a server that predates PublishKeepingLabels.

It follows the same rule as that RPC, but takes several calls. Labels that another caller sets in between are missed.
"""

from shiponce.client.errors import NotFound
from shiponce.client.retrying import call_with_retries
from shiponce.client.transport import Transport
from shiponce.v1 import publish_pb2 as pb
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_FAILED, OPERATION_DELETE, OPERATION_PUBLISH, Deployment


async def read_labels_to_keep(transport: Transport, project_id: str) -> dict[str, str]:
    async def deployment(deployment_id: str) -> Deployment:
        request = pb.GetDeploymentRequest(deployment_id=deployment_id)
        response: pb.GetDeploymentResponse = await call_with_retries(transport, "GetDeployment", request)
        return response.deployment

    try:
        app: pb.App = (await call_with_retries(transport, "GetApp", pb.GetAppRequest(project_id=project_id))).app
    except NotFound:
        return {}

    if newest_active_id := app.waiting_deployment_id or app.running_deployment_id:
        newest = await deployment(newest_active_id)
        if newest.operation == OPERATION_DELETE:
            return {}
        if newest.operation == OPERATION_PUBLISH:
            return dict(newest.labels)
    if app.live_deployment_id:
        return dict((await deployment(app.live_deployment_id)).labels)

    request = pb.ListDeploymentsRequest(project_id=project_id, page_size=1)
    history = await call_with_retries(transport, "ListDeployments", request)
    last: Deployment = next(iter(history.deployments), Deployment())
    # This includes a delete that began after GetApp, and is still running.
    was_deleted = last.operation == OPERATION_DELETE and last.state != DEPLOYMENT_STATE_FAILED
    return {} if was_deleted else dict(last.labels)
