"""Decides which of this host's files a build may read, and which environment variables it inherits."""

import os
import shutil
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
_ETC = (
    *("resolv.conf", "hosts", "host.conf", "nsswitch.conf", "gai.conf", "services", "protocols"),
    *("passwd", "group", "localtime", "timezone", "os-release", "debian_version", "mime.types", "fonts"),
    *("alternatives", "ld.so.*", "java*", "python3*", "npmrc", "pip.conf"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
# A toolchain needs these entries beside its bin or shims folder. The parent folder as a whole is not exposed, because
# some, such as ~/.cargo and ~/.local, also hold credentials.
_TOOLCHAIN_PARTS = (
    "lib",
    "lib64",
    "libexec",
    "include",
    "ssl",
    "pyvenv.cfg",
    "versions",
    "version",
    "installs",
    "plugins",
)
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "NPM_CONFIG_CAFILE"),
)
_INHERITED = (
    *_CERTIFICATES,
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NPM_CONFIG_REGISTRY", "COREPACK_NPM_REGISTRY"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PYENV_VERSION", "TZ"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "GOPROXY", "GOSUMDB", "GONOSUMDB", "GOPRIVATE", "YARN_NPM_REGISTRY_SERVER"),
)
_TIME_ZONES = Path("/usr/share/zoneinfo")


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}


def time_zones_if_host_has_none() -> Path | None:
    """Returns the folder of the tzdata package. Small hosts and container images often have no time zones."""
    return None if (_TIME_ZONES / "Europe/Paris").exists() else Path(str(resources.files("tzdata") / "zoneinfo"))


def search_path(private: Sequence[Path]) -> list[Path]:
    """Returns the folders on the orchestrator's PATH that a build may use."""
    ours = [*private, Path(sys.prefix).resolve()] if sys.prefix != sys.base_prefix else list(private)
    folders = []
    for folder in map(Path, [*os.get_exec_path(), "/usr/local/bin", "/usr/bin", "/bin"]):
        if folder.is_absolute() and os.path.isdir(folder):  # noqa: PTH112 (never raises)
            real = folder.resolve()
            holds_too_much = any(path.is_relative_to(real) for path in (Path.home(), *private))
            if not holds_too_much and not any(real.is_relative_to(path) for path in ours):
                folders.append(folder)
    return list(dict.fromkeys(folders))


def readable(folders: Sequence[Path]) -> list[Path]:
    """Returns the paths to mount read-only for this search path. None of the results is inside another."""
    paths = [Path("/", name) for name in _SYSTEM] + [path for name in _ETC for path in Path("/etc").glob(name)]
    paths += [Path(value) for name, value in inherited_environment().items() if name.upper() in _CERTIFICATES]
    # A program on the path may be a link into the toolchain that it belongs to.
    programs = [shutil.which(name, path=os.pathsep.join(map(str, folders))) for name in ("node", "python3")]
    for folder in [*folders, *(Path(program).resolve().parent for program in programs if program)]:
        paths.append(folder)
        if folder.name in ("bin", "shims") and folder.parent != Path.home():
            paths += [folder.parent / name for name in _TOOLCHAIN_PARTS]
    found = {path for path in paths if path.is_absolute() and os.path.exists(path)}  # noqa: PTH110
    return sorted(path for path in found if found.isdisjoint(path.parents))
