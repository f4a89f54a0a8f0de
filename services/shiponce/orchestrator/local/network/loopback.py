"""Decides which ports of the host's loopback a build or app may reach, and what its log says about the others."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from shiponce.orchestrator.local import ports
from shiponce.orchestrator.local.network import named_ports, own_ports
from shiponce.orchestrator.settings import OrchestratorSettings

_MAX_NAMED_PORTS = 20
_WEB_SCHEMES = ("http://", "https://", "ws://", "wss://")


class Access(NamedTuple):
    """The open ports, and the lines for the deployment's log."""

    ports: list[int]
    notes: list[str]


def decide(
    settings: OrchestratorSettings, listed: Collection[int], variables: Mapping[str, str], apps_own: Collection[int]
) -> Access:
    """`listed` has the ports that the operator has opened, and `apps_own` those that the app is known to listen on.

    A port is opened by listening on it inside the network, so it cannot be both open and the app's. This blocks.
    """
    named = {port: name for port, name in named_ports.in_variables(variables).items() if port not in apps_own}
    reserved = own_ports.among({*listed, *named}, settings)
    opened = set(listed) - reserved - set(apps_own)
    notes = [
        f"Port {port} is this app's own, so it cannot reach that port of the host."
        for port in sorted(set(listed) & set(apps_own))
    ]
    for port, name in list(named.items())[:_MAX_NAMED_PORTS]:
        subject = f"{name} names port {port} of localhost"
        if port in opened:
            continue
        if port in reserved:
            notes.append(f"{subject}. On the host, that port is shiponce's or another app's, and is never opened.")
        elif not settings.open_named_ports or settings.network == "strict":
            notes.append(
                f"{subject}, which here is the app's own. If it means the host's port, the platform's operator can "
                f"open that by adding {port} to SHIPONCE_HOST_PORTS."
            )
        elif _may_be_the_apps_own(variables[name], port):
            notes.append(
                f"{subject}, which may be where the app itself listens, so it is left for the app. To reach that port "
                f"of this machine, add {port} to SHIPONCE_HOST_PORTS."
            )
        else:
            opened.add(port)
            notes.append(f"{subject}, so that port of this machine is open to the app.")
    if len(named) > _MAX_NAMED_PORTS:
        notes.append(f"The variables name over {_MAX_NAMED_PORTS} ports. Open the others with SHIPONCE_HOST_PORTS.")
    return Access(sorted(opened), notes)


def _may_be_the_apps_own(value: str, port: int) -> bool:
    """BASE_URL=http://localhost:3000 or BIND=0.0.0.0:8000 often names the fixed port that the app is about to take."""
    value = value.strip().lower()
    if value.startswith(("0.0.0.0", "[::]")):
        return True  # A server listens on these addresses, and a client rarely connects to them.
    return (value.startswith(_WEB_SCHEMES) or "://" not in value) and ports.is_free(port)
