"""Works out which service a client calls, with which token, and for how long it retries."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from shiponce.client import connection
from shiponce.client.errors import ConfigurationError, NoService

RETRY_SECONDS = 30.0
RECONNECT_SECONDS = 600.0


@dataclass(frozen=True)
class Target:
    """A client's settings, after the environment and the defaults have filled in what the caller left out."""

    address: str
    # The gRPC metadata of every call. It holds the token, so it is left out of the repr.
    metadata: tuple[tuple[str, str], ...] = field(repr=False)
    retry_seconds: float
    reconnect_seconds: float


def find_target(
    address: str | None,
    token: str | None,
    retry_seconds: float | None,
    reconnect_seconds: float | None,
    has_channel: bool,
) -> Target:
    """Takes each setting from its argument, or else from the environment, or else from the running `shiponce dev`."""
    token = _setting("TOKEN") if token is None else token
    if has_channel:
        # The channel may lead to any server, so the token of `shiponce dev` must not be sent on it.
        address = address or "the given channel"
    else:
        address, token = _fill_in_from_dev(address or _setting("PUBLISH_ADDRESS"), token)
    try:
        token = connection.clean_token(token or "")
    except ValueError as error:
        raise ConfigurationError(str(error)) from error
    return Target(
        address,
        (("authorization", f"Bearer {token}"),) if token else (),
        _seconds_setting("RETRY_SECONDS", RETRY_SECONDS) if retry_seconds is None else retry_seconds,
        _seconds_setting("RECONNECT_SECONDS", RECONNECT_SECONDS) if reconnect_seconds is None else reconnect_seconds,
    )


def _fill_in_from_dev(address: str | None, token: str | None) -> tuple[str, str]:
    """Supplies a missing address or token. The token of `shiponce dev` is only ever used with its own address."""
    if address and token is not None:
        return address, token
    dev_address, dev_token = _read_dev_file()
    if token is not None:
        return dev_address or connection.DEFAULT_ADDRESS, token
    if dev_address and address in (None, dev_address):
        return dev_address, dev_token
    if address:
        raise ConfigurationError(f"There is no token for {address}. Set SHIPONCE_TOKEN to one that it accepts.")
    raise NoService(
        "shiponce is not running here. Start `shiponce dev` in another terminal, "
        "or set SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN to use a service elsewhere."
    )


def _read_dev_file() -> tuple[str, str]:
    """Returns the address and token of the running `shiponce dev`, or two empty strings if none is running."""
    path = Path(_setting("DATA_DIR") or connection.default_data_dir()).expanduser() / connection.DEV_FILE
    try:
        dev = json.loads(path.read_bytes())
        return str(dev["address"]), str(dev["token"])
    except (FileNotFoundError, NotADirectoryError):
        return "", ""
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ConfigurationError(
            f"Cannot read {path}. Restart `shiponce dev`, or set SHIPONCE_PUBLISH_ADDRESS and SHIPONCE_TOKEN."
        ) from error


def _setting(name: str) -> str | None:
    return os.environ.get(f"SHIPONCE_{name}", "").strip() or None


def _seconds_setting(name: str, default: float) -> float:
    try:
        if (seconds := float(_setting(name) or default)) >= 0:
            return seconds
    except ValueError:
        pass
    raise ConfigurationError(f"SHIPONCE_{name} must be a number of seconds, such as {default:g}.")
