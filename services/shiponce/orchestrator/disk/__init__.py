"""A back end for a single orchestrator that keeps its state in the data folder.

It implements fences, repeated calls, logs and crash recovery. A `Hosting` supplies the build, release and removal.
"""

from shiponce.orchestrator.disk.backend import open_disk_backend
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job

__all__ = ["Hosting", "Job", "open_disk_backend"]
