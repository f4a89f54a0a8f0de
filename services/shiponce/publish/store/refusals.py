"""What a caller is told when the database refuses a change, for a suspension, a freeze or a tenant's limit."""

import json
import math

import asyncpg
import grpc

from shiponce.rpc.errors import Refusal
from shiponce.v1.errors_pb2 import AppFrozen, AppSuspended, TenantLimitReached

# Limits and usage apply to an account, which is a tenant's name or, for an app that has no tenant, this prefix and the
# project id. No tenant's name can start with the prefix.
UNASSIGNED_PREFIX = "~"

# For each limit: what it counts, and what makes room.
_LIMITS = {
    "apps": ("apps", "Delete one of them"),
    "builds_at_once": ("builds at once", "Try again in {seconds} s, when one may have ended"),
    "publishes_per_hour": ("publishes an hour", "Try again in {seconds} s"),
    "uploads_at_once": ("uploads at once", "Try again in {seconds} s, when one may have ended"),
    "stored_bytes": ("stored bytes", "Publish a smaller source, or wait until its unused sources have expired"),
}
# Nobody knows when a build or an upload will end, so these are only suggestions.
_SUGGESTED_WAIT_SECONDS = {"builds_at_once": 10, "uploads_at_once": 2}


class OverLimit(Refusal):
    """The change would take an account past one of its limits."""

    def __init__(self, account: str, limit: str, maximum: int, seconds: float | None) -> None:
        tenant = "" if account.startswith(UNASSIGNED_PREFIX) else account
        wait = math.ceil(seconds) if seconds is not None else _SUGGESTED_WAIT_SECONDS.get(limit)
        detail = TenantLimitReached(tenant=tenant, limit=limit, maximum=maximum)
        if wait is not None:
            detail.retry_delay.FromSeconds(wait)
        counted, advice = _LIMITS[limit]
        message = (
            f"This would take {f'the tenant {tenant}' if tenant else 'this app'} past its limit of {maximum:,} "
            f"{counted}. {advice.format(seconds=wait)}, or ask the platform's operator for a higher limit."
        )
        super().__init__(grpc.StatusCode.RESOURCE_EXHAUSTED, message, detail)


def app_suspended(reason: str) -> Refusal:
    message = f"This app is suspended{_because(reason)}. Ask the platform's operator to resume it."
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, AppSuspended(reason=reason))


def app_frozen(reason: str) -> Refusal:
    message = f"This app is frozen{_because(reason)}. It stays online. Ask the platform's operator to unfreeze it."
    return Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, AppFrozen(reason=reason))


def from_trigger(error: asyncpg.PostgresError) -> Refusal | None:
    """Returns None unless one of the triggers of migrations 0007 and 0008 has raised the error."""
    parts = error.as_dict()
    match parts.get("constraint_name"):
        case "tenant_limit":
            return OverLimit(**json.loads(parts["detail"]))
        case "app_suspended":
            return app_suspended(parts.get("detail", ""))
        case "app_frozen":
            return app_frozen(parts.get("detail", ""))
    return None


def _because(reason: str) -> str:
    return f" ({reason})" if reason else ""
