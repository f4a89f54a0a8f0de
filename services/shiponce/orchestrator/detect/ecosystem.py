"""The interface that each language or site generator implements for `table.py`."""

from collections.abc import Callable
from dataclasses import dataclass

from shiponce.orchestrator.detect.plans import ProcessPlan, Setup, StaticSitePlan
from shiponce.orchestrator.detect.source import Source


def _nothing(source: Source) -> None:
    return None


@dataclass(frozen=True)
class Ecosystem:
    """The rules for one language or site generator. Each only reads the source, and returns None if it does not apply.

    A source may have several ecosystems, as a Django app with a Vite front end does. The first `server` or `site`
    that matches decides how it is served, and `table.py` adds the `setup` of every ecosystem to that plan. So those
    two must not repeat what `setup` has. Every toolchain belongs in `setup`, since an app with a Procfile or a
    shiponce.toml gets nothing else.
    """

    setup: Callable[[Source], Setup | None]
    server: Callable[[Source], ProcessPlan | None] = _nothing
    site: Callable[[Source], StaticSitePlan | None] = _nothing
    # Says what to do about a source that has this ecosystem's files, when no rule of any ecosystem matched.
    advice: Callable[[Source], str | None] = _nothing
