"""Detects that an agent is repeating a call, so that the repeat does not deploy again.

An agent cannot be relied on to keep a request id, and this process may have restarted since the last call. So the call
is compared with the newest deployment that changes what is live or, for a preview, with the newest preview. It is a
repeat if that deployment does the same thing, and has not failed or been cancelled.
"""

import hashlib
import json

from shiponce.client import Deployment, Upload, same_files
from shiponce.v1 import deployment_pb2 as pb


def is_repeated_build(newest: Deployment, operation: int, upload: Upload, slug: str, no_cache: bool) -> bool:
    """`operation` is that of a publish or a preview."""
    if no_cache and not newest.no_cache:
        return False
    same_inputs = same_files(newest, upload) and slug in ("", newest.slug)  # The agent keeps whatever labels it has.
    same_change = newest.operation == operation and same_inputs and not newest.variables_changed
    return same_change and not _failed_or_cancelled(newest)


def is_repeated_rollback(newest: Deployment, target_id: str) -> bool:
    same_change = newest.operation == pb.OPERATION_ROLLBACK and target_id in ("", newest.restored_deployment_id)
    return same_change and not _failed_or_cancelled(newest)


def is_repeated_promote(newest: Deployment, preview_id: str) -> bool:
    same_change = newest.operation == pb.OPERATION_PROMOTE and preview_id == newest.restored_deployment_id
    return same_change and not newest.variables_changed and not _failed_or_cancelled(newest)


def request_id(newest: Deployment, *call: str) -> str:
    """Derives a request id from the call and the newest deployment.

    Identical calls that race see the same newest deployment, so they share an id and deploy only once. After any new
    deployment, the same call gets a new id.
    """
    return "agent-" + hashlib.sha256(json.dumps([newest.id, *call]).encode()).hexdigest()[:32]


def is_unsuccessful_import(deployment: Deployment) -> bool:
    return deployment.operation == pb.OPERATION_IMPORT_DATA and _failed_or_cancelled(deployment)


def _failed_or_cancelled(deployment: Deployment) -> bool:
    return deployment.state in (pb.DEPLOYMENT_STATE_FAILED, pb.DEPLOYMENT_STATE_CANCELLED)
