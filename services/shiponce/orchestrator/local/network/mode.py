"""Decides, as the orchestrator starts, whether builds and apps get networks of their own."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import structlog
from pydantic import BaseModel, ValidationError

from shiponce import programs
from shiponce.orchestrator.disk import files
from shiponce.orchestrator.local.network import own_ports
from shiponce.orchestrator.local.network.namespace import Network
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError

# A data folder has this file unless it was made before apps had networks, and its operator has not opted in since.
_MARKER = "own-networks"
_REPORT = "network.json"
_SHARED = "Builds and apps share the host's network, so they can reach its loopback and each other"
_OPT_IN = "To give each its own, set SHIPONCE_NETWORK=isolated."
_NEEDS = "Networks need Linux, user namespaces, and a /dev/net/tun that the orchestrator's user can open."
OLD_FOLDER_WARNING = f"{_SHARED}, because an earlier version made this data folder. {_OPT_IN}"


class Report(BaseModel):
    """What an orchestrator found as it started. `doctor` shows this, as its own user and settings may differ."""

    is_isolated: bool = False
    is_strict: bool = False
    open_ports: list[int] = []
    warnings: list[str] = []

    @classmethod
    def read(cls, data_dir: Path) -> "Report | None":
        try:
            return cls.model_validate_json((data_dir / _REPORT).read_bytes())
        except (OSError, ValidationError):
            return None


def open_networks(settings: OrchestratorSettings) -> Networks:
    """Call this before the orchestrator stores anything else in the data folder. It blocks."""
    networks, report = choose(settings)
    for warning in report.warnings:
        structlog.get_logger().warning(warning)
    has_opted_in = settings.network in ("isolated", "strict")
    with suppress(OSError):  # The orchestrator must start on a full disk.
        (settings.data_dir / _REPORT).unlink(missing_ok=True)
        if has_opted_in or not is_from_before_networks(settings.data_dir):
            (settings.data_dir / _MARKER).touch()
        files.write_durably(settings.data_dir / _REPORT, report.model_dump_json().encode())
    return networks


def choose(settings: OrchestratorSettings) -> tuple[Networks, Report]:
    """Finds pasta and tries a network, and so blocks. Raises SetupError if isolation is asked for and cannot work."""
    if settings.network == "host":
        return Networks(settings), Report(warnings=[f"{_SHARED}, because SHIPONCE_NETWORK is host. {_OPT_IN}"])
    if settings.network == "auto" and is_from_before_networks(settings.data_dir):
        return Networks(settings), Report(warnings=[OLD_FOLDER_WARNING])
    try:
        found, warnings = _find_programs(settings)
        networks = Networks(settings, found)
        _try_a_network(networks)
    except (SetupError, OSError, subprocess.SubprocessError) as error:
        if settings.network != "auto":
            raise SetupError(
                f"SHIPONCE_NETWORK is {settings.network}, but builds and apps cannot have networks of their own here: "
                f"{error}\n{_NEEDS} If you trust everyone who can publish, set SHIPONCE_NETWORK=host."
            ) from error
        warning = f"{_SHARED}, because networks of their own do not work here: {error}\n{_NEEDS}"
        return Networks(settings), Report(warnings=[warning])
    is_strict = settings.network == "strict"
    if settings.allowed_networks and not is_strict:
        warnings.append("SHIPONCE_ALLOWED_NETWORKS has no effect, as it applies only if SHIPONCE_NETWORK is strict.")
    refused = own_ports.among(networks.listed_ports, settings)
    warnings += [
        f"Port {port} of the host stays closed, as it is shiponce's or an app's. Take it out of SHIPONCE_HOST_PORTS, "
        "or out of the proxy and package index settings."
        for port in sorted(refused)
    ]
    open_ports = sorted(networks.listed_ports - refused)
    return networks, Report(is_isolated=True, is_strict=is_strict, open_ports=open_ports, warnings=warnings)


def is_from_before_networks(data_dir: Path) -> bool:
    has_been_used = (data_dir / "gateway").exists() or any(data_dir.glob("apps/*/artifacts"))
    return has_been_used and not (data_dir / _MARKER).exists()


def _find_programs(settings: OrchestratorSettings) -> tuple[dict[str, str], list[str]]:
    """Returns the path of each program, and a warning if one is missing that networks can do without."""
    if sys.platform != "linux":
        raise SetupError("This is not Linux.")
    found = {name: _installed(name, "util-linux") for name in ("unshare", "nsenter")}
    found["pasta"] = str(programs.find("pasta"))
    if settings.network == "strict":
        found["nft"] = _installed("nft", "nftables")
    elif reachable := own_ports.of_services_beyond_loopback(settings):
        try:
            found["nft"] = _installed("nft", "nftables")
        except SetupError as error:
            ports = ", ".join(map(str, sorted(reachable)))
            return found, [f"Apps can reach shiponce at the host's own addresses (port {ports}), because {error}"]
    return found, []


def _installed(name: str, package: str) -> str:
    if path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/bin", "/usr/sbin", "/sbin"])):
        return path
    raise SetupError(f"`{name}` is not installed. Install {package}.")


def _try_a_network(networks: Networks) -> None:
    with Network(networks.plan({}).spec) as network:
        network.start()
        trial = subprocess.run(network.wrap(["/bin/sh", "-c", ":"]), capture_output=True, env={}, timeout=60)
    if trial.returncode:
        raise SetupError(trial.stderr.decode(errors="replace").strip())
