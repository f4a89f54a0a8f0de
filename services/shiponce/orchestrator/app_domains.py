"""The gRPC handlers that set and describe an app's custom domains."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Protocol, cast
from urllib.parse import urlsplit

from shiponce.orchestrator.capabilities import capabilities_of, require
from shiponce.orchestrator.service import removal_responses
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc import fields, route_names
from shiponce.rpc.errors import invalid
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import OPERATION_ADD_DOMAIN, OPERATION_REMOVE_DOMAIN
from shiponce.v1.domains_pb2 import Domain

SERVICE_NAME = "shiponce.v1.DomainService"


class _DomainMethods(Protocol):
    """The optional methods that `Backend` describes."""

    async def set_domains(self, request: pb.RemoveRequest) -> AsyncGenerator[pb.RemoveResponse, None]: ...

    async def describe_domains(self, project_id: str) -> list[Domain]: ...


class DomainService:
    """Implements the DomainService of orchestrator.proto on top of any back end."""

    def __init__(self, backend: object) -> None:
        self._backend = cast(_DomainMethods, backend)

    async def SetDomains(self, request: pb.RemoveRequest, context: object) -> AsyncIterator[pb.RemoveResponse]:
        self._require_domains()
        _check_hosts(request.domains)
        if request.operation != OPERATION_REMOVE_DOMAIN:
            request.operation = OPERATION_ADD_DOMAIN
        async with aclosing(removal_responses(self._backend.set_domains, request)) as responses:
            async for response in responses:
                yield response

    async def DescribeDomains(self, request: pb.DescribeDomainsRequest, context: object) -> pb.DescribeDomainsResponse:
        self._require_domains()
        fields.check_id("project_id", request.project_id)
        return pb.DescribeDomainsResponse(domains=await self._backend.describe_domains(request.project_id))

    def _require_domains(self) -> None:
        require(capabilities_of(self._backend).can_serve_domains, "serve custom domains")


def own_domains(settings: OrchestratorSettings) -> list[str]:
    """Returns the domains under which these settings put apps, for GetCapabilitiesResponse.own_domains."""
    try:
        host = urlsplit(settings.app_url).hostname or ""
    except ValueError:
        host = ""
    # The label that holds the slug differs from app to app, so the domain begins after it.
    domain = host.rpartition("{slug}")[2].partition(".")[2] if "{slug}" in host else host
    return sorted({settings.app_domain, domain.strip(".")} - {""})


def _check_hosts(hosts: Sequence[str]) -> None:
    if len(hosts) > route_names.MAX_DOMAINS:
        raise invalid("domains", f"has {len(hosts)} entries. Send at most {route_names.MAX_DOMAINS}.")
    for host in hosts:
        route_names.check_host("domains", host)
    if len(set(hosts)) < len(hosts):
        raise invalid("domains", "must name each host only once.")
