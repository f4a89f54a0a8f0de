"""Recognises a home page that is the input of a build, in a source that is served as it is."""

import re

from shiponce.orchestrator.detect.source import Source

_FRONT_MATTER = re.compile(r"---[ \t]*\n")
_UNCOMPILED_MODULE = re.compile(
    r"""<script\b(?=[^>]{0,300}\btype=["']?module)[^>]{0,300}\bsrc=["']?([\w./-]{1,200}\.(?:tsx?|jsx|vue))["'\s>]"""
)


def notes(source: Source) -> tuple[str, ...]:
    page = source.peek("index.html")
    if _FRONT_MATTER.match(page):
        return (
            "index.html is a template for a generator such as Jekyll, which is not run, so visitors get the template "
            "itself. Build the site yourself, and publish the folder that it writes.",
        )
    if module := _UNCOMPILED_MODULE.search(page):
        return (
            f"index.html loads {module[1]}, which a browser cannot run until it is built. Add a package.json with a "
            '"build" script, or publish the folder that your build writes.',
        )
    return ()
