"""Turns an error into JSON for the browser: an HTTP status, a stable reason, and a message for a person."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from shiponce.client import errors, safe_text

# The first matching entry is used, so a subclass must come before its base class.
_BY_ERROR: list[tuple[type[errors.ShiponceError], int, str]] = [
    (errors.Unauthenticated, 401, "unauthenticated"),
    (errors.PermissionDenied, 403, "permission_denied"),
    (errors.InvalidArgument, 400, "invalid_argument"),
    (errors.BadSource, 400, "bad_source"),
    (errors.NotFound, 404, "not_found"),
    (errors.SlugTaken, 409, "slug_taken"),
    (errors.LogExpired, 410, "log_expired"),
    (errors.AppSuspended, 409, "app_suspended"),
    (errors.AppFrozen, 409, "app_frozen"),
    (errors.TenantLimitReached, 429, "tenant_limit_reached"),
    (errors.FailedPrecondition, 409, "failed_precondition"),
    (errors.OutOfRange, 409, "out_of_range"),
    (errors.LimitExceeded, 413, "limit_exceeded"),
    (errors.InternalError, 500, "internal_error"),
    (errors.Unavailable, 503, "unavailable"),
    (errors.ShiponceError, 500, "internal"),
]


def describe(error: errors.ShiponceError) -> dict[str, str | int]:
    status, reason = next((status, reason) for kind, status, reason in _BY_ERROR if isinstance(error, kind))
    return {"status": status, "reason": reason, "message": safe_text(str(error))}


def response(error: errors.ShiponceError) -> JSONResponse:
    problem = describe(error)
    return JSONResponse(problem, int(problem["status"]))


def console_bug() -> errors.InternalError:
    """What a browser is told about an unexpected error in the console itself. The cause goes only to the log."""
    return errors.InternalError("The console had an internal error. Ask whoever runs it to read its log.")


async def on_unexpected_error(_: Request, error: Exception) -> JSONResponse:
    """Starlette's own answer is plain text, which pages would take for a proxy reporting an outage."""
    return response(console_bug())


async def on_error(_: Request, error: Exception) -> JSONResponse:
    """Handles the expected errors: those of the SDK, an unknown route, and a browser that disconnects."""
    if isinstance(error, errors.ShiponceError):
        return response(error)
    if isinstance(error, HTTPException):
        message = "The console has no such page or route. Start again from its first page."
        return JSONResponse({"status": error.status_code, "reason": "no_route", "message": message}, error.status_code)
    return response(errors.InvalidArgument("The request was cut off. Send it again."))
