"""The orchestrator's settings."""

import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from shiponce.orchestrator.network_settings import Destinations, PortList
from shiponce.settings import Address, Addresses, Seconds, Settings


def _domain(text: str) -> str:
    domain = text.lower().strip(".")
    if not re.fullmatch(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*", domain):
        raise ValueError("Give a domain alone, such as apps.example.com, with no scheme, port or *")
    return domain


def _url_template(text: str) -> str:
    if text and not re.fullmatch(r"https?://\S*\{slug\}\S*", text):
        raise ValueError("Give a URL with {slug} in it, such as https://{slug}.apps.example.com")
    return text


def _port_range(value: object) -> object:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*(\d{4,5})\s*-\s*(\d{4,5})\s*", value)
    if not found or not 1024 <= int(found[1]) < int(found[2]) <= 65535:
        raise ValueError("Give a range of ports from 1024 to 65535, such as 20000-29999")
    return int(found[1]), int(found[2])


def _zero_or_between(least: int, most: int) -> AfterValidator:
    def check(value: int) -> int:
        if value and not least <= value <= most:
            raise ValueError(f"Give a number from {least} to {most}, or 0 for no limit")
        return value

    return AfterValidator(check)


def _networks(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        if "%" in value:
            raise ValueError
        return [str(ipaddress.ip_network(entry, strict=False)) for entry in re.findall(r"[^\s,]+", value)]
    except ValueError:
        raise ValueError("Give IP addresses or ranges, with commas between, such as 127.0.0.1,10.0.0.0/8") from None


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class OrchestratorSettings(Settings):
    """The orchestrator's SHIPONCE_* settings. The command and kubernetes back ends have further ones of their own."""

    backend: str = "local"
    sandbox: Annotated[Literal["required", "auto", "off"], BeforeValidator(_lower)] = "required"
    gateway_address: Address = "127.0.0.1:7480"
    gateway_drain_seconds: float = Field(86400, ge=0, le=30 * 86400)
    app_domain: Annotated[str, AfterValidator(_domain)] = "localhost"
    # The public URL of an app, with {slug} in it. Set it if visitors do not connect to the gateway directly.
    app_url: Annotated[str, AfterValidator(_url_template)] = ""
    trusted_proxies: Annotated[list[str], NoDecode, BeforeValidator(_networks)] = Field([])
    keep_hashed_files_seconds: float = Field(86400, ge=0, le=365 * 86400)
    max_kept_hashed_bytes: int = Field(256 << 20, ge=0)

    app_ports: Annotated[tuple[int, int], NoDecode, BeforeValidator(_port_range)] = (20000, 29999)
    health_timeout_seconds: Seconds = 60
    drain_seconds: float = Field(30, ge=0, le=86400)
    stop_seconds: float = Field(10, gt=0, le=60)
    probe_interval_seconds: Seconds = 10
    probe_timeout_seconds: Seconds = 10
    probe_failures: int = Field(3, ge=0)  # With 0, failed probes are reported, and no app is restarted.
    max_build_cache_bytes: int = Field(5 << 30, ge=0)  # With 0, there is no build cache.
    max_toolchains: int = Field(40, ge=0)
    containers: bool = True
    container_memory_bytes: int = Field(512 << 20, ge=16 << 20)
    container_build_memory_bytes: int = Field(4 << 30, ge=16 << 20)
    container_processes: int = Field(512, ge=16)

    build_memory_bytes: Annotated[int, _zero_or_between(16 << 20, 1 << 60)] = 8 << 30
    build_processes: Annotated[int, _zero_or_between(16, 4_000_000)] = 4096
    build_cpu_weight: int = Field(50, ge=1, le=10_000)
    build_disk_bytes: Annotated[int, _zero_or_between(1 << 20, 1 << 60)] = 20 << 30
    app_memory_bytes: Annotated[int, _zero_or_between(16 << 20, 1 << 60)] = 2 << 30
    app_processes: Annotated[int, _zero_or_between(16, 4_000_000)] = 1024
    app_cpu_weight: int = Field(100, ge=1, le=10_000)
    app_disk_bytes: Annotated[int, _zero_or_between(1 << 20, 1 << 60)] = 20 << 30

    network: Annotated[Literal["auto", "isolated", "strict", "host"], BeforeValidator(_lower)] = "auto"
    host_ports: PortList = Field([])
    allowed_networks: Destinations = Field([])
    open_named_ports: bool = False  # `dev` sets this, because there the publisher is the operator.
    # The orchestrator needs these addresses only to keep apps away from them.
    console_address: Address = "127.0.0.1:7410"
    service_addresses: Addresses | None = None

    max_builds: int = Field(4, ge=1)
    build_idle_seconds: Seconds = 60
    max_idle_builds: int = Field(8, ge=0)
    max_releases: int | None = Field(None, ge=1)  # Each back end has its own default.
    build_timeout_seconds: Seconds = 3600
    release_timeout_seconds: Seconds = 900
    release_step_timeout_seconds: Seconds = 600
    deleted_data_retention_seconds: Seconds = 7 * 86400
    retained_releases: int = Field(5, ge=2, le=1000)
    max_log_bytes: int = Field(16 << 20, ge=1024)
    max_unpacked_bytes: int = Field(2 << 30, ge=1024)
    max_unpacked_entries: int = Field(200_000, ge=1)

    @model_validator(mode="after")
    def _check_strict_has_a_sandbox(self) -> Self:
        if self.network == "strict" and self.sandbox != "required":
            raise ValueError("Without a sandbox, an app can undo SHIPONCE_NETWORK=strict. Unset SHIPONCE_SANDBOX")
        return self
