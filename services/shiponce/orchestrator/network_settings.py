"""The types of the settings that say what a build's or app's own network may reach."""

import ipaddress
import re
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator
from pydantic_settings import NoDecode

_MAX_ENTRIES = 100


class Destination(NamedTuple):
    """An IP address or range, with one port or, if `port` is 0, all of them."""

    network: str
    port: int = 0


def _entries(text: str) -> list[str]:
    entries = re.findall(r"[^\s,;\"']+", text)
    if len(entries) > _MAX_ENTRIES:
        raise ValueError(f"Give at most {_MAX_ENTRIES} entries")
    return entries


def _is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 1 <= int(text) <= 65535


def _ports(value: object) -> object:
    if not isinstance(value, str):
        return value
    if wrong := [entry for entry in _entries(value) if not _is_port(entry)]:
        raise ValueError(f"{wrong[0]!r} is not a port. Give single numbers from 1 to 65535, such as 5432,6379")
    return [int(entry) for entry in _entries(value)]


def _destination(entry: str) -> Destination:
    with_port = re.fullmatch(r"\[(.*)\](?::(.*))?", entry) or re.fullmatch(r"([^:]*):([^:]*)", entry)
    address, port = with_port.groups() if with_port else (entry, None)
    problem = f"{entry!r} is not an IP address or range. Write each like 10.1.0.0/16, 10.0.0.5:5432 or [fd00::5]:5432"
    if "%" in address or (port is not None and not _is_port(port)):
        raise ValueError(problem)
    try:
        network = ipaddress.ip_network(address, strict=False)
    except ValueError:
        raise ValueError(problem) from None
    if network.is_loopback:
        raise ValueError(f"{entry!r} is on the host's loopback. List its port in SHIPONCE_HOST_PORTS instead")
    return Destination(str(network), int(port or 0))


def _destinations(value: object) -> object:
    return [_destination(entry) for entry in _entries(value)] if isinstance(value, str) else value


PortList = Annotated[list[int], NoDecode, BeforeValidator(_ports)]
Destinations = Annotated[list[Destination], NoDecode, BeforeValidator(_destinations)]
