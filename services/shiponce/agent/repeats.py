"""Tells a repeated call from a new one.

An agent cannot be relied on to keep a request id, and this process may have restarted since its last call. So the
judge is the app's newest deployment: a call is a repeat if that one does the same, and is running or has succeeded.
"""

import hashlib
import json

from shiponce.client import Deployment, Source
from shiponce.v1 import deployment_pb2 as pb


def repeats_publish(newest: Deployment, source: Source, slug: str) -> bool:
    same_inputs = newest.source == source and slug in ("", newest.slug) and not newest.labels
    return _stands(newest, pb.OPERATION_PUBLISH) and same_inputs and not newest.variables_changed


def repeats_rollback(newest: Deployment, target_id: str) -> bool:
    return _stands(newest, pb.OPERATION_ROLLBACK) and target_id in ("", newest.restored_deployment_id)


def request_id(newest: Deployment, *call: str) -> str:
    """The same for calls that race, since they saw the same history, and new after any deployment."""
    return "agent-" + hashlib.sha256(json.dumps([newest.id, *call]).encode()).hexdigest()[:32]


def _stands(deployment: Deployment, operation: pb.Operation.ValueType) -> bool:
    came_to_nothing = deployment.state in (pb.DEPLOYMENT_STATE_FAILED, pb.DEPLOYMENT_STATE_CANCELLED)
    return deployment.operation == operation and not came_to_nothing
