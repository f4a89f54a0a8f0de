"""Keys derived from SHIPONCE_SECRET_KEY, one for each use."""

import base64
import hmac
from collections.abc import Sequence

from cryptography.fernet import Fernet, MultiFernet


def derive(secret_key: str, use: str) -> bytes:
    return hmac.digest(secret_key.encode(), f"shiponce {use}".encode(), "sha256")


def cipher(secret_keys: Sequence[str]) -> MultiFernet:
    """Encrypts with the first key and decrypts with any."""
    return MultiFernet([Fernet(base64.urlsafe_b64encode(derive(key, "variables"))) for key in secret_keys])
