"""Parses a service's address, and opens a gRPC channel to it, with TLS where that is needed."""

import codecs
import ipaddress
import os
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc
import platformdirs

File = str | Path | None

DEFAULT_ADDRESS = "127.0.0.1:7411"
# `shiponce dev` writes {"address": ..., "token": ...} to this file in the data folder while it runs.
DEV_FILE = "dev.json"

_CHANNEL_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_channelz", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # By default gRPC waits 30 seconds between DNS look-ups, and a rollout can replace every replica in less than that.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # While a build prints nothing, only these pings can detect that the server has frozen.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Callers do their own retries. gRPC's retries would keep a copy of each upload in memory.
    ("grpc.enable_retries", 0),
]


def default_data_dir() -> Path:
    return platformdirs.user_data_path("shiponce")


def split_address(address: str) -> tuple[str, int]:
    """Splits `host:port` or `[ipv6]:port`. Raises ValueError for anything else."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{address!r} is not an address. Write it as host:port, such as {DEFAULT_ADDRESS}.")
    return match[1] or match[2], int(match[3])


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def clean_token(token: str) -> str:
    """Returns the token in a form that a header can carry. A token read from a file often ends in a line break."""
    if not re.fullmatch(r"[ -~]{0,4096}", token := token.strip()):
        raise ValueError("A token is at most 4,096 printable ASCII characters. Copy it again.")
    return token


@dataclass(frozen=True)
class Tls:
    """The TLS settings of a client's channel.

    The channel uses TLS if any file is given, or if the address is not a loopback one and `allow_plaintext` is false.
    """

    # The certificate authority that signed the server's certificate. With None, the public authorities are trusted.
    ca_file: File = None
    # The caller's own certificate and key, for mutual TLS.
    cert_file: File = None
    key_file: File = None
    allow_plaintext: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        """Reads the SHIPONCE_TLS_* variables and SHIPONCE_ALLOW_PLAINTEXT."""
        allowed = os.environ.get("SHIPONCE_ALLOW_PLAINTEXT", "").strip().lower() in ("1", "true", "t", "yes", "y", "on")
        names = ("CA_FILE", "CLIENT_CERT_FILE", "CLIENT_KEY_FILE")
        ca_file, cert_file, key_file = (os.environ.get(f"SHIPONCE_TLS_{name}") or None for name in names)
        return cls(ca_file, cert_file, key_file, allowed)

    def credentials(self, addresses: list[str]) -> grpc.ChannelCredentials | None:
        """Returns the credentials for a channel to these addresses, or None if it should not use TLS."""
        files = (self.ca_file, self.key_file, self.cert_file)
        if not any(files) and (self.allow_plaintext or all(map(is_loopback, addresses))):
            return None
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("For mutual TLS, set both SHIPONCE_TLS_CLIENT_CERT_FILE and SHIPONCE_TLS_CLIENT_KEY_FILE.")
        return grpc.ssl_channel_credentials(*read_tls_files(*files))


def read_tls_files(ca_file: File, key_file: File, cert_file: File) -> list[bytes | None]:
    """Returns the contents of the three files, or raises ValueError if one is not usable.

    They are checked here with `ssl`, because gRPC treats an empty file as no file, or even aborts the process.
    """
    files = (ca_file, key_file, cert_file)
    validator = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        contents = [Path(file).read_bytes().removeprefix(codecs.BOM_UTF8) if file else None for file in files]
    except OSError as error:
        raise ValueError(f"Cannot read the TLS file {error.filename}: {error.strerror}. Correct it.") from error
    try:
        if ca_file:
            validator.load_verify_locations(ca_file)
    except ssl.SSLError as error:
        raise ValueError(f"{ca_file} holds no certificate. Name the authority's PEM certificate.") from error
    try:
        if cert_file:
            validator.load_cert_chain(cert_file, key_file, password="")
    except ssl.SSLError as error:
        problem = f"{cert_file} and {key_file} are not a certificate and its key."
        raise ValueError(f"{problem} Name a pair in PEM form, whose key has no password.") from error
    return contents


def _channel_arguments(address: str, tls: Tls) -> tuple[str, grpc.ChannelCredentials | None, list[tuple[str, Any]]]:
    """Returns gRPC's target, credentials and options.

    Calls are balanced over every IP address that a DNS name resolves to, or over a comma-separated list of addresses.
    """
    addresses = [part.strip() for part in address.split(",")]
    hosts_and_ports = [split_address(part) for part in addresses]
    options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not all(map(is_loopback, addresses))))]
    target = f"dns:///{addresses[0]}"
    if len(hosts_and_ports) > 1:
        try:
            target = "ipv4:" + ",".join(f"{socket.gethostbyname(host)}:{port}" for host, port in hosts_and_ports)
        except OSError as error:
            raise ValueError(f"A host in {address} has no IPv4 address. Correct it, or use one DNS name.") from error
        options.append(("grpc.default_authority", addresses[0]))
    return target, tls.credentials(addresses), options


def open_channel(address: str, tls: Tls) -> grpc.Channel:
    target, credentials, options = _channel_arguments(address, tls)
    return grpc.secure_channel(target, credentials, options) if credentials else grpc.insecure_channel(target, options)


def open_async_channel(address: str, tls: Tls, max_message_bytes: int = 4 << 20) -> grpc.aio.Channel:
    target, credentials, options = _channel_arguments(address, tls)
    options.append(("grpc.max_receive_message_length", max_message_bytes))
    if credentials:
        return grpc.aio.secure_channel(target, credentials, options)
    return grpc.aio.insecure_channel(target, options)
