"""The client methods for custom domains."""

from shiponce.client.errors import explaining_old_server
from shiponce.client.results import Result
from shiponce.client.retrying import call_with_retries
from shiponce.client.starting import start_deployment
from shiponce.client.transport import Transport
from shiponce.v1 import domains_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_ADD_DOMAIN, OPERATION_REMOVE_DOMAIN


class DomainMethods:
    """The client methods for custom domains. `SharedMethods` inherits them."""

    _transport: Transport

    async def add_domain(self, project_id: str, host: str, *, request_id: str = "", requested_by: str = "") -> Result:
        """Serves the app at `host` too, through all later releases. Pass the result to `follow` to wait.

        Without the service token it raises DomainNotVerified, until the DNS record in that error exists.
        """
        request = pb.AddDomainRequest(
            project_id=project_id, host=host, request_id=request_id, requested_by=requested_by
        )
        with explaining_old_server("custom domains"):
            return await start_deployment(self._transport, "AddDomain", request, OPERATION_ADD_DOMAIN)

    async def list_domains(self, project_id: str) -> list[pb.Domain]:
        """Returns the app's domains by host, each with its certificate and the DNS records that it still needs."""
        request = pb.ListDomainsRequest(project_id=project_id)
        with explaining_old_server("custom domains"):
            return list((await call_with_retries(self._transport, "ListDomains", request)).domains)

    async def remove_domain(
        self, project_id: str, host: str, *, request_id: str = "", requested_by: str = ""
    ) -> Result | None:
        """Stops serving the app at `host`, and frees it.

        Returns None if the domain was never verified. It is then removed already, and there is nothing to follow.
        """
        request = pb.RemoveDomainRequest(
            project_id=project_id, host=host, request_id=request_id, requested_by=requested_by
        )
        with explaining_old_server("custom domains"):
            result = await start_deployment(self._transport, "RemoveDomain", request, OPERATION_REMOVE_DOMAIN)
        return result if result.deployment_id else None
