"""Finds the ports of the host's loopback that variables and settings name."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.local import host_files

_LOOPBACK = r"(?:(?:[\w-]{1,63}\.){0,4}localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1?\])"
_WITH_PORT = re.compile(rf"(?<![\w.-]){_LOOPBACK}:(\d{{1,5}})(?!\w)", re.IGNORECASE)
_WITHOUT_PORT = re.compile(
    rf"\b([a-z][a-z0-9]{{1,15}})(?:\+\w{{1,20}})?://(?:[^\s/@]{{0,500}}@)?{_LOOPBACK}(?![\w.:@-])", re.IGNORECASE
)
# libpq's and ADO.NET's form, such as "host=localhost port=5432".
_HOST_KEYWORD = re.compile(rf"\b(?:host|hostaddr|server) ?= ?(?:{_LOOPBACK}|::1)(?![\w.:-])", re.IGNORECASE)
_PORT_KEYWORD = re.compile(r"\bport ?= ?(\d{1,5})\b", re.IGNORECASE)
_USUAL_PORTS = {
    **{"postgres": 5432, "postgresql": 5432, "pg": 5432, "mysql": 3306, "mariadb": 3306, "mongodb": 27017},
    **{"mongo": 27017, "redis": 6379, "rediss": 6379, "valkey": 6379, "amqp": 5672, "nats": 4222, "smtp": 25},
    **{"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080},
}
_INDEX_FILES = ("/etc/npmrc", "/etc/pip.conf")
_REGISTRY_FILES = ("registries.conf", "registries.conf.d/*.conf")


def in_text(text: str) -> set[int]:
    ports = {int(port) for port in _WITH_PORT.findall(text)}
    ports |= {_USUAL_PORTS.get(scheme.lower(), 0) for scheme in _WITHOUT_PORT.findall(text)}
    if _HOST_KEYWORD.search(text):
        ports |= {int(port) for port in _PORT_KEYWORD.findall(text)} or {5432 if "dbname" in text else 0}
    return {port for port in ports if 1 <= port <= 65535}


def in_variables(variables: Mapping[str, str]) -> dict[int, str]:
    """Returns each port that an app's variables name, with the name of the first such variable."""
    found: dict[int, str] = {}
    for name, value in sorted(variables.items()):
        text = value
        # DB_HOST=localhost goes with DB_PORT. HOST and PORT alone are where the app itself listens.
        if (host := re.fullmatch(r"(.+)HOST(NAME)?", name)) and re.fullmatch(f"{_LOOPBACK}|::1", value.strip().lower()):
            usual = _USUAL_PORTS.get(host[1].strip("_").lower(), "")
            text = f"localhost:{variables.get(f'{host[1]}PORT', str(usual)).strip()}"
        for port in sorted(in_text(text)):
            found.setdefault(port, name)
    return found


def in_index_settings() -> set[int]:
    """Returns the ports that the proxy and package index settings name, which builds inherit. This function blocks."""
    texts = [value for name, value in host_files.inherited_environment().items() if name.upper() != "NO_PROXY"]
    return in_text("\n".join(texts)) | _in_files(list(map(Path, _INDEX_FILES)))


def in_registry_settings() -> set[int]:
    """Returns the ports of the image registries and mirrors in podman's settings. This function blocks."""
    folders = (Path("/etc/containers"), Path.home() / ".config/containers")
    paths = [
        path for folder in folders if os.access(folder, os.X_OK) for n in _REGISTRY_FILES for path in folder.glob(n)
    ]
    return _in_files([*paths, Path(os.environ.get("CONTAINERS_REGISTRIES_CONF", os.devnull))])


def _in_files(paths: list[Path]) -> set[int]:
    ports = set()
    for path in paths:
        with suppress(OSError):
            for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                if not re.match(r"\s*([#;]|no_?proxy)", line, re.IGNORECASE):
                    ports |= in_text(line)
    return ports
