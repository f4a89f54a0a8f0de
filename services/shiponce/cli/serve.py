"""`shiponce serve`: one service in the foreground. Each imports only its own code."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import click
import uvloop

from shiponce import logs, open_files, privileges, telemetry
from shiponce.dev import running
from shiponce.settings import Settings

S = TypeVar("S", bound=Settings)


@click.group("serve")
def command() -> None:
    """Run one service, set up by SHIPONCE_* variables."""


@command.command()
def publish() -> None:
    """Run one Publish replica.

    Needs SHIPONCE_DATABASE_URL, SHIPONCE_TOKEN and SHIPONCE_ORCHESTRATOR_TOKEN. On SIGTERM it hands its running
    deployments to another replica.
    """
    from shiponce.publish.server import serve
    from shiponce.publish.settings import PublishSettings

    _run("publish", serve, PublishSettings.load())


@command.command()
def orchestrator() -> None:
    """Run the orchestrator, which builds and releases.

    Needs SHIPONCE_ORCHESTRATOR_TOKEN. The gateway and live apps outlive it: `shiponce down` stops them.
    """
    from shiponce.orchestrator.server import serve
    from shiponce.orchestrator.settings import OrchestratorSettings

    _run("orchestrator", serve, OrchestratorSettings.load())


@command.command()
def console() -> None:
    """Run the web console.

    It calls SHIPONCE_PUBLISH_ADDRESS with the token of whoever signs in, and needs none of its own.
    """
    from shiponce.console.server import serve
    from shiponce.console.settings import ConsoleSettings

    _run("console", serve, ConsoleSettings.load())


def _run(role: str, serve: Callable[[S], Coroutine[Any, Any, None]], settings: S) -> None:
    privileges.keep_from_children()
    logs.configure()
    open_files.raise_limit()
    with running.recorded(settings.data_dir, role), telemetry.exported(role, settings):
        uvloop.run(serve(settings))
