"""Parses a `_redirects` file, in Netlify's format. It does no I/O."""

import re
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import quote

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.sites.paths import SPLAT, PathPattern, Unsupported, numbered_lines, parse_pattern

FILE = "_redirects"
MAX_RULES = 5000
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_ORIGIN = re.compile(r"(?i)(https?:)?//[a-z0-9.-]+(:\d{1,5})?(?=[/?#]|$)")


@dataclass(frozen=True)
class Redirect:
    """One rule. With a status of 3xx it sends the visitor to its target, and with any other it serves that file."""

    source: PathPattern
    # The target's parts: percent-encoded text, and numbers that stand for the groups of `source`, counted from 1.
    # The rule `/news/:year/* /blog/:year/:splat` has the target ("/blog/", 1, "/", 2).
    target: tuple[str | int, ...]
    status: int
    is_forced: bool  # Whether the status ends with !. Only then does the rule apply where the site has a file.

    @property
    def fixed_page(self) -> str:
        """The path of the one file that this rule always serves with status 200, or an empty string."""
        first, *others = self.target
        return first if self.status == 200 and isinstance(first, str) and not others else ""


def parse(text: str) -> tuple[list[Redirect], list[str]]:
    """Returns the rules in order, and a note for each line that is not used."""
    rules, notes = [], []
    for number, line in numbered_lines(FILE, text):
        words = list(takewhile(lambda word: not word.startswith("#"), line.split()))
        if any(word.lower().startswith("role=") for word in words):
            raise BuildFailed(
                f"Line {number} of {FILE} limits a path to a role. That is not supported, and the path would be "
                "public. Remove the line if it may be, or else check access in a server."
            )
        try:
            rules.append(_rule(words))
        except Unsupported as reason:
            notes.append(f"Line {number} of {FILE} is not used: {reason}.")
    if len(rules) > MAX_RULES:
        raise BuildFailed(f"{FILE} has more than {MAX_RULES:,} rules. Combine some with * or :placeholders.")
    return rules, notes


def without_fallback(rules: list[Redirect]) -> tuple[list[Redirect], str]:
    """Returns the rules without a final one such as `/* /index.html 200`, and that rule's page or an empty string."""
    last = rules[-1] if rules else None
    if last and last.source == parse_pattern("/*") and last.fixed_page and not last.is_forced:
        return rules[:-1], last.fixed_page
    return rules, ""


def _rule(words: list[str]) -> Redirect:
    if len(words) < 2 or not re.match(r"(?i)[\w/*:%.]", words[0]) or re.search(r"[,;]$", words[0]):
        raise Unsupported("write a path, a target and optionally a status, with spaces between, such as /old /new 301")
    source, target, *options = words
    if re.match(r"[\w-]+=", target):
        raise Unsupported("matching a query is not supported. Match the path alone")
    if any("=" in option for option in options):
        raise Unsupported("conditions such as Country and Language are not supported. Remove the condition")
    found = re.fullmatch(r"(200|30[12378]|4\d\d)(!?)", " ".join(options) or "301", re.ASCII)
    if not found:
        raise Unsupported(
            "after the target, write only a status: 200, 301, 302, 303, 307, 308 or 4xx, optionally with !"
        )
    status, pattern = int(found[1]), parse_pattern(source)
    if "*" in source.rstrip("/")[:-1]:
        raise Unsupported("* can only end a path. Use a :placeholder for a part in the middle")
    if status in REDIRECT_STATUSES and source.rstrip("/") == target.rstrip("/"):
        raise Unsupported("a rule matches with or without a final slash, so this one would never end. Remove it")
    return Redirect(pattern, _target(target, pattern, status), status, is_forced=bool(found[2]))


def _target(text: str, source: PathPattern, status: int) -> tuple[str | int, ...]:
    """Returns the value of `Redirect.target` for a rule's second word."""
    origin = found[0] if (found := _ORIGIN.match(text)) else ""
    if not origin and (text.startswith("//") or not text.startswith("/")):
        raise Unsupported("its target must start with /, or with https:// and a plain host name")
    if status not in REDIRECT_STATUSES:
        if origin:
            raise Unsupported("passing requests on to another host is not supported. Use 302, or publish a server")
        text = re.split("[?#]", text)[0]  # A file is the same whatever the query.
    parts: list[str | int] = [origin]
    for piece in re.split(r"(:[A-Za-z]\w*)", text.removeprefix(origin), flags=re.ASCII):
        if piece.startswith(":") and piece[1:] in source.names:
            parts += [source.names.index(piece[1:]) + 1, ""]  # The empty string collects the text that follows.
        elif piece == f":{SPLAT}":
            raise Unsupported("its target has :splat, but its path has no *. End the path with /*")
        else:
            parts[-1] = f"{parts[-1]}{_percent_encode(piece)}"
    return tuple(part for part in parts if part)


def _percent_encode(text: str) -> str:
    """Encodes what a URL cannot hold. An escape such as %20 is left as it is, and any other % becomes %25."""
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="/?#%&=+,;:@!*()")
