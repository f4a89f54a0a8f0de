"""Derives a separate key for each purpose from SHIPONCE_SECRET_KEY."""

import base64
import hmac
from collections.abc import Sequence

from cryptography.fernet import Fernet, MultiFernet


def derive(secret_key: str, purpose: str) -> bytes:
    """Stored variables and issued tokens depend on the result, so neither the formula nor a purpose may change."""
    return hmac.digest(secret_key.encode(), f"shiponce {purpose}".encode(), "sha256")


def cipher(secret_keys: Sequence[str]) -> MultiFernet:
    """The cipher for apps' variables. It encrypts with the first key, and decrypts with any of them."""
    return MultiFernet([Fernet(base64.urlsafe_b64encode(derive(key, "variables"))) for key in secret_keys])
