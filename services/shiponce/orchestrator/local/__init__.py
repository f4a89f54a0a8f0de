"""The `local` back end: builds in a sandbox on this host, runs servers under supervisord, and serves through Caddy.

Imports are late here, because each running app's keeper is in this package and must stay small.
"""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shiponce.orchestrator.backend import Backend
    from shiponce.orchestrator.settings import OrchestratorSettings


def open_backend(settings: "OrchestratorSettings") -> AbstractAsyncContextManager["Backend"]:
    from shiponce.orchestrator.disk import open_disk_backend
    from shiponce.orchestrator.local.hosting import open_hosting

    return open_disk_backend(settings, open_hosting(settings))


def shut_down(data_dir: Path) -> None:
    """Stops what an orchestrator, itself stopped, left running from this data folder. Blocks."""
    from shiponce.orchestrator.disk.processes import kill_jobs
    from shiponce.orchestrator.disk.records import unended_jobs
    from shiponce.orchestrator.local import gateway, images, supervisor

    kill_jobs(unended_jobs(data_dir / "apps"))
    images.clear_builds(data_dir)
    gateway.stop(data_dir)  # First, so that no route outlives the app that holds its port.
    supervisor.stop_all(data_dir)
