"""What `shiponce doctor` checks for HTTPS and custom domains. Each check raises a SetupError that says what to fix."""

import socket
import ssl

import dns.asyncquery
import dns.exception
import dns.message
import dns.rcode
import httpx2

from shiponce.client.connection import split_address
from shiponce.orchestrator.local import listener
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError

_SECONDS = 5


def require_listening(https: HttpsSettings, settings: OrchestratorSettings) -> None:
    host, port = listener.reachable(https.address(settings))
    try:
        socket.create_connection((host, port), _SECONDS).close()
    except OSError:
        raise SetupError(
            f"The gateway does not listen for HTTPS at {host}:{port}. Restart the orchestrator with these settings."
        ) from None


def require_directory(https: HttpsSettings) -> None:
    """Only reads the directory, and orders nothing. Like the gateway, it uses no proxy."""
    trusted = ssl.create_default_context(cafile=https.acme_ca_file)
    try:
        answer = httpx2.get(https.acme_directory, verify=trusted, trust_env=False, timeout=_SECONDS)
    except httpx2.HTTPError as error:
        raise SetupError(
            f"{https.acme_directory} cannot be read: {error}. Check SHIPONCE_ACME_DIRECTORY, SHIPONCE_ACME_CA_FILE "
            "and the network."
        ) from error
    if "newOrder" not in answer.text:
        raise SetupError(f"{https.acme_directory} is not an ACME directory. Correct SHIPONCE_ACME_DIRECTORY.")


def describe(https: HttpsSettings) -> str:
    if not https.wildcard_cert_file:
        return f"{https.acme_directory} answers. Previews' names become public in its certificates."
    custom = f"get theirs from {https.acme_directory}" if https.acme_email else "have only plain HTTP"
    return f"The wildcard certificate fits. Custom domains {custom}."


async def require_dns_server(address: str) -> None:
    host, port = split_address(address)
    try:
        answer = await dns.asyncquery.udp(dns.message.make_query(".", "NS"), host, _SECONDS, port)
        problem = "" if answer.rcode() == dns.rcode.NOERROR else f"answers {dns.rcode.to_text(answer.rcode())}"
    except (dns.exception.DNSException, OSError):
        problem = "does not answer"
    if problem:
        raise SetupError(f"The DNS server {address} {problem}. Give SHIPONCE_DNS_SERVERS a recursive resolver.")
