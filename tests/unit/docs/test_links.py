"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.paths import REPOSITORY

README = REPOSITORY / "README.md"
MANUAL = sorted(REPOSITORY.glob("docs/*.md"))
PAGES = [README, *MANUAL, *sorted(REPOSITORY.glob("examples/*/README.md"))]


def prose(page):
    """The page's text without its code blocks, whose comments look like headings."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchor of each heading, as GitHub makes it."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Each as the file that it leads to, and its anchor or an empty string."""
    for link in map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", prose(page))):
        if not link.scheme:
            yield (page.parent / unquote(link.path) if link.path else page).resolve(), link.fragment


def broken_links(page):
    return [
        (target.name, anchor)
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# An app's `row`\n```sh\n# comment\n```\n"
        "[good](#an-apps-row) [good](page.md) [web](https://example.com) [bad](gone.md) [bad](page.md#comment)\n"
    )
    assert broken_links(page) == [("gone.md", ""), ("page.md", "comment")]


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in relative_links(README)}
    assert [page.name for page in MANUAL if page.resolve() not in linked] == []
