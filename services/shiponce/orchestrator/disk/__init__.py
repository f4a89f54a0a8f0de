"""A back end for a single orchestrator that keeps its state in the data folder.

It implements fences, repeated calls, logs and crash recovery. A `Hosting` supplies the build, release and removal.

To follow one job, read `backend`, `runner` and `records`. Most of the other modules fall into these groups:

hosting, job                        what a Hosting implements, and what it is given
job_workers, worker                 the orchestrator's side of the processes that run builds and copy output
worker_main, idleness               the code that runs inside those processes, which `fork_server` starts
new_jobs, outcomes, log, retention  a job's record, result and log, and deleting them when they are old
recovery, leftovers, sealing        going on after a restart, and ending what cannot go on
slugs, domains, previews            giving each name one owner, and removing previews
erasure, listing                    erasing an app's data in a purge, and describing every app
full_disk, reserve, space_monitor   failing work, and still saving records, when the disk is full
"""

from shiponce.orchestrator.disk.backend import open_disk_backend
from shiponce.orchestrator.disk.hosting import Hosting
from shiponce.orchestrator.disk.job import Job

__all__ = ["Hosting", "Job", "open_disk_backend"]
