"""What `shiponce doctor` reports about the networks of builds and apps."""

import json
from contextlib import suppress
from pathlib import Path

from shiponce.dev import running
from shiponce.orchestrator.local.network import app_port, mode

_MAX_SLUGS = 10


def read_report(data_dir: Path) -> mode.Report | None:
    """Returns None if there is nothing to say, as no orchestrator runs from this folder. This function blocks."""
    report = mode.Report.read(data_dir) if running.find(data_dir, "orchestrator") else None
    if not report and mode.is_from_before_networks(data_dir):
        return mode.Report(warnings=[mode.OLD_FOLDER_WARNING])
    if report and report.is_isolated and (slugs := _on_hosts_network(data_dir)):
        names = ", ".join(slugs[:_MAX_SLUGS]) + (f" and {len(slugs) - _MAX_SLUGS} more" if slugs[_MAX_SLUGS:] else "")
        report.warnings.append(f"Some apps still share the host's network: {names}. Publish each again.")
    return report


def describe(report: mode.Report) -> str:
    if report.warnings:
        return " ".join(report.warnings)
    ports = ", ".join(map(str, report.open_ports)) or "none"
    closed = " Private and link-local addresses are closed." if report.is_strict else ""
    return f"Each build and app has its own. Open ports of the host's loopback: {ports}.{closed}"


def _on_hosts_network(data_dir: Path) -> list[str]:
    slugs = set()
    for pid_file in (data_dir / "servers/instances").glob("*/pid"):
        with suppress(OSError, ValueError):
            record = json.loads(pid_file.with_name("instance.json").read_bytes())
            if record.get("drain_until") is None and not app_port.Seen.read(pid_file.parent):
                slugs.add(record["slug"])
    return sorted(slugs)
