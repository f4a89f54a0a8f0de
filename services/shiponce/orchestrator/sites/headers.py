"""Parses a `_headers` file, in Netlify's format. It does no I/O."""

import re
from dataclasses import dataclass

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.sites.paths import PathPattern, Unsupported, numbered_lines, parse_pattern

FILE = "_headers"
MAX_HEADERS = 1000

# These describe the connection or the body's encoding, or give orders to a proxy in front of the gateway.
_RESERVED = re.compile(
    "accept-ranges|age|allow|alt-svc|connection|content-(encoding|length|range)|date|etag|keep-alive|last-modified|"
    "location|proxy-.*|server|shiponce-.*|te|trailer|transfer-encoding|upgrade|x-accel-.*|x-sendfile"
)
# Apps share a parent domain, and a browser applies these to all of it.
_AFFECT_OTHER_APPS = ("set-cookie", "clear-site-data")


@dataclass(frozen=True)
class HeaderRule:
    """The headers for the paths that match a pattern. Where rules set the same header, the later one wins."""

    path: PathPattern
    headers: dict[str, str]  # The names are in lower case.


def parse(text: str) -> tuple[list[HeaderRule], list[str]]:
    """Returns the rules in order, and a note for each line that is not used."""
    rules: list[HeaderRule] = []
    notes = []
    current: HeaderRule | None = None
    for number, line in numbered_lines(FILE, text):
        if re.match(r"(?i)basic-auth\s*:", line):
            raise BuildFailed(
                f"Line {number} of {FILE} sets a password. That is not supported, and the site would be public. "
                "Remove the line if it may be, or else check the password in a server."
            )
        try:
            if re.match(r"(?i)[/*]|https?://", line):
                current = None  # If this path is not supported, its headers must not go to the path before it.
                current = HeaderRule(_path(line), {})
                rules.append(current)
            elif not re.match(r"!|\S+\s*:", line):
                current = None  # This may be a path that lacks its slash, so the headers below it are not used.
                raise Unsupported("write a path that starts with /, or a header as Name: value")
            elif current:
                name, value = _header(line)
                current.headers[name] = f"{current.headers[name]}, {value}" if name in current.headers else value
            else:
                raise Unsupported("there is no usable path above it. Put one there, such as /*")
        except Unsupported as reason:
            notes.append(f"Line {number} of {FILE} is not used: {reason}.")
    if sum(len(rule.headers) for rule in rules) > MAX_HEADERS:
        raise BuildFailed(f"{FILE} sets more than {MAX_HEADERS:,} headers. Combine some paths with *.")
    return [rule for rule in rules if rule.headers], notes


def _path(line: str) -> PathPattern:
    path = re.split(r"\s+#", line)[0]
    if re.search(r"\s", path):
        raise Unsupported("a path must be alone on its line. Put each header on a line below, and write a space as %20")
    return parse_pattern(path)


def _header(line: str) -> tuple[str, str]:
    if line.startswith("!"):
        raise Unsupported("removing a header with ! is not supported. Set it only for the paths that need it")
    found = re.fullmatch(r"([A-Za-z][A-Za-z0-9_-]*)\s*:\s*(.*)", line)
    if not found or not re.fullmatch(r"[\t -~]+", found[2]):
        raise Unsupported("write a header as Name: value, in ASCII, with straight quotes and ordinary spaces")
    name = found[1].lower()
    if name in _AFFECT_OTHER_APPS:
        raise Unsupported(f"{found[1]} could affect other apps on this domain. Remove it")
    if _RESERVED.fullmatch(name):
        raise Unsupported(f"only the platform sets {found[1][:50]}. Remove it")
    return name, found[2]
