"""Refuses a request if the app belongs to another tenant, or an operator has suspended, frozen or purged it.

The database enforces a suspension and a freeze too, for a request that races the operator's.
"""

from shiponce.publish.claims.plans import Request
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store.database import Row
from shiponce.publish.store.refusals import app_frozen, app_suspended
from shiponce.rpc.errors import app_outside_tenant, credential_revoked, failed_precondition

# Removing a domain is allowed, so that an operator can free it without putting the app back online.
_ALLOWED_WHILE_SUSPENDED = (Operation.SUSPEND, Operation.RESUME, Operation.DELETE, Operation.REMOVE_DOMAIN)
_REFUSED_WHILE_FROZEN = (Operation.PUBLISH, Operation.PREVIEW, Operation.PROMOTE)


def check_tenant(request: Request, app: Row) -> None:
    """Raises a Refusal if the caller has a tenant's key, and the app is not that tenant's.

    `Access` skips its own check of the tenant for a publish. So call this before giving any other answer, even to a
    repeated request, or that answer could reveal another tenant's app.
    """
    if request.key_tenant and request.key_tenant != app["tenant"]:
        raise app_outside_tenant(request.key_tenant)


def check(request: Request, app: Row) -> None:
    """Raises a Refusal if a suspension, a freeze or a purge forbids the request. `app` is from `reads.APP_STATE`."""
    # The credential cache may learn of a purge a few seconds late. In that time a revoked credential could publish the
    # app again, so the generation is also checked against the app's row.
    if request.token_generation is not None and request.token_generation < (app["token_generation"] or 0):
        raise credential_revoked()
    is_suspended = app["suspend_reason"] is not None
    if is_suspended and request.operation not in _ALLOWED_WHILE_SUSPENDED:
        raise app_suspended(app["suspend_reason"])
    if app["freeze_reason"] is not None and request.operation in _REFUSED_WHILE_FROZEN:
        raise app_frozen(app["freeze_reason"])
    # An app stays offline if its resume has failed, and can then be resumed again.
    if request.operation == Operation.RESUME and app["slug"] and not (is_suspended or app["offline"]):
        raise failed_precondition("This app is not suspended, so there is nothing to resume.")
