"""Describes a network. The field names are part of the format of a keeper's `launch` file, so they must stay."""

from dataclasses import dataclass, field
from typing import Any, Self

# Every network has the same addresses. They are not the host's own, so that the host's remain reachable.
OWN_ADDRESSES = ("169.254.73.1", "fd73:6869:706f::1")
ROUTER_ADDRESSES = ("169.254.73.2", "fe80::1")
# pasta passes DNS queries for these addresses to the resolver on the host's loopback.
DNS_ADDRESSES = ("169.254.73.53", "fd73:6869:706f::53")
DNS_PORT = 53


@dataclass(frozen=True)
class Inbound:
    """How the gateway's connections reach a server."""

    host_port: int  # The port of the host's loopback to which the gateway connects.
    given_port: int  # The value of $PORT.
    is_declared: bool  # True if shiponce.toml sets `port`. No other port is then considered.
    exposed_ports: list[int]  # The image's EXPOSE instructions.
    # For this long after the network starts, requests go to no port but `given_port` and the exposed ones.
    guess_after_seconds: float = 0


@dataclass(frozen=True)
class NetworkSpec:
    """Everything that is needed to start one network."""

    programs: dict[str, str]  # The paths of pasta, unshare, nsenter and, if there are firewall rules, nft.
    host_ports: list[int] = field(default_factory=list)  # The open TCP ports of the host's loopback.
    resolvers: list[str] = field(default_factory=list)  # The host's DNS resolvers that are on its loopback.
    firewall: str = ""  # The rules for nft, if any.
    # The command prefix that enters rootless podman's user namespace, which must own a container's network.
    rootless_prefix: list[str] = field(default_factory=list)
    inbound: Inbound | None = None  # This is None for a build or a release step.

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        inbound = fields.get("inbound")
        return cls(**{**fields, "inbound": inbound and Inbound(**inbound)})


def for_family_of(address: str, pair: tuple[str, str]) -> str:
    """Returns the IPv4 or the IPv6 member of a pair of addresses, whichever is of the same family as `address`."""
    return pair[":" in address]
