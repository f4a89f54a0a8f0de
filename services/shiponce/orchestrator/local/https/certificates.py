"""Reads the state of ACME certificates from the files that Caddy keeps in the gateway's folder. Everything blocks."""

import datetime
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509

from shiponce.v1 import domains_pb2 as pb

STORAGE = "acme"  # It has the account's key, and certificates/<authority>/<host>/ for each host.
ERROR_LOG = "acme-errors.log"
_MAX_REASON_CHARACTERS = 500


class _Failure(NamedTuple):
    time: float
    reason: str


def describe(folder: Path, authority_url: str, hosts: Collection[str]) -> dict[str, pb.Certificate]:
    failures = _last_failures(folder / ERROR_LOG)
    return {host: _describe(_stored(folder, authority_url, host), failures.get(host)) for host in hosts}


def _describe(stored: Path | None, failure: _Failure | None) -> pb.Certificate:
    expiry = None
    with suppress(OSError, ValueError):  # Caddy deletes expired certificates.
        if stored:
            expiry = x509.load_pem_x509_certificate(stored.read_bytes()).not_valid_after_utc
            failure = failure if failure and failure.time > stored.stat().st_mtime else None
    is_valid = expiry is not None and expiry > datetime.datetime.now(datetime.UTC)
    if failure:
        detail = f"The last attempt failed: {failure.reason}. Check the host's DNS records, then visit it over HTTPS."
        if is_valid:
            detail += f" Its certificate is valid until {expiry:%Y-%m-%d %H:%M} UTC."
        return pb.Certificate(state=pb.CERTIFICATE_STATE_FAILED, detail=detail)
    if not expiry:
        detail = "It is requested at the first visit over HTTPS while the app is live."
        return pb.Certificate(state=pb.CERTIFICATE_STATE_PENDING, detail=detail)
    if not is_valid:
        detail = "It has expired. It is renewed at the next visit over HTTPS while the app is live."
        return pb.Certificate(state=pb.CERTIFICATE_STATE_FAILED, detail=detail)
    certificate = pb.Certificate(state=pb.CERTIFICATE_STATE_ISSUED)
    certificate.expire_time.FromDatetime(expiry)
    return certificate


def _stored(folder: Path, authority_url: str, host: str) -> Path | None:
    """Caddy uses only the certificates of the current authority, whose folder's name begins with its host name."""
    authority = (urlsplit(authority_url).hostname or "").replace(":", "")
    with suppress(OSError):
        found = (folder / STORAGE / "certificates").glob(f"{authority}*/{host}/{host}.crt")
        return max(found, key=lambda path: path.stat().st_mtime, default=None)
    return None


def _last_failures(log: Path) -> dict[str, _Failure]:
    failures = {}
    with suppress(FileNotFoundError), log.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError):  # The last line may be incomplete, and some lines name no host.
                entry = json.loads(line)
                # The authority quotes what it found at the host, and anyone may have written that.
                reason = "".join(each if each.isprintable() else " " for each in entry["error"])
                failures[entry["identifier"]] = _Failure(entry["ts"], reason[:_MAX_REASON_CHARACTERS].rstrip(". "))
    return failures
