"""The rules for Hugo."""

import re

from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import BuildCommand, Setup, StaticSitePlan, Toolchain
from shiponce.orchestrator.detect.source import Source

_FORMATS = ("toml", "yaml", "yml", "json")
_NO_THEME_ADVICE = "If the theme is a git submodule, run `git submodule update --init`, and publish again."
# The base URL in the configuration is that of another host, such as example.org, and every link would lead there.
_BUILD = BuildCommand(
    'rm -rf public && hugo --baseURL "${HUGO_BASEURL:-/}" --destination public',
    advice=f"Read its output in the log, fix it and publish again. {_NO_THEME_ADVICE}",
)
# Without layouts Hugo only warns, and writes no pages.
_CHECK = BuildCommand(
    "test -f public/index.html", advice=f"Hugo wrote no home page. Add a theme or layouts. {_NO_THEME_ADVICE}"
)


def _configuration(source: Source) -> str:
    """Returns the path of Hugo's configuration file, or an empty string if the source is not a Hugo site."""
    names = [f"{folder}hugo.{each}" for folder in ("", "config/_default/") for each in _FORMATS]
    names += [f"config/_default/config.{each}" for each in _FORMATS]
    if name := next(filter(source.is_file, names), ""):
        return name
    # Older sites have a config.toml, but so do other programs. It counts only beside one of Hugo's folders, and if it
    # sets baseURL. Zola has the same folders, but spells that base_url.
    if {"content", "layouts", "archetypes"}.isdisjoint(source.names):
        return ""
    older = (f"config.{each}" for each in _FORMATS)
    return next((name for name in older if re.search(r'(?im)^[ \t]*"?baseurl\b', source.peek(name))), "")


def _setup(source: Source) -> Setup | None:
    if not _configuration(source):
        return None
    pinned = re.search(r"""^[ \t]*HUGO_VERSION[ \t]*=[ \t]*["']([0-9.]+)""", source.peek("netlify.toml"), re.M)
    return Setup(toolchains=(Toolchain("hugo", pinned[1], "netlify.toml") if pinned else Toolchain("hugo"),))


def _site(source: Source) -> StaticSitePlan | None:
    if not (file := _configuration(source)):
        return None
    return StaticSitePlan(detected="a Hugo site", origin=file, build=(_BUILD, _CHECK), output="public", many_pages=True)


ECOSYSTEM = Ecosystem(_setup, site=_site)
