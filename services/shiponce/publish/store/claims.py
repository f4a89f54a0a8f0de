"""The claim statement, and its parameters. The statement itself is in sql/claim.sql."""

from typing import NamedTuple

from sqlalchemy import LargeBinary, select, true
from sqlalchemy.dialects.postgresql import insert

from shiponce.publish.store.expressions import key_to_lock, parameter
from shiponce.publish.store.schema import requests
from shiponce.publish.store.statements import SqlFile


class Attempt(NamedTuple):
    """One caller's plan for an app, as the claim statement takes it."""

    project_id: str
    # What the caller read, and whether its plan may interrupt an owner that is alive.
    seen_fence: int
    seen_sequence: int
    despite_owner: bool
    # The app as it is to be.
    fence: int
    last_sequence: int
    running_deployment_id: str | None
    waiting_deployment_id: str | None
    app_slug: str | None
    # The deployments to end, as a JSON array of `plans.Ending`, each with the `app_sequence` of its last event.
    endings: str | None
    replaced_by: str | None
    # For the audit log.
    action: str
    credential: str
    reason: str | None
    # The deployment to start, if there is one.
    id: str | None = None
    state: str | None = None
    operation: str | None = None
    slug: str | None = None
    keeps_slug: bool | None = None
    source_digest: str | None = None
    source_reference: str | None = None
    tree_digest: str | None = None
    restored_deployment_id: str | None = None
    route: str | None = None
    labels: str | None = None  # A JSON object.
    no_cache: bool | None = None
    purge: bool | None = None
    forced: bool | None = None
    current_variables: bool | None = None
    inputs: bytes | None = None
    requested_by: str | None = None
    trace_parent: str | None = None
    request_id: str | None = None
    fingerprint: bytes | None = None


CLAIM = SqlFile.load("claim")

# A caller that joins another caller's deployment takes no claim. Only its request id is stored.
REMEMBER_JOIN = insert(requests).values(
    project_id=key_to_lock("project_id"),
    request_id=parameter("request_id"),
    deployment_id=parameter("deployment_id"),
    fingerprint=parameter("fingerprint", LargeBinary),
    joined=true(),
)

REQUEST = select(requests.c.deployment_id).where(
    requests.c.project_id == parameter("project_id"), requests.c.request_id == parameter("request_id")
)
