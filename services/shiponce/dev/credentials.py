"""The tokens and key that `shiponce dev` makes once for a data folder."""

import json
import os
import secrets
import tempfile
from pathlib import Path

from shiponce.problems import SetupError
from shiponce.settings import Settings

_NAMES = ("token", "orchestrator_token", "secret_key")


def load_or_create(data_dir: Path) -> dict[str, str]:
    """The credentials of this data folder, keyed by the names of their settings. The first call creates them."""
    path = data_dir / "credentials.json"
    if not path.exists():
        write_private(path, {name: secrets.token_urlsafe(32) for name in _NAMES})
    try:
        stored = json.loads(path.read_bytes())
        return {name: str(stored[name]) for name in _NAMES}
    except (ValueError, KeyError, TypeError):
        raise SetupError(
            f"{path} is damaged. Restore it, or delete it to get new tokens and a new key, "
            "which cannot read the variables that the old one encrypted."
        ) from None


def missing_from(settings: Settings, data_dir: Path) -> dict[str, str]:
    """The data folder's credentials for the settings that the user has not set."""
    return {name: value for name, value in load_or_create(data_dir).items() if not getattr(settings, name)}


def write_private(path: Path, values: dict[str, str]) -> None:
    """Writes a JSON file that only this user can read. The file is replaced atomically."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as temporary:
        json.dump({"version": 1, **values}, temporary, indent=2)
        temporary.flush()
        os.fsync(temporary.fileno())
    Path(temporary.name).replace(path)
