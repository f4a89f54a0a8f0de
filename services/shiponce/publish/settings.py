"""The Publish service's own settings."""

import base64
import ipaddress
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from shiponce.client.connection import split_address
from shiponce.rpc.route_names import MAX_PREVIEWS
from shiponce.settings import CommaSeparated, Seconds, Settings

DAY = 86400


def _database_url(url: str) -> str:
    if url and urlsplit(url).scheme not in ("postgresql", "postgres"):
        raise ValueError("Write it as postgresql://user:password@host:5432/database")
    return url


def _web_url(url: str) -> str:
    parts = urlsplit(url)  # Reading `parts.port` raises a ValueError if the port is not a number.
    if url and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("Write it as https://host/path")
    return url


def _webhook_secrets(secrets: list[str]) -> list[str]:
    try:
        if all(len(base64.b64decode(secret.removeprefix("whsec_"), validate=True)) >= 24 for secret in secrets):
            return secrets
    except ValueError:
        pass
    raise ValueError("It must be 24 or more bytes in base64. Make one: echo whsec_$(openssl rand -base64 32)")


def _dns_servers(addresses: list[str]) -> list[str]:
    try:
        for address in addresses:
            ipaddress.ip_address(split_address(address)[0])
    except ValueError:
        raise ValueError("Write each as an IP address and a port, such as 10.0.0.2:53") from None
    return addresses


def _domains(names: list[str]) -> list[str]:
    domains = [name.lower().strip(".") for name in names]
    if not all(re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)*", domain) for domain in domains):
        raise ValueError("Write each as a bare name in ASCII, such as example.com, with no scheme, port or *")
    return domains


DatabaseUrl = Annotated[str, AfterValidator(_database_url)]


class PublishSettings(Settings):
    """The settings of a Publish replica. docs/settings.md describes each."""

    database_url: DatabaseUrl = Field("", repr=False)
    # A direct URL for LISTEN, where `database_url` names a pooler.
    database_listen_url: DatabaseUrl = Field("", repr=False)
    database_schema: str = Field("shiponce", pattern=r"^[a-z_][a-z0-9_]{0,62}$")
    database_connections: int = Field(10, ge=2)
    migrate_at_start: bool = True

    heartbeat_seconds: Seconds = 30
    claim_ttl_seconds: Seconds = 300
    # How long this replica may be silent before others resume its deployments.
    resume_after_seconds: Seconds = 10
    # How long a build waits for an orchestrator that cannot be reached.
    orchestrator_wait_seconds: Seconds = 120
    keep_alive_seconds: Seconds = 10

    reserved_slugs: CommaSeparated = Field(["www", "api"])
    max_previews: int = Field(5, ge=1, le=MAX_PREVIEWS)  # For each app.
    preview_ttl_seconds: Seconds = 7 * DAY
    # No custom domain may be one of these, or under one. The console reads `console_hosts` too.
    reserved_domains: Annotated[CommaSeparated, AfterValidator(_domains)] = Field([])
    console_hosts: CommaSeparated = Field([])
    # The servers to ask about custom domains. If there are none, the system's are asked.
    dns_servers: Annotated[CommaSeparated, AfterValidator(_dns_servers)] = Field([])

    webhook_url: Annotated[str, AfterValidator(_web_url)] = Field("", repr=False)
    webhook_secret: Annotated[CommaSeparated, AfterValidator(_webhook_secrets)] = Field([], repr=False)

    log_retention_seconds: Seconds = 30 * DAY
    # Counted from the removal of the log.
    history_retention_seconds: Seconds = 60 * DAY
    source_retention_seconds: Seconds = 7 * DAY
    audit_retention_seconds: Seconds = 400 * DAY

    max_source_bytes: PositiveInt = 1 << 30
    # The orchestrator reads the same two settings. Here they limit the work of making an upload's tree digest.
    max_unpacked_bytes: PositiveInt = 2 << 30
    max_unpacked_entries: PositiveInt = 200_000
    max_uploads: PositiveInt = 256
    max_running: PositiveInt = 50_000
    max_watchers: PositiveInt = 50_000
    max_watch_cache_bytes: PositiveInt = 256 << 20

    @model_validator(mode="after")
    def _check_related_settings(self) -> Self:
        if self.claim_ttl_seconds < round(3 * self.heartbeat_seconds, 6):
            raise ValueError("SHIPONCE_CLAIM_TTL_SECONDS must be at least three times SHIPONCE_HEARTBEAT_SECONDS")
        if self.webhook_url and not self.webhook_secret:
            raise ValueError("Webhooks are signed: set SHIPONCE_WEBHOOK_SECRET beside SHIPONCE_WEBHOOK_URL")
        return self
