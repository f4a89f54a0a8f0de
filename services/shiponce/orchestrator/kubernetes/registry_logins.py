"""Finds a repository's login in a Docker configuration, as a docker-registry Secret holds it. It does no I/O."""

import base64
import json
import re

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


def split_repository(repository: str) -> tuple[str, str]:
    """Returns a repository's host and path. A name with no host is on Docker Hub."""
    host, slash, path = repository.partition("/")
    if not (slash and (host == "localhost" or re.search("[.:]", host))):
        host, path = "docker.io", repository
    if host in _DOCKER_HUB:
        return "index.docker.io", path if "/" in path else f"library/{path}"
    return host, path


def login_for(configuration: bytes, repository: str) -> dict[str, str]:
    """Returns the entry whose key is the longest that matches the repository, or an empty one if none does.

    A key is a host or a host with a path, and may be written as a URL. Raises ValueError for a malformed file.
    """
    name = "/".join(split_repository(repository))
    try:
        entries = {_plain_key(key): dict(entry) for key, entry in json.loads(configuration).get("auths", {}).items()}
        matching = [key for key in entries if f"{name}/".startswith(f"{key}/")]
        entry: dict[str, str] = entries[max(matching, key=len)] if matching else {}
        if not entry.get("auth") and entry.get("username"):
            entry["auth"] = base64.b64encode(f"{entry['username']}:{entry.get('password', '')}".encode()).decode()
    except (ValueError, TypeError, AttributeError):
        # The cause is left out, because it could quote a password.
        raise ValueError("The registry's Secret does not hold a Docker configuration in JSON.") from None
    return entry


def _plain_key(key: str) -> str:
    host, _, path = re.sub(r"^https?://|(/v[12])?/?$", "", key).partition("/")
    return f"{'index.docker.io' if host in _DOCKER_HUB else host}/{path}".rstrip("/")
