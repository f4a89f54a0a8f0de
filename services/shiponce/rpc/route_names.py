"""The names of an app's routes other than its slug: those of previews, and custom domains."""

import re
import secrets

from shiponce.rpc.errors import invalid

# A preview's name takes the place of a slug in its address, so one wildcard DNS record and certificate cover both.
# No slug may have this form.
PREVIEW_NAME = re.compile(r"preview--[0-9a-f]{32}")
MAX_DOMAINS = 50  # For each app.
MAX_PREVIEWS = 100  # For each app, whatever the operator sets.
_MAX_HOST_CHARACTERS = 253
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
# The last label must begin with a letter, which rules out IP addresses.
_HOST = re.compile(rf"({_LABEL}\.)+(?=[a-z]){_LABEL}")


def new_preview_name() -> str:
    return f"preview--{secrets.token_hex(16)}"


def is_preview_name(name: str) -> bool:
    return bool(PREVIEW_NAME.fullmatch(name))


def check_preview_name(field: str, name: str) -> None:
    if not is_preview_name(name):
        raise invalid(field, 'must be a preview\'s name, which is "preview--" and 32 hexadecimal digits.')


def check_host(field: str, host: str) -> None:
    """Accepts only the stored form of a custom domain, which is safe in a file's name, a header and a command."""
    if len(host) > _MAX_HOST_CHARACTERS or not _HOST.fullmatch(host):
        raise invalid(field, "must be a host name alone, such as shop.example.com, with no scheme, port, path or *.")
