"""Reads database URLs as providers and other clients write them."""

import re
from urllib.parse import parse_qsl, urlsplit

# Providers put these options in their URLs for libpq and ORMs. asyncpg would send them to the server, which would
# refuse them.
_CLIENT_OPTIONS = (
    "channel_binding",
    "connect_timeout",
    "connection_limit",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "supa",
)
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}

# Neon's pooled endpoints have ids that end in "-pooler". The id is the first label of the host or, for a client that
# cannot send the host's name, in `options`.
_NEON_POOLED_HOST = re.compile(r"[^.]+-pooler(\.|:|$)")
_NEON_POOLED_OPTION = re.compile(r"\bendpoint=\S+-pooler(\s|$)")
_SUPABASE_POOLED_HOST = re.compile(r"\.supabase\.com?:6543$")


def driver_options(url: str) -> dict[str, str]:
    """The options of the URL's query, as asyncpg takes them."""
    options = {name: value for name, value in _query(url).items() if name not in _CLIENT_OPTIONS}
    # `ssl` is how node-postgres, JDBC and SQLAlchemy's asyncpg dialect ask for TLS. It may also name a mode.
    if ssl := options.pop("ssl", "").lower():
        options.setdefault("sslmode", _SSL_MODES.get(ssl, ssl))
    return options


def names_a_pooler(url: str) -> bool:
    """Whether the URL has one of the marks by which providers tell their poolers from direct connections."""
    hosts = urlsplit(url).netloc.rpartition("@")[2].lower().split(",")
    options = _query(url)
    return (
        any(_NEON_POOLED_HOST.match(host) or _SUPABASE_POOLED_HOST.search(host) for host in hosts)
        or _NEON_POOLED_OPTION.search(options.get("options", "")) is not None
        or options.get("pgbouncer", "").lower() == "true"
    )


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.partition("?")[2]))
