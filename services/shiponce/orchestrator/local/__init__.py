"""The `local` back end: builds in a sandbox on this host, runs servers under supervisord, and serves through Caddy.

The imports are inside the functions because every running app has a `keeper` process, which imports this package and
must use little memory.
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
    """Stops the builds, gateway and apps of this data folder. Stop its orchestrator first. This function blocks."""
    from shiponce.orchestrator.disk import leftovers
    from shiponce.orchestrator.limits import hierarchy
    from shiponce.orchestrator.local import daemons, gateway, images, supervisor

    daemons.end_stale(data_dir)
    leftovers.kill_all(data_dir / "apps")
    images.clear_builds(data_dir)
    gateway.stop(data_dir)  # The gateway stops first, so that it never routes to a port that an app has given up.
    supervisor.stop_all(data_dir)
    hierarchy.remove_all(data_dir)
