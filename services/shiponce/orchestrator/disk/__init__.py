"""The back end for one orchestrator with its records on disk. It does the hard parts for any simple `Hosting`."""

from shiponce.orchestrator.disk.backend import open_disk_backend
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job

__all__ = ["Hosting", "Job", "open_disk_backend"]
