import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.sites import headers, preparation, redirects, unused_rules


def site_with(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def test_a_redirect_has_a_target_with_groups_and_a_status():
    [first, second], notes = redirects.parse("# Moved\n/news/:year/*  /blog/:splat/:year#top  302!  # Why\n/a /b")
    assert (first.target, first.status, first.is_forced) == (("/blog/", 2, "/", 1, "#top"), 302, True)
    assert re.fullmatch(first.source.regex, "/news/2024/a/b").groups() == ("2024", "a/b")
    assert (second.status, second.is_forced, notes) == (301, False, [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/api/* https://example.com/:splat 200", "another host"),
        ("/api/* //example.com/:splat 404", "another host"),
        ("/go/* https://:splat", "plain host name"),
        ("/go/* https://example.com:splat", "plain host name"),
        ("/a javascript:alert(1)", "must start with /"),
        ("https://old.example.com/* /:splat", "one domain"),
        ("/store id=:id /blog/:id", "query"),
        ("/store?id=1 /blog", "query"),
        ("/ /de 302 Language=de", "conditions"),
        ("/a /b 500", "only a status"),
        ("/a b /c", "only a status"),
        ("/a", "a target"),
        ("/a,/b,301", "with spaces between"),
        ("/a/*/b /c", "only end a path"),
        ("/a /b/:splat", "has no *"),
        ("/a /a/ 301!", "never end"),
    ],
)
def test_a_redirect_that_is_not_used_is_named(line, reason):
    rules, [note] = redirects.parse(f"/first /ok\n\n{line}\n/last /ok")
    assert len(rules) == 2 and note.startswith("Line 3 of _redirects is not used") and reason in note


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Set-Cookie: a=b; Domain=example.com", "other apps"),
        ('Clear-Site-Data: "cookies"', "other apps"),
        ("Content-Length: 1", "only the platform"),
        ("X-Accel-Redirect: /other", "only the platform"),
        ("-Server: x", "Name: value"),
        ("X-Empty:", "Name: value"),
        ("X-Quote: “a”", "straight quotes"),
        ("! X-Frame-Options", "not supported"),
    ],
)
def test_a_header_that_is_not_used_is_named(line, reason):
    [rule], [note] = headers.parse(f"/*\n  {line}\n  X-A: 1\n  x-a: 2")
    assert rule.headers == {"x-a": "1, 2"} and note.startswith("Line 2 of _headers") and reason in note


@pytest.mark.parametrize("path", ["https://example.com/*", "docs/*", "/a b"])
def test_the_headers_of_an_unusable_path_go_to_no_other(path):
    [rule], notes = headers.parse(f"/*\n  X-A: 1\n{path}\n  X-B: 2")
    assert rule.headers == {"x-a": "1"} and len(notes) == 2


@pytest.mark.parametrize(
    ("parse", "text", "said"),
    [
        (redirects.parse, "/admin/* 200! Role=admin", "would be public"),
        (headers.parse, "/*\n  Basic-Auth: me:secret", "would be public"),
        (redirects.parse, "/a /b\n" * (redirects.MAX_RULES + 1), "more than 5,000"),
        (headers.parse, "/a\n X: 1\n" * (headers.MAX_HEADERS + 1), "more than 1,000"),
        (headers.parse, "/a\n X: " + "1" * 9000, "Line 2 of _headers is longer"),
    ],
    ids=["role", "password", "redirects", "headers", "line"],
)
def test_refusals(parse, text, said):
    with pytest.raises(BuildFailed, match=said) as refusal:
        parse(text)
    assert "secret" not in str(refusal.value)


@given(st.text('/*:a%2{}$"`\\#?<é\x00\x85 ', max_size=12), st.text('/:a%2{}$"`\\#?<é\x00\x85 ', max_size=12))
def test_no_text_of_a_rule_can_become_configuration(source, target):
    for rule in redirects.parse(f"/{source} /{target}")[0]:
        assert re.compile(rule.source.regex).groups == len(rule.source.names)
        assert re.fullmatch(r'[^\s"`{}#<\x00]+', rule.source.regex)
        assert all(isinstance(part, int) or re.fullmatch(r'[^\s"`{}$\\<\x00]+', part) for part in rule.target)


def test_the_usual_rule_of_a_single_page_app_needs_no_caddy_of_its_own(tmp_path):
    site = site_with(tmp_path, {"app.html": "shell", "_redirects": b"\xef\xbb\xbf/*\t/app.html\t200\r\n"})
    rules, notes = preparation.prepare(site, many_pages=False)
    assert not rules and notes == ["Using 1 rule from _redirects."]
    assert (site / ".shiponce/fallback.html").read_text() == "shell" and not (site / "_redirects").exists()


def test_notes_on_a_site(tmp_path):
    files = {"_headers.txt": "", "_redirects": "/a /gone.html 200\n" + "nonsense\n" * 25}
    _, notes = preparation.prepare(site_with(tmp_path, files), many_pages=False)
    assert "rename it to _headers" in notes[0] and "5 more lines of _redirects are not used." in notes
    assert "serves /gone.html, but the site has no such file" in notes[-1]


def test_notes_where_no_rules_apply(tmp_path):
    source = site_with(tmp_path, {"public/_headers": "", "vercel.json": '{"routes": [{}]}'})
    assert unused_rules.of_server(source) == [
        "vercel.json has rules that are not used: routes. Write them in the server.",
        "public/_headers is not used: it applies only to a static site.",
    ]


def test_rules_in_utf_16_are_refused_with_the_cure(tmp_path):
    with pytest.raises(BuildFailed, match="encoding UTF-8"):
        preparation.prepare(site_with(tmp_path, {"_redirects": "/a /b".encode("utf-16")}), many_pages=False)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("netlify.toml", '[[redirects]]\nfrom = "/a"\nto = "/b"', "has rules that are not used: redirects."),
        ("vercel.json", '{"rewrites": [{}], "headers": [{}]}', "has rules that are not used: rewrites, headers."),
        ("vercel.json", "{", "cannot be read"),
        ("netlify.toml", '[build]\ncommand = "make"', None),
        ("vercel.json", '{"rewrites": []}', None),
    ],
)
def test_rules_for_other_hosts_are_named(tmp_path, name, text, said):
    notes = unused_rules.in_host_settings(site_with(tmp_path, {name: text}), is_static=True)
    assert [note.startswith(f"{name} {said}") for note in notes] == ([True] if said else [])
