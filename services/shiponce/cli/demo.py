"""`shiponce demo`: publishes an app three times at once, and fails unless that gives one build and one live site."""

import secrets
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import httpx2

from shiponce.cli.dev import warn
from shiponce.client import Client, Deployment, Result, ShiponceError, Source, safe_text, state_name
from shiponce.dev import stack
from shiponce.dev.postgres import unused_port
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_SUCCEEDED

_APP = Path(stack.__file__).with_name("demo_app")
_CALLERS = ("button", "second tab", "agent")
_BUILD_SECONDS = 300


@click.command("demo")
def command() -> None:
    """Publish a bundled app three times at once.

    It starts the real services in a temporary folder, shows that one build runs, fetches the page, and stops them.
    """
    stack.interrupt_on_signals()
    settings = OrchestratorSettings.load()
    addresses = _choose_addresses()
    _heading("Starting the database, the gateway and both services")
    with (
        _temporary_folder(settings.data_dir) as folder,
        stack.run(folder, addresses, warn, allows_https=False) as local,
    ):
        # A database of the user's own keeps the apps of earlier runs, so there each run needs a new name.
        app = "hello" if local.database else f"hello-{secrets.token_hex(3)}"
        try:
            with Client(local.address, token=local.token) as client:
                deployment = _print_log(client, _publish_three_times(client, app, client.upload(_APP)))
                _require(len(list(client.deployments(app))) == 1, "the app has more than one deployment")
            _fetch_page(deployment.url, f"{app}.{settings.app_domain}", addresses["gateway"])
        except (ShiponceError, httpx2.HTTPError, TimeoutError) as error:
            raise _demo_error(str(error)) from error
    click.secho("\nThree presses, one build, one live site. Everything is stopped again.", fg="green", bold=True)
    click.echo("To publish an app of your own, start `shiponce dev`, and run `shiponce publish` in the app's folder.")


def _publish_three_times(client: Client, app: str, source: Source) -> str:
    _heading("Three callers press Publish at once")
    barrier = threading.Barrier(len(_CALLERS), timeout=60)

    def publish(caller: str) -> Result:
        barrier.wait()
        return client.publish(app, source, slug=app, requested_by=caller)

    with ThreadPoolExecutor(len(_CALLERS)) as threads:
        results = list(threads.map(publish, _CALLERS))
    for caller, result in zip(_CALLERS, results, strict=True):
        answer, colour = ("started", "green") if result.started else ("already publishing", "yellow")
        click.echo(f"  {caller:<12}{click.style(answer.ljust(20), fg=colour)}{result.deployment_id}")
    _require(sum(result.started for result in results) == 1, "exactly one caller should have started")
    _require(len({result.deployment_id for result in results}) == 1, "the callers were given different deployments")
    return results[0].deployment_id


def _print_log(client: Client, deployment_id: str) -> Deployment:
    _heading("One build runs, with one numbered log")
    sequences = []
    for event in client.watch(deployment_id, timeout=_BUILD_SECONDS):
        sequences.append(event.sequence)
        if event.HasField("state_change"):
            text = click.style(state_name(event.state_change.state).upper(), bold=True)
        else:
            text = f"  {safe_text(event.log_line.text)}"
        click.echo(f"{click.style(f'{event.sequence:>4}', dim=True)}  {text}")
    deployment = client.get_deployment(deployment_id)
    _require(
        deployment.state == DEPLOYMENT_STATE_SUCCEEDED, safe_text(deployment.failure.message) or "it was cancelled"
    )
    _require(sequences == list(range(1, deployment.last_sequence + 1)), "the log has a gap or a repeat")
    return deployment


def _fetch_page(url: str, host: str, gateway: str) -> None:
    _heading(f"GET {url}")
    # Browsers and curl resolve *.localhost, but the C library does not.
    page = httpx2.get(f"http://{gateway}/", headers={"Host": host}, trust_env=False, timeout=60)
    for line in [f"{page.status_code} {page.reason_phrase}", *page.text.splitlines()]:
        click.echo(f"  {safe_text(line)}")
    _require(page.is_success and "Built at 2" in page.text, "the gateway did not serve the page that was built")


def _choose_addresses() -> dict[str, str]:
    """Uses each address that the user has set, if it is free. The rest get unused ports, so `shiponce dev` can run."""
    addresses: dict[str, str] = {}
    for name, address in stack.configured_addresses(only_if_set=True).items():
        if address and stack.listening_problem(address):
            warn(f"{address} is not free, so the demo's {name} takes another port.")
            address = ""
        while not address or address in addresses.values():
            address = f"127.0.0.1:{unused_port()}"
        addresses[name] = address
    return addresses


@contextmanager
def _temporary_folder(data_dir: Path) -> Iterator[Path]:
    """Makes a temporary folder inside the data folder, so that `shiponce down` finds what a killed demo left behind."""
    stack.create_folder(data_dir, "demos")
    with tempfile.TemporaryDirectory(prefix="", dir=data_dir / "demos") as folder:
        yield Path(folder)


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _require(condition: bool, failure_reason: str) -> None:
    if not condition:
        raise _demo_error(failure_reason)


def _demo_error(reason: str) -> SetupError:
    return SetupError(f"The demo failed: {reason}\nTo keep the services' logs, use `shiponce dev` and publish {_APP}.")
