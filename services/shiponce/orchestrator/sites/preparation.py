"""Prepares a built site to be served. It does blocking I/O.

It reads the site's `_redirects` and `_headers`, and writes the marker files that `markers.py` describes.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from shiponce.orchestrator.detect.source import read_text
from shiponce.orchestrator.sites import headers, markers, redirects
from shiponce.orchestrator.symlinks import is_file_within

_MAX_NOTES_FOR_A_FILE = 20
# A site that was built elsewhere has no plan that names its generator, but its pages often do.
_GENERATOR_TAG = re.compile(rb"(?i)<meta\b(?=[^>]{0,200}name=[\"']?generator\b)[^>]{0,200}content=[\"']?([a-z]+)")
_MAKES_MANY_PAGES = (
    *("astro", "docusaurus", "eleventy", "gatsby", "hexo", "hugo", "jekyll"),
    *("mkdocs", "pelican", "quarto", "starlight", "vitepress", "zola"),
)


@dataclass
class Rules:
    """A site's redirects and headers. The shared gateway applies none, so a site with any runs a Caddy of its own."""

    redirect_rules: list[redirects.Redirect] = field(default_factory=list)
    header_rules: list[headers.HeaderRule] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.redirect_rules or self.header_rules)


def rule_files_in(site: Path) -> list[str]:
    """Returns which of `_redirects` and `_headers` the site has. Call it before `prepare`, which deletes them."""
    return [name for name in (redirects.FILE, headers.FILE) if is_file_within(site, name)]


def prepare(site: Path, many_pages: bool) -> tuple[Rules, list[str]]:
    """Returns the site's rules, and notes for the log. Its hidden files must have been deleted.

    `many_pages` says that the site has a file for each page. Otherwise it may be a single-page app.
    """
    notes = _notes_on_misnamed_files(site)
    redirect_rules, unused_redirects = redirects.parse(_read_and_delete(site, redirects.FILE))
    header_rules, unused_headers = headers.parse(_read_and_delete(site, headers.FILE))
    notes += _notes_on_rules(redirects.FILE, len(redirect_rules), unused_redirects)
    notes += _notes_on_rules(headers.FILE, len(header_rules), unused_headers)

    # Single-page apps often have only the rule `/* /index.html 200`. As a marker, it needs no Caddy of the site's own.
    other_rules, fallback = redirects.without_fallback(redirect_rules)
    if fallback and (page := _html_file_for(site, fallback)):
        markers.set_fallback(site, page)
        redirect_rules = other_rules
    for target in sorted({rule.fixed_page for rule in redirect_rules} - {""}):
        if not _file_for(site, target) and len(notes) < 3 * _MAX_NOTES_FOR_A_FILE:
            notes.append(f"A rule in {redirects.FILE} serves {target[:200]}, but the site has no such file.")
    if many_pages or _names_a_generator_of_many_pages(site):
        markers.set_many_pages(site)
    paths = list(markers.regular_files(site))
    if count := sum(markers.mark_if_hashed(site, path) for path in paths):
        notes.append(f"Browsers may cache {count:,} {'file' if count == 1 else 'files'} with a hashed name for a year.")
    return Rules(redirect_rules, header_rules), notes


def _notes_on_misnamed_files(site: Path) -> list[str]:
    notes = []
    for path in sorted(site.iterdir()):
        found = re.fullmatch(r"(?i)(_redirects|_headers)(\.txt)?", path.name)
        if found and path.name != (proper := found[1].lower()):
            notes.append(f"{path.name} is served as an ordinary file. For its rules to be used, rename it to {proper}.")
    return notes


def _notes_on_rules(file: str, rule_count: int, unused_lines: list[str]) -> list[str]:
    notes = unused_lines[:_MAX_NOTES_FOR_A_FILE]
    if len(unused_lines) > _MAX_NOTES_FOR_A_FILE:
        notes.append(f"{len(unused_lines) - _MAX_NOTES_FOR_A_FILE:,} more lines of {file} are not used.")
    if rule_count:
        notes.append(f"Using {rule_count:,} {'rule' if rule_count == 1 else 'rules'} from {file}.")
    return notes


def _read_and_delete(site: Path, name: str) -> str:
    """Returns the text of a file of rules, and deletes the file so that it is not served."""
    if not is_file_within(site, name):
        return ""
    text = read_text(site / name)
    (site / name).unlink()
    return text


def _file_for(site: Path, target: str) -> Path | None:
    """Returns the file that answers for a URL's path, in the order in which site.caddyfile looks for one."""
    path = os.path.normpath(unquote(target)).strip("/")
    names = (path, f"{path}/index.html".lstrip("/"), f"{path}.html")
    return next((site / name for name in names if is_file_within(site, name)), None)


def _html_file_for(site: Path, target: str) -> Path | None:
    return file if (file := _file_for(site, target)) and file.suffix == ".html" else None


def _names_a_generator_of_many_pages(site: Path) -> bool:
    if not is_file_within(site, "index.html"):
        return False
    with (site / "index.html").open("rb") as page:
        return any(name.decode().lower() in _MAKES_MANY_PAGES for name in _GENERATOR_TAG.findall(page.read(1 << 16)))
