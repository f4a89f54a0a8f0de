"""An orchestrator that kills itself with SIGKILL at the point that its argument names.

The point is "before" or "after", and a method of LocalHosting or, as in "Restore._unpack", of an import. At "before
copy" it only suspends itself, once an export has paused the app.
"""

import asyncio
import os
import signal
import sys

from shiponce.orchestrator.local.data import archive
from shiponce.orchestrator.local.data.restore import Restore
from shiponce.orchestrator.local.hosting import LocalHosting
from shiponce.orchestrator.server import serve
from shiponce.orchestrator.settings import OrchestratorSettings

if sys.argv[1] == "before copy":
    archive.write = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
elif point := sys.argv[1]:
    when, method = point.split()
    owner, method = (Restore if "." in method else LocalHosting), method.rpartition(".")[2]
    original = getattr(owner, method)

    async def die(self, *arguments):
        if when == "after":
            await original(self, *arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, method, die)
asyncio.run(serve(OrchestratorSettings.load()))
