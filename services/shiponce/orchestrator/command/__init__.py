"""The `command` back end: builds, releases and removes with the operator's own commands."""

from contextlib import AbstractAsyncContextManager, nullcontext

from shiponce.orchestrator.backend import Backend
from shiponce.orchestrator.command.hosting import CommandHosting
from shiponce.orchestrator.command.settings import load_commands
from shiponce.orchestrator.disk import open_disk_backend
from shiponce.orchestrator.settings import OrchestratorSettings


def open_backend(settings: OrchestratorSettings) -> AbstractAsyncContextManager[Backend]:
    return open_disk_backend(settings, nullcontext(CommandHosting(settings, load_commands(settings))))
