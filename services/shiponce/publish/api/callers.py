"""Who is calling: what the credential of a call stands for."""

from contextvars import ContextVar
from typing import NamedTuple

import grpc

from shiponce.rpc.errors import Refusal


class Caller(NamedTuple):
    """A service token, a project token or a key."""

    credential: str  # Its name in the audit log.
    scope: str  # "service", "watch", "publish", "manage" or "read".
    # It reaches one project, or one tenant's apps. With neither, it reaches all apps.
    project_id: str | None = None
    tenant: str | None = None
    expiry: float | None = None  # In seconds since the epoch.
    token_generation: int | None = None  # That of its project when it was made. A purge raises the project's.

    def narrow(self, project_id: str, tenant: str) -> tuple[str | None, str | None]:
        """The project and the tenant to which a listing is limited, given those that its request names."""
        if self.tenant and tenant and tenant != self.tenant:
            raise permission_denied(f"This key is for the tenant {self.tenant}. Name that one, or none.")
        return self.project_id or project_id or None, self.tenant or tenant or None


SERVICE_CALLER = Caller("service", "service")
# `Access.authorize` sets this before the handler of a call runs.
CALLER: ContextVar[Caller] = ContextVar("caller")


def permission_denied(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.PERMISSION_DENIED, message)
