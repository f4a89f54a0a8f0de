"""The name that a folder or archive suggests for its app."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path

# These say nothing of the app, and two apps that took such a name would replace each other.
_OUTPUT_FOLDERS = {"dist", "build", "out", "public", "_site"}
_MAX_SLUG = 63


def name_for(path: str | os.PathLike[str]) -> str:
    """A valid project id and slug: "My Shop", "my-shop.zip" and "my-shop/dist" all give "my-shop"."""
    place = Path(os.path.abspath(path))  # noqa: PTH100 - unlike resolve(), it keeps the name of a link
    names = [re.sub(r"\.(zip|tgz|tar(\.gz)?)$", "", name, flags=re.IGNORECASE) for name in reversed(place.parts)]
    return slug_for(next(name for name in names if name.lower() not in _OUTPUT_FOLDERS))


def slug_for(name: str) -> str:
    """Where letters are lost, a hash of the name keeps different names apart."""
    name = unicodedata.normalize("NFKD", name.casefold())
    plain = "".join(character for character in name if not unicodedata.combining(character))
    slug = re.sub(r"[^a-z0-9]+", "-", plain).strip("-")
    if slug and plain.isascii() and len(slug) <= _MAX_SLUG:
        return slug
    return f"{slug[: _MAX_SLUG - 9].rstrip('-') or 'app'}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
