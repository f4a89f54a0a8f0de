"""Checks the HTTPS settings against each other and against their files. Everything here blocks."""

import datetime
import ipaddress
import ssl
from contextlib import suppress

from cryptography import x509

from shiponce.client.connection import split_address
from shiponce.orchestrator.local.https.settings import LETS_ENCRYPT, HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError

_WARNING_DAYS = 14


def load(settings: OrchestratorSettings) -> HttpsSettings:
    """Reads the environment. Raises a SetupError if the gateway could not serve apps over HTTPS as it asks."""
    https = HttpsSettings.load()
    if not https.is_on:
        return https
    if https.address(settings)[1] == split_address(settings.gateway_address)[1]:
        raise SetupError("SHIPONCE_GATEWAY_ADDRESS is for plain HTTP. Give it another port than that of HTTPS.")
    if https.wildcard_cert_file:
        _require_usable_wildcard(https, settings.app_domain)
    elif https.acme_directory == LETS_ENCRYPT and settings.app_domain.rpartition(".")[2] == "localhost":
        raise SetupError(
            f"Let's Encrypt gives no certificates for names under {settings.app_domain}. Set SHIPONCE_APP_DOMAIN to a "
            "public domain, or unset SHIPONCE_ACME_EMAIL."
        )
    if https.acme_ca_file:
        try:
            ssl.create_default_context(cafile=https.acme_ca_file)
        except OSError as error:
            raise SetupError(f"SHIPONCE_ACME_CA_FILE: {error}. Give a readable file of PEM certificates.") from error
    return https


def warnings(https: HttpsSettings, settings: OrchestratorSettings) -> list[str]:
    """Returns what is probably wrong with settings that `load` has accepted."""
    found = []
    if https.wildcard_cert_file:
        expiry = x509.load_pem_x509_certificate(https.wildcard_cert_file.read_bytes()).not_valid_after_utc
        if expiry < datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=_WARNING_DAYS):
            found.append(
                f"The wildcard certificate is valid only until {expiry:%Y-%m-%d %H:%M} UTC. "
                "Replace its files, then restart the orchestrator."
            )
    if https.acme_email and https.acme_directory == LETS_ENCRYPT:
        plain, secure = split_address(settings.gateway_address), https.address(settings)
        if not (_is_public(plain, 80) or _is_public(secure, 443)):
            found.append(
                "Let's Encrypt must reach the gateway on port 80 or 443. Unless a firewall forwards those, set "
                "SHIPONCE_GATEWAY_ADDRESS=0.0.0.0:80."
            )
    if https.is_on and settings.app_url.startswith("http:"):
        found.append("SHIPONCE_APP_URL gives apps http:// addresses, which the gateway redirects. Unset it.")
    return found


def _is_public(address: tuple[str, int], port: int) -> bool:
    with suppress(ValueError):
        return address[1] == port and not ipaddress.ip_address(address[0]).is_loopback
    return address[1] == port and address[0] != "localhost"


def _require_usable_wildcard(https: HttpsSettings, app_domain: str) -> None:
    """One that has expired is accepted, because the orchestrator must still start, and serve custom domains."""
    assert https.wildcard_cert_file
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Without a password, OpenSSL would ask for one at the terminal if the key is encrypted.
        context.load_cert_chain(https.wildcard_cert_file, https.wildcard_key_file, password="")
        certificate = x509.load_pem_x509_certificate(https.wildcard_cert_file.read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(
            f"The wildcard certificate cannot be used: {error}. SHIPONCE_WILDCARD_CERT_FILE must hold its PEM chain, "
            "and SHIPONCE_WILDCARD_KEY_FILE its key, not encrypted. This user must be able to read both."
        ) from error
    names: list[str] = []
    with suppress(x509.ExtensionNotFound):
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [name.lower() for name in alternatives.get_values_for_type(x509.DNSName)]
    if f"*.{app_domain}" not in names:
        raise SetupError(
            f"The wildcard certificate is for {', '.join(names) or 'no host name'}, and not for *.{app_domain}. "
            "Correct SHIPONCE_WILDCARD_CERT_FILE or SHIPONCE_APP_DOMAIN."
        )
