"""The host names and URLs at which visitors reach the gateway."""

from urllib.parse import urlsplit

from shiponce.client.connection import split_address
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings


def host_of(slug: str, settings: OrchestratorSettings) -> str:
    """The host name of a slug, or of a preview's name."""
    return f"{slug}.{settings.app_domain}"


def of_slug(slug: str, settings: OrchestratorSettings, https: HttpsSettings) -> str:
    """The address of a slug, or of a preview's name."""
    if settings.app_url:
        return settings.app_url.replace("{slug}", slug)
    host = host_of(slug, settings)
    return _url("https", host, https.public_port(settings)) if https.is_on else _plain(host, settings)


def of_domain(host: str, settings: OrchestratorSettings, https: HttpsSettings) -> str:
    if https.acme_email:
        return _url("https", host, https.public_port(settings))
    if settings.app_url and not https.is_on:  # A proxy is in front of the gateway.
        public = urlsplit(settings.app_url)
        return _url(public.scheme, host, public.port)
    # If a firewall forwards the port of HTTPS, it is taken to forward that of HTTP too.
    return f"http://{host}" if settings.app_url else _plain(host, settings)


def _plain(host: str, settings: OrchestratorSettings) -> str:
    return _url("http", host, split_address(settings.gateway_address)[1])


def _url(scheme: str, host: str, port: int | None) -> str:
    is_default = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{host}" + ("" if is_default else f":{port}")
