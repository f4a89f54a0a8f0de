"""The settings of HTTPS at the gateway. With none of them set, it speaks only plain HTTP."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, FilePath, model_validator

from shiponce.client.connection import split_address
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.settings import Address, Settings

LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory"


def _email(text: str) -> str:
    if text and not re.fullmatch(r"[\w.+'=-]+@[\w-]+(\.[\w-]+)+", text, re.ASCII):
        raise ValueError("Give one email address, such as ops@example.com")
    return text


def _directory(text: str) -> str:
    if not re.fullmatch(r"https://[\w.:\[\]-]+(/[\w.~%/+=?&:-]*)?", text, re.ASCII):
        raise ValueError(f"Give the https:// URL of an ACME directory, such as {LETS_ENCRYPT}")
    return text


# The gateway works in another folder. A link is not followed, because a renewal may point it at a new file.
_File = Annotated[FilePath, AfterValidator(Path.absolute)]


class HttpsSettings(Settings):
    """Where the gateway gets its certificates: from an ACME authority, from the operator's files, or from both."""

    # Setting this turns ACME on, and accepts the authority's terms.
    acme_email: Annotated[str, AfterValidator(_email)] = ""
    acme_directory: Annotated[str, AfterValidator(_directory)] = LETS_ENCRYPT
    acme_ca_file: _File | None = None  # The root of the certificate with which the directory itself is served.
    gateway_https_address: Address | None = None
    # A certificate for *.<app domain>. With it, ACME is used only for custom domains.
    wildcard_cert_file: _File | None = None
    wildcard_key_file: _File | None = None

    @model_validator(mode="after")
    def _check_each_setting_is_used(self) -> Self:
        if bool(self.wildcard_cert_file) != bool(self.wildcard_key_file):
            raise ValueError("Set both SHIPONCE_WILDCARD_CERT_FILE and SHIPONCE_WILDCARD_KEY_FILE, or neither")
        if not self.acme_email and (self.acme_ca_file or self.acme_directory != LETS_ENCRYPT):
            raise ValueError("SHIPONCE_ACME_DIRECTORY and SHIPONCE_ACME_CA_FILE need SHIPONCE_ACME_EMAIL. Set it too")
        if self.gateway_https_address and not self.is_on:
            raise ValueError(
                "SHIPONCE_GATEWAY_HTTPS_ADDRESS needs certificates. Set SHIPONCE_ACME_EMAIL, or a wildcard certificate"
            )
        return self

    @property
    def is_on(self) -> bool:
        """Whether slugs and previews are served over HTTPS. Custom domains are only if `acme_email` is set."""
        return bool(self.acme_email or self.wildcard_cert_file)

    def address(self, settings: OrchestratorSettings) -> tuple[str, int]:
        """Where the gateway listens for HTTPS."""
        if self.gateway_https_address:
            return split_address(self.gateway_https_address)
        return split_address(settings.gateway_address)[0], 443

    def public_port(self, settings: OrchestratorSettings) -> int:
        """The port on which visitors reach HTTPS. It differs from the gateway's own if a firewall forwards it."""
        if settings.app_url.startswith("https:"):
            return urlsplit(settings.app_url).port or 443
        return self.address(settings)[1]
