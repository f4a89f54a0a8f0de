"""Writes the parts of a Caddyfile that serve a site.

An app must not be able to inject configuration. So paths and targets are percent-encoded or escaped, and cannot hold
a space, a quote or a brace. Each header's value goes in a file of its own, which Caddy reads as plain text.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from shiponce.orchestrator.sites import content_types
from shiponce.orchestrator.sites.headers import HeaderRule
from shiponce.orchestrator.sites.preparation import Rules
from shiponce.orchestrator.sites.redirects import Redirect

# This splits a redirect's target into its origin, path, query and fragment. Each may be empty.
_TARGET = re.compile(r"((?:[A-Za-z]+:)?//[^/?#]*)?([^?#]*)([^#]*)(.*)")


def site_snippets() -> str:
    """Returns site.caddyfile, with its table of content types filled in."""
    rows = [f'~(?i)\\.(?:{names.replace(" ", "|")})$ "{kind}"' for kind, names in content_types.EXTENSIONS.items()]
    rows += [f'{name} "{kind}"' for name, kind in content_types.NAMES.items()]
    rows += [f'~^[^.]*$ "{content_types.WITHOUT_EXTENSION}"', f'default "{content_types.UNKNOWN}"']
    return Path(__file__).with_name("site.caddyfile").read_text().replace("@CONTENT_TYPES@", "\n".join(rows))


def write(rules: Rules, folder: Path, first_lines: Sequence[str] = ()) -> None:
    """Writes a Caddyfile and headers/ into `folder`. `caddy run` there then serves `folder`/site on $HOST:$PORT.

    `first_lines` are directives that run before the site's rules, for a Caddy that has no gateway in front of it.
    """
    header_lines, values = _header_lines(rules.header_rules)
    snippets = [
        site_snippets(),
        _snippet("first_lines", first_lines),
        _snippet("header_rules", header_lines),
        _snippet("redirect_rules", _redirect_lines(rules.redirect_rules)),
    ]
    text = Path(__file__).with_name("rules.caddyfile").read_text().replace("@SNIPPETS@", "\n".join(snippets))
    (folder / "Caddyfile").write_text(text)
    (folder / "headers").mkdir()
    for name, value in values.items():
        (folder / name).write_text(value)


def _snippet(name: str, lines: Sequence[str]) -> str:
    return "".join([f"({name}) {{\n", *(f"\t{line}\n" for line in lines), "}\n"])


def _header_lines(rules: list[HeaderRule]) -> tuple[list[str], dict[str, str]]:
    """Returns the lines of the Caddyfile, and the text of each file of a header's value that they name, by its path."""
    lines: list[str] = []
    values: dict[str, str] = {}
    for number, rule in enumerate(rules):
        lines += [f"@path{number} vars_regexp {{sent_path}} {rule.path.regex}", f"header @path{number} {{"]
        for name, value in rule.headers.items():
            file = f"headers/{len(values)}"  # Without a slash, Caddy would read {file.…} as a part of the request.
            values[file] = value
            lines.append(f'\t"{name}" {{file.{file}}}')
        lines.append("}")
    return lines, values


def _redirect_lines(rules: list[Redirect]) -> list[str]:
    """Returns a Caddy `map` from a request's path to the first rule that matches. rules.caddyfile applies that rule."""
    # Caddy refuses a repeated pattern, and only the first rule with it could ever apply.
    first_rules: dict[str, Redirect] = {}
    for rule in rules:
        first_rules.setdefault(rule.source.regex, rule)
    lines = ["map {sent_path} {rule_kind} {rule_status} {rule_origin} {rule_path} {rule_query} {rule_fragment} {"]
    for regex, rule in first_rules.items():
        # In a map's output, ${1} stands for the first group of the pattern.
        target = "".join(part if isinstance(part, str) else f"${{{part}}}" for part in rule.target)
        found = _TARGET.fullmatch(target)
        assert found
        outputs = ("forced" if rule.is_forced else "unforced", rule.status, *found.groups(""))
        lines.append(f"\t~{regex} " + " ".join(f'"{output}"' for output in outputs))
    return [*lines, '\tdefault "none" "" "" "" "" ""', "}"]
