"""An orchestrator that kills itself with SIGKILL at the point that its argument names."""

import asyncio
import os
import signal
import sys

from shiponce.orchestrator.local.hosting import LocalHosting
from shiponce.orchestrator.server import serve
from shiponce.orchestrator.settings import OrchestratorSettings

if point := sys.argv[1]:
    when, method = point.split()
    original = getattr(LocalHosting, method)

    async def die(self, job):
        if when == "after":
            await original(self, job)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(LocalHosting, method, die)
asyncio.run(serve(OrchestratorSettings.load()))
