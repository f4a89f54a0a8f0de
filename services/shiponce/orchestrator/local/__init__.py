"""The `local` back end: builds in a sandbox on this host, and serves apps through Caddy."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from shiponce.orchestrator.backend import Backend
from shiponce.orchestrator.disk import open_disk_backend
from shiponce.orchestrator.disk.processes import kill_jobs
from shiponce.orchestrator.disk.records import unended_jobs
from shiponce.orchestrator.local import gateway
from shiponce.orchestrator.local.hosting import open_hosting
from shiponce.orchestrator.settings import OrchestratorSettings


def open_backend(settings: OrchestratorSettings) -> AbstractAsyncContextManager[Backend]:
    return open_disk_backend(settings, open_hosting(settings))


def shut_down(data_dir: Path) -> None:
    """Stops what an orchestrator, itself stopped, left running from this data folder. Blocks."""
    kill_jobs(unended_jobs(data_dir / "apps"))
    gateway.stop(data_dir)
