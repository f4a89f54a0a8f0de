"""Opens an S3 bucket as the AWS_* variables describe it.

obstore reads most of those variables itself. This module adds the ones that it ignores, or refuses them by name.
"""

import os
import ssl
from pathlib import Path
from typing import Any

import structlog
from obstore.store import S3Store

from shiponce.problems import SetupError

log = structlog.get_logger()

# In order of precedence.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# These point at ~/.aws/config and ~/.aws/credentials, which obstore does not read.
_PROFILE_VARIABLES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
# The spellings of a boolean that obstore accepts.
_TRUE, _FALSE = ("true", "1", "yes", "y", "on"), ("false", "0", "no", "n", "off")
# obstore takes each of these options of its HTTP client from AWS_<OPTION>.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_content_type",
    "http1_only",
    "http2_keep_alive_interval",
    "http2_keep_alive_timeout",
    "http2_keep_alive_while_idle",
    "http2_max_frame_size",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "randomize_addresses",
    "read_timeout",
    "timeout",
    "user_agent",
)


def open_bucket(url: str) -> S3Store:
    """Checks the variables, and sends no request. `url` is s3://bucket/prefix."""
    _check_profile()
    _check_plain_http()
    # Sources are deleted one at a time, and some S3 servers lack the call that deletes many.
    return S3Store.from_url(url, disable_bulk_delete=True, client_options=_client_options())


def _check_profile() -> None:
    named = [name for name in _PROFILE_VARIABLES if os.environ.get(name)]
    if not named:
        return
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        # AWS's own tools also prefer these keys, but they would still take a region or an endpoint from the profile.
        advice = "The keys in AWS_ACCESS_KEY_ID are used. Set AWS_REGION and AWS_ENDPOINT_URL if the profile has them."
        log.warning("AWS profiles are not read", variables=named, advice=advice)
        return
    # Without this refusal, obstore would act as the machine's own role, which is not the identity that was asked for.
    raise SetupError(
        f"{' and '.join(named)} cannot be used, because shiponce does not read AWS profiles. Set AWS_ACCESS_KEY_ID, "
        f"AWS_SECRET_ACCESS_KEY and AWS_REGION or, to use the role of this machine or pod, unset {' and '.join(named)}."
    )


def _check_plain_http() -> None:
    """obstore would start, and then fail every request with an error that names no variable."""
    allow_http = os.environ.get("AWS_ALLOW_HTTP", "false").lower()
    if allow_http not in _TRUE + _FALSE:
        raise SetupError(f"AWS_ALLOW_HTTP is {allow_http!r}. Set it to true or false.")
    variable = next((name for name in _ENDPOINT_VARIABLES if os.environ.get(name)), None)
    if variable and os.environ[variable].lower().startswith("http://") and allow_http in _FALSE:
        raise SetupError(
            f"{variable} is an http:// address, so sources would cross the network in plain text. "
            "Use https://, or set AWS_ALLOW_HTTP=true."
        )


def _client_options() -> Any:
    """The options that add AWS_CA_BUNDLE to the trusted authorities, or None if it is not set."""
    bundle = os.environ.get("AWS_CA_BUNDLE")
    if not bundle:
        return None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)
        certificates = Path(bundle).read_bytes()
    except OSError as error:
        problem = "It holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise SetupError(f"Cannot use AWS_CA_BUNDLE={bundle}: {problem}. Name a file of PEM certificates.") from error
    # Once obstore is given any client option, it drops all those that it read from the environment.
    from_environment = {option: value for option in _CLIENT_OPTIONS if (value := os.getenv(f"AWS_{option.upper()}"))}
    return {**from_environment, "root_certificate": certificates}
