"""Writes the parts of the gateway's Caddyfile that serve HTTPS. They use the snippets that the Caddyfile defines."""

import hashlib
from pathlib import Path

from shiponce.client.connection import split_address
from shiponce.orchestrator.local import listener
from shiponce.orchestrator.local.https import certificates
from shiponce.orchestrator.local.https.settings import HttpsSettings
from shiponce.orchestrator.settings import OrchestratorSettings

LISTENER = "GATEWAY_HTTPS_LISTENER"  # The environment variable that names the inherited socket.
_PERMISSION_PATH = "/shiponce-may-have-certificate"


def parts(https: HttpsSettings, settings: OrchestratorSettings) -> dict[str, str]:
    """Returns the text for each of the Caddyfile's @WORDS@ that concern HTTPS."""
    return {
        "ACME_OPTIONS": _acme_options(https, settings) if https.acme_email else "",
        "PERMISSION_ROUTE": _permission_route(https, settings) if https.acme_email else "",
        "REDIRECT_ROUTE": _redirect_route(https, settings) if https.is_on else "",
        "ACME_SITE": _acme_site(https, settings) if https.acme_email else "",
        "WILDCARD_SITE": _wildcard_site(https, settings) if https.wildcard_cert_file else "",
    }


def _own_address(settings: OrchestratorSettings) -> str:
    host, port = listener.reachable(split_address(settings.gateway_address))
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _acme_options(https: HttpsSettings, settings: OrchestratorSettings) -> str:
    """The gateway asks itself whether a name may have a certificate, so that it needs no orchestrator for that.

    For each challenge, Caddy tries to listen at `default_bind`, and goes on once it finds that the gateway does. With
    `cert_issuer` or `issuer`, it would take the inherited socket's name for that host, and every order would fail.
    Without `acme_ca`, it would fall back on a second authority.
    """
    plain = split_address(settings.gateway_address)
    return f"""
	email {https.acme_email}
	acme_ca {https.acme_directory}
	{f"acme_ca_root {_quoted(https.acme_ca_file)}" if https.acme_ca_file else ""}
	default_bind {listener.reachable(plain)[0]}
	http_port {plain[1]}
	https_port {https.address(settings)[1]}
	storage file_system {certificates.STORAGE}
	on_demand_tls {{
		ask http://{_own_address(settings)}{_PERMISSION_PATH}
	}}
	log orders {{
		include tls.obtain tls.renew
		level ERROR
		format json
		output file {certificates.ERROR_LOG} {{
			roll_size 1MiB
			roll_keep 1
		}}
	}}
"""


def _permission_route(https: HttpsSettings, settings: OrchestratorSettings) -> str:
    """It needs no secret, because it tells only what a visit to the name would.

    It closes the connection, because a replaced gateway would otherwise wait for its own connection to end.
    """
    return f"""
		@permission {{
			header Host {_own_address(settings)}
			path {_PERMISSION_PATH}
		}}
		route @permission {{
			header Connection close
			request_header Host {{query.domain}}
			import find_slug
			@allowed {{
				expression `{{vars.host_name}} == {{query.domain}}`
				{"vars is_custom yes" if https.wildcard_cert_file else ""}
				import has_route
			}}
			respond @allowed 200
			respond 404
		}}
"""


def _redirect_route(https: HttpsSettings, settings: OrchestratorSettings) -> str:
    """A name with no certificate is answered over HTTP. So is a proxy that has ended TLS, or it would be a loop."""
    port = https.public_port(settings)
    return f"""
		@redirected {{
			not header Shiponce-Gateway {{$GATEWAY_TOKEN}}
			not {{
				remote_ip {" ".join(settings.trusted_proxies)}
				header X-Forwarded-Proto https
			}}
			{"" if https.acme_email else "not vars is_custom yes"}
			import has_route
		}}
		redir @redirected https://{{vars.host_name}}{"" if port == 443 else f":{port}"}{{uri}} 308
"""


def _acme_site(https: HttpsSettings, settings: OrchestratorSettings) -> str:
    return f"""
https://:{https.address(settings)[1]} {{
	tls {{
		on_demand
	}}
	import over_https
}}
"""


def _wildcard_site(https: HttpsSettings, settings: OrchestratorSettings) -> str:
    """Caddy reads the files only as it starts. Their digest is in the text, so that new ones replace the gateway."""
    assert https.wildcard_cert_file and https.wildcard_key_file
    return f"""
# {hashlib.sha256(https.wildcard_cert_file.read_bytes()).hexdigest()}
https://*.{settings.app_domain}:{https.address(settings)[1]} {{
	tls {_quoted(https.wildcard_cert_file)} {_quoted(https.wildcard_key_file)}
	import over_https
}}
"""


def _quoted(path: Path) -> str:
    return '"' + str(path).replace('"', '\\"') + '"'
