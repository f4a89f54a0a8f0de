"""The form of a key's secret: "shiponce_", its scope, "_" and 64 hexadecimal digits."""

import re

_SECRET = re.compile(r"shiponce_([a-z]+)_[0-9a-f]{64}")


def scope_of_key(token: str) -> str | None:
    """Returns None if the token is not a key. Only the service can say whether a key is valid."""
    match = _SECRET.fullmatch(token)
    return match[1] if match else None
