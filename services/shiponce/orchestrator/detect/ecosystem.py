"""The shape of one row of the detection table."""

from collections.abc import Callable
from dataclasses import dataclass

from shiponce.orchestrator.detect.plans import ProcessPlan, Setup, StaticSitePlan
from shiponce.orchestrator.detect.source import Source


def _nothing(source: Source) -> None:
    return None


@dataclass(frozen=True)
class Ecosystem:
    """The rules for one language or site generator. Each only reads the source, and returns None if it does not apply.

    `setup` also applies to an app with a Procfile or a shiponce.toml, so every toolchain belongs there. The plans of
    `server` and `site` hold only what is to be added to the setups of all the ecosystems.
    """

    setup: Callable[[Source], Setup | None]
    server: Callable[[Source], ProcessPlan | None] = _nothing
    site: Callable[[Source], StaticSitePlan | None] = _nothing
    # Says what to do about a source that has this ecosystem's files, when no rule of any ecosystem matched.
    advice: Callable[[Source], str | None] = _nothing
