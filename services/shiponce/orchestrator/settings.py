"""The orchestrator's settings."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shiponce.settings import Address, Seconds, Settings


def _domain(text: str) -> str:
    domain = text.lower().strip(".")
    if not re.fullmatch(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*", domain):
        raise ValueError("Give a domain alone, such as apps.example.com, with no scheme, port or *")
    return domain


def _url_template(text: str) -> str:
    if text and not re.fullmatch(r"https?://\S*\{slug\}\S*", text):
        raise ValueError("Give a URL with {slug} in it, such as https://{slug}.apps.example.com")
    return text


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class OrchestratorSettings(Settings):
    backend: str = "local"
    sandbox: Annotated[Literal["required", "auto", "off"], BeforeValidator(_lower)] = "required"
    gateway_address: Address = "127.0.0.1:7480"
    app_domain: Annotated[str, AfterValidator(_domain)] = "localhost"
    # What visitors type, where that is not the gateway itself.
    app_url: Annotated[str, AfterValidator(_url_template)] = ""

    max_builds: int = Field(4, ge=1)
    build_timeout_seconds: Seconds = 3600
    release_timeout_seconds: Seconds = 900
    retained_releases: int = Field(5, ge=2, le=1000)
    max_log_bytes: int = Field(16 << 20, ge=1024)
    max_unpacked_bytes: int = Field(2 << 30, ge=1024)
    max_unpacked_entries: int = Field(200_000, ge=1)
