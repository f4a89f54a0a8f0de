"""Finds the ports of shiponce's own services and of the apps, which no network may reach. Everything here blocks."""

import json
from collections.abc import Collection
from contextlib import suppress

import psutil

from shiponce.client.connection import is_loopback, split_address
from shiponce.orchestrator.local import listener
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.process_list import all_processes

_ROLES = ("publish", "orchestrator", "console")


def among(ports: Collection[int], settings: OrchestratorSettings) -> set[int]:
    """Returns those of these ports of the host's loopback that must stay closed."""
    if not ports:
        return set()
    others = _split([settings.publish_address, settings.orchestrator_address, settings.gateway_address])
    ours = {split_address(address)[1] for address in [*_listen_addresses(settings), *others]}
    if (https := HttpsSettings.load()).is_on:
        ours.add(https.address(settings)[1])
    return set(ports) & (ours | _of_running_services() | _of_apps(settings))


def of_services_beyond_loopback(settings: OrchestratorSettings) -> set[int]:
    """Returns the ports on which our services may listen at the host's other addresses.

    The gateway is not among them, because there an app may use it as any visitor does.
    """
    return {split_address(address)[1] for address in _listen_addresses(settings) if not is_loopback(address)}


def _of_running_services() -> set[int]:
    """Finds the services that were started with other settings than the orchestrator's, such as a second replica."""
    ports = set()
    for process in all_processes():
        with suppress(psutil.Error):
            words = process.cmdline()
            if words[-2:-1] == ["serve"] and words[-1] in _ROLES and "shiponce" in " ".join(words):
                ports |= {port for _, port in listener.addresses_of(process)}
    return ports


def _of_apps(settings: OrchestratorSettings) -> set[int]:
    """Reads the instances' records, because a build runs in another process than the one that keeps them."""
    ports = set()
    for path in (settings.data_dir / "servers/instances").glob("[!.]*/instance.json"):
        with suppress(OSError, ValueError, KeyError):
            ports.add(json.loads(path.read_bytes())["port"])
    return ports


def _listen_addresses(settings: OrchestratorSettings) -> list[str]:
    return _split([*map(settings.listen_address, _ROLES), settings.metrics_address, settings.service_addresses])


def _split(values: list[str | None]) -> list[str]:
    """Returns the addresses in these settings, each of which may be unset or list several with commas."""
    return [address.strip() for text in values if text for address in text.split(",")]
