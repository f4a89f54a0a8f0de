"""The tokens and key that `shiponce dev` makes once for a data folder."""

import json
import os
import secrets
import tempfile
from pathlib import Path

from shiponce.problems import SetupError

_NAMES = ("token", "orchestrator_token", "secret_key")


def load_or_create(data_dir: Path) -> dict[str, str]:
    """Each one by the name of its setting."""
    path = data_dir / "credentials.json"
    if not path.exists():
        write_private(path, {name: secrets.token_urlsafe(32) for name in _NAMES})
    try:
        kept = json.loads(path.read_bytes())
        return {name: str(kept[name]) for name in _NAMES}
    except (ValueError, KeyError, TypeError):
        raise SetupError(
            f"{path} is damaged. Restore it, or delete it to get new tokens and a new key, "
            "which cannot read the variables that the old one encrypted."
        ) from None


def write_private(path: Path, values: dict[str, str]) -> None:
    """Writes a JSON file that only this user can read, whole or not at all."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as draft:
        json.dump({"version": 1, **values}, draft, indent=2)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
