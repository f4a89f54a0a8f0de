"""Derives an app's default name from the name of its folder or archive."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path

# The parent folder's name is used instead of these. Otherwise two apps that are both in "dist" would get the same
# name, and replace each other.
_OUTPUT_FOLDERS = {"dist", "build", "out", "public", "_site"}
_MAX_SLUG_LENGTH = 63


def name_for(path: str | os.PathLike[str]) -> str:
    """Returns a valid project id and slug. "My Shop", "my-shop.zip" and "my-shop/dist" all give "my-shop"."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - unlike resolve(), it keeps the name of a link
    names = [re.sub(r"\.(zip|tgz|tar(\.gz)?)$", "", name, flags=re.IGNORECASE) for name in reversed(absolute.parts)]
    return slug_for(next(name for name in names if name.lower() not in _OUTPUT_FOLDERS))


def slug_for(name: str) -> str:
    """Returns a valid slug. If letters have to be dropped, it adds a hash so that different names stay different."""
    name = unicodedata.normalize("NFKD", name.casefold())
    unaccented = "".join(character for character in name if not unicodedata.combining(character))
    slug = re.sub(r"[^a-z0-9]+", "-", unaccented).strip("-")
    if slug and unaccented.isascii() and len(slug) <= _MAX_SLUG_LENGTH:
        return slug
    suffix = "-" + hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    start = slug[: _MAX_SLUG_LENGTH - len(suffix)].rstrip("-") or "app"
    return start + suffix
