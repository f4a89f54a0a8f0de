"""Writes the nftables rules of a network. They are loaded inside it, and change nothing on the host."""

import ipaddress
from collections.abc import Iterable

import psutil

from shiponce.orchestrator.local.network import own_ports, spec
from shiponce.orchestrator.network_settings import Destination
from shiponce.orchestrator.settings import OrchestratorSettings

_CLOSED_WHEN_STRICT = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),  # Private.
    *("169.254.0.0/16", "fe80::/10"),  # Link-local, where most clouds have their metadata service.
    *("100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "168.63.129.16"),  # Used inside carriers, VPNs and clouds.
    *("0.0.0.0/8", "224.0.0.0/3", "ff00::/8"),  # This network, multicast and broadcast.
    *("::/96", "::ffff:0:0/96", "64:ff9b:1::/48", "2002::/16"),  # IPv6 forms of IPv4 addresses.
)
_NAT64 = ipaddress.IPv6Address("64:ff9b::")  # An IPv6-only host reaches IPv4 addresses through this prefix.


def rules(settings: OrchestratorSettings, resolvers: Iterable[str]) -> str:
    """Closes our services' ports on the host's addresses and, with `strict`, all that is not public or allowed."""
    addresses = _host_addresses()
    lines = ['oif "lo" accept', "icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert } accept"]
    if service_ports := own_ports.of_services_beyond_loopback(settings):
        ports = ", ".join(map(str, sorted(service_ports)))
        lines += [f"{_to(address)} tcp dport {{ {ports} }} goto refuse" for _, address in addresses]
    if settings.network == "strict":
        name_servers = [Destination(address, spec.DNS_PORT) for address in (*resolvers, *spec.DNS_ADDRESSES)]
        for network, port in (*name_servers, *settings.allowed_networks):
            lines.append(f"{_to(network)} {f'meta l4proto {{ tcp, udp }} th dport {port} ' if port else ''}accept")
        # The host's own addresses are closed even if they are public, as its firewall trusts connections from itself.
        # An address on lo is left to the ranges: it is put there to serve everyone, as behind a load balancer.
        closed = [*_CLOSED_WHEN_STRICT, *(address for interface, address in addresses if interface != "lo")]
        closed += [_through_nat64(network) for network in closed if ":" not in network]
        lines += [f"{_to(network)} goto refuse" for network in closed]
    return "\n".join(
        [
            "table inet shiponce {",
            "chain refuse {\nmeta l4proto tcp reject with tcp reset\nreject\n}",
            "chain output {\ntype filter hook output priority 0;",
            *lines,
            "}\n}\n",
        ]
    )


def _to(network: str) -> str:
    return f"{'ip6' if ':' in network else 'ip'} daddr {network}"


def _through_nat64(network: str) -> str:
    parsed = ipaddress.IPv4Network(network)
    return f"{_NAT64 + int(parsed.network_address)}/{96 + parsed.prefixlen}"


def _host_addresses() -> list[tuple[str, str]]:
    """Returns each IP address of the host that is not a loopback address, after the name of its interface."""
    return [
        (interface, address)
        for interface, found in psutil.net_if_addrs().items()
        for each in found
        if each.family != psutil.AF_LINK
        and not ipaddress.ip_address(address := each.address.partition("%")[0]).is_loopback
    ]
