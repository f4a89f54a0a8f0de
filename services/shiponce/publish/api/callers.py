"""Who is calling: what the credential of a call stands for."""

from contextvars import ContextVar
from typing import NamedTuple

from shiponce.rpc.errors import permission_denied


class Caller(NamedTuple):
    """The identity and the rights behind a call's credential: a service token, a project token or a key."""

    credential: str  # Its name in the audit log.
    scope: str  # "service", "watch", "preview", "publish", "manage" or "read".
    # The caller has access to one project, or to one tenant's apps. If both are None, it has access to all apps.
    project_id: str | None = None
    tenant: str | None = None
    expiry: float | None = None  # In seconds since the epoch.
    # The project's `token_generation` when the credential was made. A purge increments the project's, which revokes
    # every credential with a lower one. It is None unless the credential is for one project.
    token_generation: int | None = None

    @property
    def kind(self) -> str:
        """What messages call the credential."""
        return "key" if self.credential.startswith("key-") else "token"

    def narrow(self, project_id: str, tenant: str) -> tuple[str | None, str | None]:
        """The project and the tenant to which a listing is limited, given those that its request names."""
        if self.tenant and tenant and tenant != self.tenant:
            raise permission_denied(f"This key is for the tenant {self.tenant}. Name that one, or none.")
        return self.project_id or project_id or None, self.tenant or tenant or None


SERVICE_CALLER = Caller("service", "service")
# `Access.authorize` sets this before the handler of a call runs.
CALLER: ContextVar[Caller] = ContextVar("caller")
