"""The checks of `shiponce doctor`. Each returns what it found, or raises a SetupError that says what to fix."""

import asyncio
import hashlib
import io
import secrets
from collections.abc import Awaitable
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

import grpc
import psutil

from shiponce import disk_space
from shiponce.client import AsyncClient, ShiponceError, connection
from shiponce.client.target import find_target
from shiponce.dev import credentials, domain_checks, health, network_check, running
from shiponce.dev.service import is_listening
from shiponce.orchestrator import backend
from shiponce.orchestrator.command.settings import load_commands
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.limits import hierarchy
from shiponce.orchestrator.local.https import checks as https_checks
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.publish.schema_setup import prepare_schema
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.connections import DatabaseUnavailable, is_pooled, session
from shiponce.publish.store.migrations import MigrationsPending
from shiponce.sources.store import SourceStore, StoreError
from shiponce.v1.orchestrator_pb2 import GetOutputRequest
from shiponce.v1.orchestrator_pb2_grpc import OrchestratorServiceStub

CHECK_SECONDS = 20


class Verdict(StrEnum):
    """How a check turned out. Only PROBLEM makes `shiponce doctor` exit with an error."""

    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(NamedTuple):
    """One line of the report: what was checked, how it turned out, and what to do about it."""

    subject: str
    verdict: Verdict
    message: str


CheckResult = tuple[Verdict, str]


async def check_all() -> list[Finding]:
    """Runs every check on the set-up that the environment describes, or on the running `shiponce dev`."""
    try:
        publish, orchestrator = PublishSettings.load(), OrchestratorSettings.load()
    except SetupError as error:
        return [Finding("settings", Verdict.PROBLEM, str(error))]
    if running.find(publish.data_dir, "dev"):
        publish = publish.model_copy(update=credentials.missing_from(publish, publish.data_dir))
    # The store is checked first, because obstore's threads can abort a process that exits right after an async call.
    store = await _run_check("source store", _check_source_store(publish))
    checks = {
        "database": _check_database(publish),
        "publish": _check_publish(),
        "orchestrator": _check_orchestrator(publish),
        "back end": _check_backend(orchestrator),
        "limits": asyncio.to_thread(check_limits, orchestrator),
        "network": asyncio.to_thread(_check_network, orchestrator),
        "https": asyncio.to_thread(_check_https, orchestrator),
        "dns": _check_dns(publish),
        "disk": _check_disk(orchestrator),
    }
    found = [store, *await asyncio.gather(*(_run_check(subject, check) for subject, check in checks.items()))]
    if not publish.secret_key:
        advice = "Variables and project tokens are refused until SHIPONCE_SECRET_KEY is set."
        return [Finding("settings", Verdict.WARNING, advice), *found]
    return [Finding("settings", Verdict.OK, "They are valid."), *found]


async def _run_check(subject: str, check: Awaitable[CheckResult]) -> Finding:
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            return Finding(subject, *await check)
    except TimeoutError:
        return Finding(subject, Verdict.PROBLEM, f"No answer in {CHECK_SECONDS} s. Check its address and the network.")
    except (SetupError, ShiponceError, DatabaseUnavailable, ValueError) as error:
        return Finding(subject, Verdict.PROBLEM, str(error))


async def _check_database(settings: PublishSettings) -> CheckResult:
    if not settings.database_url:
        return Verdict.SKIPPED, "SHIPONCE_DATABASE_URL is not set. `shiponce dev` runs a database of its own."
    warnings = []
    try:
        await prepare_schema(settings, apply=False, wait_seconds=0)
    except MigrationsPending:
        if not settings.migrate_at_start:
            raise
        warnings.append("Its schema is not up to date: run `shiponce migrate`, or start a replica.")
    async with session(settings.database_url) as database:
        version = database.get_server_version().major
        for name in ("fsync", "synchronous_commit"):
            if await database.fetchval("SELECT current_setting($1)", name) == "off":
                raise SetupError(f"{name} is off, so a crash can lose commits that watchers saw. Turn it on.")
        if await database.fetchval("SELECT pg_is_in_recovery()"):
            raise SetupError("It is a read-only standby. Point SHIPONCE_DATABASE_URL at the primary.")
    listen_url = settings.database_listen_url or settings.database_url
    async with session(listen_url) as listener:
        if await is_pooled(listen_url, listener):
            warnings.append("Behind a pooler, replicas poll. A direct SHIPONCE_DATABASE_LISTEN_URL is faster.")
    return (Verdict.WARNING, " ".join(warnings)) if warnings else (Verdict.OK, f"PostgreSQL {version}, durable.")


async def _check_source_store(settings: PublishSettings) -> CheckResult:
    store, probe = SourceStore(settings.source_store_url), secrets.token_bytes(32)
    digest = f"sha256:{hashlib.sha256(probe).hexdigest()}"
    try:
        await store.put(digest, io.BytesIO(probe))
        await store.fetch(digest, io.BytesIO())
        await store.delete(digest)
    except StoreError as error:
        raise SetupError(
            f"{error}. Check SHIPONCE_SOURCE_STORE, and that its credentials may write, read and delete."
        ) from error
    return Verdict.OK, f"{settings.source_store_url} can be written and read."


async def _check_disk(settings: OrchestratorSettings) -> CheckResult:
    if not settings.data_dir.is_dir():
        return Verdict.SKIPPED, f"There is no data folder at {settings.data_dir}."
    room, advice = disk_space.room_in(settings.data_dir), "Delete apps or other files, or enlarge it."
    if await asyncio.to_thread(disk_space.is_full, settings.data_dir):
        raise SetupError(f"The disk of {settings.data_dir} is full, with {room}, so deployments fail. {advice}")
    if room.is_low:
        return Verdict.WARNING, f"The disk of {settings.data_dir} has only {room}. {advice}"
    return Verdict.OK, f"The data folder's disk has {room}."


async def _check_publish() -> CheckResult:
    target = find_target(address=None, token=None, retry_seconds=0, reconnect_seconds=0, has_channel=False)
    await health.check("publish", target.address)
    async with AsyncClient(retry_seconds=0) as client:
        await client.list_apps(page_size=1)
    return Verdict.OK, "It answers, takes the token and reaches its database."


async def _check_orchestrator(settings: PublishSettings) -> CheckResult:
    if not settings.orchestrator_token:
        return Verdict.SKIPPED, "SHIPONCE_ORCHESTRATOR_TOKEN is not set."
    address = settings.orchestrator_address
    await health.check("orchestrator", address)
    async with connection.open_async_channel(address, connection.Tls.from_environment()) as channel:
        token = (("authorization", f"Bearer {settings.orchestrator_token}"),)
        # An empty request changes nothing. It is refused as invalid, but only after its token has been accepted.
        try:
            await OrchestratorServiceStub(channel).GetOutput(GetOutputRequest(), metadata=token)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise SetupError("It refuses the token. Give both services one SHIPONCE_ORCHESTRATOR_TOKEN.") from None
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                advice = "Start `shiponce serve orchestrator`, or correct SHIPONCE_ORCHESTRATOR_ADDRESS and TLS."
                raise SetupError(f"Nothing answers at {address}. {advice}") from None
    return Verdict.OK, "It answers and takes the token."


async def _check_backend(settings: OrchestratorSettings) -> CheckResult:
    backend.load(settings.backend)
    if (in_use := _running_backend(settings)) != settings.backend:
        return Verdict.SKIPPED, f"The running orchestrator uses {in_use}. To check that, give doctor its environment."
    if settings.backend == "command":
        return await asyncio.to_thread(_check_command_backend, settings)
    if settings.backend == "kubernetes":
        return await _check_kubernetes_backend(settings)
    if settings.backend == "local":
        return await asyncio.to_thread(_check_local_backend, settings)
    return Verdict.SKIPPED, f"{settings.backend} loads. Nothing more of it is checked."


async def _check_kubernetes_backend(settings: OrchestratorSettings) -> CheckResult:
    from shiponce.orchestrator.kubernetes.backend import reach_cluster  # It is slow to import.

    async with reach_cluster(settings, KubernetesSettings.load()):
        return Verdict.OK, "kubernetes: its settings are complete, and the cluster lets it read."


def _check_local_backend(settings: OrchestratorSettings) -> CheckResult:
    if not running.find(settings.data_dir, "orchestrator"):
        return Verdict.SKIPPED, f"No orchestrator runs from {settings.data_dir}."
    if not is_listening(settings.gateway_address):
        log = settings.data_dir / "logs"
        raise SetupError(f"The gateway does not answer at {settings.gateway_address}. Read the logs in {log}.")
    try:
        Sandbox(settings.model_copy(update={"sandbox": "required"}))
    except SetupError as error:
        return Verdict.WARNING, str(error)
    if settings.sandbox == "off":
        return Verdict.WARNING, "Builds are not sandboxed, though they can be. Unset SHIPONCE_SANDBOX."
    return Verdict.OK, "local: the gateway answers, and builds are sandboxed."


def _check_network(settings: OrchestratorSettings) -> CheckResult:
    if _running_backend(settings) != "local":
        return Verdict.SKIPPED, "Only the local back end gives builds and apps their networks."
    if not (report := network_check.read_report(settings.data_dir)):
        return Verdict.SKIPPED, f"No running orchestrator has reported on its networks in {settings.data_dir}."
    return Verdict.WARNING if report.warnings else Verdict.OK, network_check.describe(report)


def _check_https(settings: OrchestratorSettings) -> CheckResult:
    if _running_backend(settings) != "local":
        if HttpsSettings.load().is_on:
            return Verdict.WARNING, "Only the local back end uses the ACME and wildcard settings. Unset them."
        return Verdict.SKIPPED, "Only the local back end has a gateway."
    https = https_checks.load(settings)
    if not https.is_on:
        return Verdict.SKIPPED, "Neither SHIPONCE_ACME_EMAIL nor SHIPONCE_WILDCARD_CERT_FILE is set."
    if running.find(settings.data_dir, "orchestrator"):
        domain_checks.require_listening(https, settings)
    if https.acme_email:
        domain_checks.require_directory(https)
    if warnings := https_checks.warnings(https, settings):
        return Verdict.WARNING, " ".join(warnings)
    return Verdict.OK, domain_checks.describe(https)


async def _check_dns(settings: PublishSettings) -> CheckResult:
    if not settings.dns_servers:
        return Verdict.SKIPPED, "SHIPONCE_DNS_SERVERS is not set, so domains are checked with the host's resolver."
    await asyncio.gather(*map(domain_checks.require_dns_server, settings.dns_servers))
    return Verdict.OK, "Each of SHIPONCE_DNS_SERVERS answers."


def check_limits(settings: OrchestratorSettings) -> CheckResult:
    """Reports what the orchestrator found as it started, because doctor itself runs in another cgroup."""
    if _running_backend(settings) != "local":
        return Verdict.SKIPPED, "Only the local back end uses cgroups."
    warning = hierarchy.recorded_warning(settings.data_dir)
    if warning is None:
        return Verdict.SKIPPED, f"No orchestrator of this version has run from {settings.data_dir}."
    return (Verdict.WARNING, warning) if warning else (Verdict.OK, "cgroups limit memory, processes and CPU share.")


def _running_backend(settings: OrchestratorSettings) -> str:
    """The back end of the running orchestrator, which may have been started with another environment than doctor."""
    if "backend" not in settings.model_fields_set and (found := running.find(settings.data_dir, "orchestrator")):
        with suppress(psutil.Error):
            return found[0].environ().get("SHIPONCE_BACKEND", "").strip() or settings.backend
    return settings.backend


def _check_command_backend(settings: OrchestratorSettings) -> CheckResult:
    commands = load_commands(settings)
    if not commands.remove_command:
        return Verdict.WARNING, "Deleting an app fails until SHIPONCE_REMOVE_COMMAND is set."
    build = "" if commands.build_command else " There is no build command, so sources are released as they are."
    return Verdict.OK, f"command: the commands pass every check short of running them.{build}"
