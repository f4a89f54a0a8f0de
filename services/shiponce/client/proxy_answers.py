"""Recognises a failed call that a proxy answered in place of the service, and names the likely cause.

A proxy answers with an HTTP status and no gRPC status. gRPC gives a client that number only inside its error text, so
this module has to read that text. For a call that streams, gRPC sometimes loses the number. That error is retried as an
outage, until a try shows the status. This module does no I/O.
"""

import re

SIZE_ADVICE = "Raise the proxy's limit on request bodies, such as nginx's client_max_body_size (1 MB by default)."
TIME_ADVICE = "Raise the proxy's timeouts, such as Traefik's readTimeout (60 s by default)."
HTTP1_PROBLEM = (
    "The server at this address does not speak HTTP/2, which gRPC needs. Check that the address is that of the Publish "
    "service and not the console's, that a proxy in front of it has HTTP/2 turned on, and that both ends agree on "
    "whether to use TLS."
)
_UPSTREAM_ADVICE = (
    "It probably cannot reach the service, or does not call it with gRPC: nginx needs grpc_pass, and Traefik an h2c:// "
    "or https:// URL."
)

_HTTP_STATUS = re.compile(r"Received http2 header with status: (\d+)")
# An HTTP/1 server answers gRPC's greeting with a 4xx status. Over TLS, it fails to agree on HTTP/2 in the handshake.
_HTTP1_SERVER = re.compile(
    r"Trying to connect an http1\.x server(?! \(HTTP status 5)|NO_APPLICATION_PROTOCOL|missing selected ALPN property"
)
# A gRPC server always ends its answer with trailers, and never with a data frame.
_NO_TRAILERS = "Data frame with END_STREAM flag received"
_RESET_WITH_ERROR = re.compile(r"Received RST_STREAM with error code [1-9]")
_TIMEOUT_STATUSES = (408, 499, 504)


def http_status(details: str) -> int | None:
    """The HTTP status of the proxy's answer. It is 0 if the answer had none, and None if the text names no answer."""
    match = _HTTP_STATUS.search(details)
    return int(match[1]) if match else None


def is_http1_server(details: str) -> bool:
    return bool(_HTTP1_SERVER.search(details))


def is_outage(status: int) -> bool:
    """Whether the same call may succeed later. Any other status comes from the proxy's configuration."""
    return status in (*_TIMEOUT_STATUSES, 429) or not 300 <= status < 500


def describe(status: int) -> str:
    """Says what the proxy answered, and what to do about it."""
    answer = f"HTTP {status}" if status else "something that is not HTTP"
    return f"A proxy in front of the service answered with {answer}. {_advice_for(status)}"


def _advice_for(status: int) -> str:
    if status == 413:
        return f"The request is too large for it. {SIZE_ADVICE}"
    if status in (401, 403, 407):
        return "Its own sign-in or access rules refused the call, which never reached shiponce. Check them."
    if status == 404:
        return "It has no route for this call. Check the host name in the address, and the proxy's routes."
    if status == 429:
        return "Its rate limit was reached."
    if status in _TIMEOUT_STATUSES:
        return f"The call took longer than it allows, or it cannot reach the service. {TIME_ADVICE}"
    if 300 <= status < 400:
        return "gRPC does not follow redirects. Use the final address, which probably has TLS on port 443."
    if 400 <= status < 500:
        return "Its error log says why it refused the call."
    return _UPSTREAM_ADVICE


def advice_if_upload_was_cut(details: str) -> str | None:
    """If a proxy may have ended this upload for its size or its duration, returns what to do. Otherwise None."""
    if (status := http_status(details)) is not None:
        return TIME_ADVICE if status in _TIMEOUT_STATUSES else None
    # gRPC often loses the status of an answer that arrives while it is sending, so either limit may be the cause.
    if _NO_TRAILERS in details or _RESET_WITH_ERROR.search(details):
        return f"If it is too large: {SIZE_ADVICE} If it is too slow: {TIME_ADVICE}"
    return None
