"""Reads a built site's rules, and writes the markers that say how to serve it. Everything here blocks."""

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
    """The rules of a site that markers cannot express. A site that has any needs a Caddy of its own."""

    redirect_rules: list[redirects.Redirect] = field(default_factory=list)
    header_rules: list[headers.HeaderRule] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.redirect_rules or self.header_rules)


def rule_files_in(site: Path) -> list[str]:
    return [name for name in (redirects.FILE, headers.FILE) if is_file_within(site, name)]


def prepare(site: Path, many_pages: bool) -> tuple[Rules, list[str]]:
    """Returns the site's rules, and notes for the log. Its hidden files must have been deleted."""
    notes = [
        f"{path.name} is served as an ordinary file. For its rules to be used, rename it to {found[1].lower()}."
        for path in sorted(site.iterdir())
        if (found := re.fullmatch(r"(?i)(_redirects|_headers)(\.txt)?", path.name)) and path.name != found[1].lower()
    ]
    redirect_rules, unused_redirects = redirects.parse(_take(site, redirects.FILE))
    header_rules, unused_headers = headers.parse(_take(site, headers.FILE))
    for name, count, unused in [
        (redirects.FILE, len(redirect_rules), unused_redirects),
        (headers.FILE, len(header_rules), unused_headers),
    ]:
        notes += unused[:_MAX_NOTES_FOR_A_FILE]
        if len(unused) > _MAX_NOTES_FOR_A_FILE:
            notes.append(f"{len(unused) - _MAX_NOTES_FOR_A_FILE:,} more lines of {name} are not used.")
        if count:
            notes.append(f"Using {count:,} {'rule' if count == 1 else 'rules'} from {name}.")

    others, fallback = redirects.without_fallback(redirect_rules)
    if fallback and (page := _page(site, fallback)):
        markers.set_fallback(site, page)
        redirect_rules = others
    for target in sorted({rule.fixed_page for rule in redirect_rules} - {""}):
        if not _file(site, target) and len(notes) < 3 * _MAX_NOTES_FOR_A_FILE:
            notes.append(f"A rule in {redirects.FILE} serves {target[:200]}, but the site has no such file.")
    if many_pages or _names_a_generator_of_many_pages(site):
        markers.set_many_pages(site)
    if count := sum(markers.mark_if_hashed(site, path) for path in list(markers.regular_files(site))):
        notes.append(f"Browsers may cache {count:,} {'file' if count == 1 else 'files'} with a hashed name for a year.")
    return Rules(redirect_rules, header_rules), notes


def _take(site: Path, name: str) -> str:
    """Returns the text of a file of rules, and deletes the file so that it is not served."""
    if not is_file_within(site, name):
        return ""
    text = read_text(site / name)
    (site / name).unlink()
    return text


def _file(site: Path, target: str) -> Path | None:
    path = os.path.normpath(unquote(target)).strip("/")
    names = (path, f"{path}/index.html".lstrip("/"), f"{path}.html")
    return next((site / name for name in names if is_file_within(site, name)), None)


def _page(site: Path, target: str) -> Path | None:
    return file if (file := _file(site, target)) and file.suffix == ".html" else None


def _names_a_generator_of_many_pages(site: Path) -> bool:
    if not is_file_within(site, "index.html"):
        return False
    with (site / "index.html").open("rb") as page:
        return any(name.decode().lower() in _MAKES_MANY_PAGES for name in _GENERATOR_TAG.findall(page.read(1 << 16)))
