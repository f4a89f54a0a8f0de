"""The RPCs for custom domains."""

import asyncio
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

import grpc
import idna

from shiponce.publish import snapshots
from shiponce.publish.api.callers import CALLER
from shiponce.publish.api.dns_checks import DnsChecks, DnsUnavailable, proof_record
from shiponce.publish.api.starting import Starter
from shiponce.publish.claims.route_requests import has_domain, owner_of
from shiponce.publish.deploy.orchestrator import OrchestratorClient
from shiponce.publish.lifecycle import Operation
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import claims, routes
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.database import Database
from shiponce.rpc import fields, route_names
from shiponce.rpc.errors import Refusal, failed_precondition, invalid
from shiponce.rpc.guard import Context
from shiponce.v1 import domains_pb2 as wire
from shiponce.v1.errors_pb2 import DomainNotVerified
from shiponce.v1.publish_pb2 import App


@dataclass
class DomainService:
    """The part of `PublishService` that adds, lists and removes custom domains."""

    database: Database
    dns: DnsChecks
    orchestrator: OrchestratorClient
    settings: PublishSettings
    starter: Starter

    async def AddDomain(self, request: wire.AddDomainRequest, _: Context) -> wire.AddDomainResponse:
        fields.check_id("project_id", request.project_id)
        host = stored_form(request.host)
        may_claim = CALLER.get().scope == "service"
        if not await self._is_repeat(request):
            await self._check_host_is_allowed(host)
            await snapshots.get_app(self.database, request.project_id)  # This raises NOT_FOUND if there is no app.
            if not may_claim and not await has_domain(self.database, request.project_id, host):
                await self._require_proof(request.project_id, host)
                may_claim = True
        deployment = await self.starter.start(Operation.ADD_DOMAIN, request, host=host, may_claim_host=may_claim)
        return wire.AddDomainResponse(deployment=deployment)

    async def _is_repeat(self, request: wire.AddDomainRequest | wire.RemoveDomainRequest) -> bool:
        """A repeated request must get its first deployment again, and change nothing else."""
        fields.check_text("request_id", request.request_id)
        return bool(
            await self.database.run(claims.REQUEST, project_id=request.project_id, request_id=request.request_id)
        )

    async def _check_host_is_allowed(self, host: str) -> None:
        capabilities = await self.orchestrator.get_capabilities()
        if capabilities is None:  # Only the orchestrator knows the domain under which it serves apps.
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "The orchestrator did not answer. Try again shortly.")
        if not capabilities.can_serve_domains:
            raise failed_precondition(
                "Nothing changed, because this back end has no custom domains. The command back end needs "
                "SHIPONCE_DOMAINS_COMMAND, and any other an upgrade. Ask the platform's operator."
            )
        for own in (*capabilities.own_domains, *self.settings.reserved_domains, *self.settings.console_hosts):
            if f".{host}".endswith(f".{own.lower().strip('.')}"):
                raise invalid("host", f"is under {own}, which is the platform's own. Use a domain of yours.")

    async def _require_proof(self, project_id: str, host: str) -> None:
        """Raises a Refusal that names the record to create, unless DNS has it."""
        is_new = await self.database.run(
            routes.ADD_UNVERIFIED,
            project_id=project_id,
            host=host,
            proof=f"shiponce-{secrets.token_hex(16)}",
            limit=route_names.MAX_DOMAINS,
            **entry_parameters(CALLER.get().credential, route=host),
        )
        proofs = await self._read_proofs(project_id)
        if host not in proofs:
            raise failed_precondition(f"This app has {route_names.MAX_DOMAINS} unverified domains. Remove one first.")
        record = proof_record(host, proofs[host])
        problem = ""
        try:
            # A new record cannot exist yet, and asking for it would make DNS servers remember that it does not.
            if not is_new and await self.dns.has_proof(record):
                return
        except DnsUnavailable as error:
            problem = f" {error}"
        message = (
            f"Prove that you control {host}: create a TXT record named {record.name} with the value {record.value}, "
            f"and then add the domain again. A new record can take some minutes to be seen.{problem}"
        )
        raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, message, DomainNotVerified(host=host, record=record))

    async def RemoveDomain(self, request: wire.RemoveDomainRequest, _: Context) -> wire.RemoveDomainResponse:
        fields.check_id("project_id", request.project_id)
        host = stored_form(request.host)
        if await owner_of(self.database, host) != request.project_id and not await self._is_repeat(request):
            entry = entry_parameters(CALLER.get().credential, route=host)
            if await self.database.run(routes.REMOVE_UNVERIFIED, project_id=request.project_id, host=host, **entry):
                return wire.RemoveDomainResponse()
        deployment = await self.starter.start(Operation.REMOVE_DOMAIN, request, host=host)
        return wire.RemoveDomainResponse(deployment=deployment)

    async def ListDomains(self, request: wire.ListDomainsRequest, _: Context) -> wire.ListDomainsResponse:
        fields.check_id("project_id", request.project_id)
        app = await snapshots.get_app(self.database, request.project_id)
        proofs = await self._read_proofs(app.project_id)
        domains = {host: wire.Domain(host=host, state=wire.DOMAIN_STATE_UNVERIFIED) for host in proofs}
        for row in await self.database.run(routes.ROUTES, project_id=app.project_id):
            if not row["is_preview"]:
                is_adding = row["deployment_id"] == app.running_deployment_id
                state = wire.DOMAIN_STATE_ADDING if is_adding else wire.DOMAIN_STATE_ACTIVE
                domains[row["name"]] = wire.Domain(host=row["name"], state=state)
        if domains:
            await asyncio.gather(self._add_certificates(app, domains), self._add_needed_records(app, domains, proofs))
        return wire.ListDomainsResponse(domains=[domains[host] for host in sorted(domains)])

    async def _add_certificates(self, app: App, domains: dict[str, wire.Domain]) -> None:
        served = {domain.host: domain for domain in await self.orchestrator.describe_domains(app.project_id) or ()}
        for host, domain in domains.items():
            if domain.state == wire.DOMAIN_STATE_ACTIVE and host in served:
                domain.url = served[host].url
                domain.certificate.CopyFrom(served[host].certificate)
            elif domain.state == wire.DOMAIN_STATE_ACTIVE:
                domain.certificate.detail = "The orchestrator did not report this host. If that lasts, add it again."

    async def _add_needed_records(self, app: App, domains: dict[str, wire.Domain], proofs: dict[str, str]) -> None:
        target = urlsplit(app.url).hostname

        async def check(domain: wire.Domain) -> None:
            if domain.state == wire.DOMAIN_STATE_UNVERIFIED:
                # It stays listed until the domain is added, since the record alone does not add it.
                domain.needed_records.append(proof_record(domain.host, proofs[domain.host]))
            if not target:
                domain.dns_problem = "The app has no address for DNS to point to yet. Publish it first."
                return
            try:
                domain.needed_records.extend(await self.dns.records_to_reach(domain.host, target))
            except DnsUnavailable as error:
                domain.dns_problem = str(error)

        await asyncio.gather(*map(check, domains.values()))

    async def _read_proofs(self, project_id: str) -> dict[str, str]:
        rows = await self.database.run(routes.UNVERIFIED, project_id=project_id)
        return {row["host"]: row["proof"] for row in rows}


def stored_form(typed: str) -> str:
    """The one spelling under which a host is stored: lower case and ASCII, as browsers send it, with no final dot."""
    try:
        host = idna.encode(typed.strip(), uts46=True).decode().removesuffix(".")
    except UnicodeError:
        host = ""
    route_names.check_host("host", host)
    return host
