"""The path patterns of `_redirects` and `_headers`, such as /news/:year/*. It does no I/O."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote

from shiponce.orchestrator.failures import BuildFailed

SPLAT = "splat"  # The name by which a rule refers to what * matched.
MAX_LINE_LENGTH = 8192
_MAX_PATH_LENGTH = 1024
_MAX_WILDCARDS = 9


class Unsupported(Exception):
    """Raised for a line of a rules file that cannot be used. The message says why, and what to write instead."""


@dataclass(frozen=True)
class PathPattern:
    """A regular expression for a request's percent-encoded path, with the names of its groups in order.

    It means the same to Python and to Caddy, which uses Go's syntax. It never has a space, quote or brace, so it is
    safe to write into a Caddyfile.
    """

    regex: str
    names: tuple[str, ...]


def parse_pattern(text: str) -> PathPattern:
    """As on Netlify, a pattern matches with or without a final slash, and /news/* also matches /news."""
    if re.match(r"(?i)https?://", text):
        raise Unsupported("a rule for one domain is not supported. Start it with the path, such as /old")
    if "?" in text:
        raise Unsupported("matching a query is not supported. Match the path alone")
    if len(text) > _MAX_PATH_LENGTH:
        raise Unsupported(f"its path is longer than {_MAX_PATH_LENGTH:,} characters. Shorten it")
    segments = [segment for segment in text.split("/") if segment]
    ends_with_splat = segments[-1:] == ["*"]
    regex, names = "", []
    for segment in segments[:-1] if ends_with_splat else segments:
        if re.fullmatch(r":[A-Za-z]\w*", segment, re.ASCII):
            regex += "/+([^/]+)"
            names.append(segment[1:])
        else:
            regex += "/+" + "(.*)".join(map(_literal, segment.split("*")))
            names += [SPLAT] * segment.count("*")
    if ends_with_splat:
        names.append(SPLAT)
    if len(names) > _MAX_WILDCARDS:
        raise Unsupported(f"it has more than {_MAX_WILDCARDS} wildcards and placeholders. Use fewer")
    return PathPattern(f"^{regex}(?:/+(.*))?$" if ends_with_splat else f"^{regex}/*$", tuple(names))


def _literal(text: str) -> str:
    """Returns a regular expression that matches this text in each form in which a request may spell it.

    Browsers differ in which punctuation they percent-encode, and systems in whether é is one character or two.
    """
    plain = unquote(text, errors="surrogateescape")
    forms = dict.fromkeys("".join(map(_character, unicodedata.normalize(form, plain))) for form in ("NFC", "NFD"))
    return "".join(forms) if len(forms) == 1 else f"(?:{'|'.join(forms)})"


def _character(character: str) -> str:
    """Returns a regular expression for one character. ASCII punctuation may be sent plain or percent-encoded."""
    if re.fullmatch(r"[A-Za-z0-9_-]", character):
        return character
    if character == ".":
        return r"\."
    if not character.isascii() or character in "/%":
        return f"(?i:{quote(character, safe='', errors='surrogateescape')})"
    return rf"(?i:\x{ord(character):02x}|%{ord(character):02x})"


def numbered_lines(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Yields the lines that are neither empty nor comments, without the space around them."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise BuildFailed(f"Line {number} of {name} is longer than {MAX_LINE_LENGTH:,} characters. Shorten it.")
        # Joining two files leaves the byte order mark of the second at the start of a line.
        if (stripped := line.lstrip("\ufeff").strip()) and not stripped.startswith("#"):
            yield number, stripped
