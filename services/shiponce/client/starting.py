"""Sends a request that starts a deployment, and turns the answer into a `Result`."""

import uuid
from typing import Any

from shiponce.client.errors import PublishInProgress, Unavailable
from shiponce.client.results import AlreadyPublishing, Result, Started
from shiponce.client.retrying import call_with_retries
from shiponce.client.transport import Transport
from shiponce.v1.deployment_pb2 import Operation


async def start_deployment(transport: Transport, method: str, request: Any, asked: Operation.ValueType) -> Result:
    """`request` is any request with a `request_id`, and `asked` is the operation that it asks for."""
    # Every retry sends the same request id, so a retry after a lost reply cannot start a second deployment.
    request.request_id = request.request_id or str(uuid.uuid4())
    named_slug = bool(getattr(request, "slug", ""))
    try:
        response = await call_with_retries(transport, method, request)
    except PublishInProgress as running:
        return AlreadyPublishing(running.detail.deployment_id, running.detail.same_inputs, named_slug, asked=asked)
    except Unavailable as error:
        error.request_id = request.request_id
        raise
    # Each of these three fields is in the responses of only some RPCs.
    return Started(
        response.deployment,
        joined=getattr(response, "joined", False),
        named_slug=named_slug,
        changed_variables=tuple(getattr(response, "changed_variables", ())),
        published_since=getattr(response, "published_since", False),
        asked=asked,
    )
