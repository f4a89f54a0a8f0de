"""Asks DNS whether a custom domain's owner has created the records that it needs."""

import asyncio
from collections.abc import Sequence

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver

from shiponce.client.connection import split_address
from shiponce.v1.domains_pb2 import DnsRecord

LOOKUP_SECONDS = 2.5


class DnsUnavailable(Exception):
    """DNS gave no answer, so it is not known whether a record exists. The message is for the caller."""


def proof_record(host: str, proof: str) -> DnsRecord:
    return DnsRecord(type="TXT", name=f"_shiponce.{host}", value=proof)


class DnsChecks:
    """Looks records up afresh each time. Any of its methods may raise DnsUnavailable."""

    def __init__(self, servers: Sequence[str]) -> None:
        self._servers = [dns.nameserver.Do53Nameserver(*split_address(server)) for server in servers]

    async def has_proof(self, record: DnsRecord) -> bool:
        return f'"{record.value}"' in await self._look_up(record.name, "TXT")

    async def records_to_reach(self, host: str, target: str) -> list[DnsRecord]:
        """The records that would lead the visitors of `host` to `target`. There are none if they get there already."""
        found, wanted = await asyncio.gather(self._addresses(host), self._addresses(target))
        # Comparing addresses also accepts the records that some DNS providers offer in place of a CNAME.
        if found & wanted:
            return []
        if wanted and (_is_local(target) or await self._is_top_of_a_zone(host)):
            return [DnsRecord(type=kind, name=host, value=address) for kind, address in sorted(wanted)]
        return [DnsRecord(type="CNAME", name=host, value=target)]

    async def _is_top_of_a_zone(self, host: str) -> bool:
        """A name such as example.com or example.co.uk has records that DNS does not allow beside a CNAME."""
        return host.count(".") == 1 or (
            not await self._look_up(host, "CNAME") and bool(await self._look_up(host, "SOA"))
        )

    async def _addresses(self, host: str) -> set[tuple[str, str]]:
        """Returns pairs of a record type and an address."""
        if _is_local(host):
            return {("A", "127.0.0.1")}
        version_4, version_6 = await asyncio.gather(self._look_up(host, "A"), self._look_up(host, "AAAA"))
        return {("A", address) for address in version_4} | {("AAAA", address) for address in version_6}

    async def _look_up(self, name: str, record_type: str) -> list[str]:
        try:
            resolver = dns.asyncresolver.Resolver(configure=not self._servers)
            if self._servers:
                resolver.nameservers = self._servers
            answer = await resolver.resolve(f"{name}.", record_type, lifetime=LOOKUP_SECONDS)
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            return []
        except dns.exception.DNSException as error:
            # The error's own text names our DNS servers, so only its type is passed on.
            raise DnsUnavailable(f"DNS gave no answer for {name} ({type(error).__name__}).") from error
        return [record.to_text() for record in answer]


def _is_local(host: str) -> bool:
    """Browsers send these names to their own machine, and DNS does not have them."""
    return host.rpartition(".")[2] == "localhost"
