"""The tests that every back end must pass. They need pytest and pytest-asyncio.

class TestMine(BackendConformance):
    @pytest.fixture
    def settings(self, base_settings): ...   # base_settings, with your back end's name
    @pytest.fixture
    def visit(self): ...                     # an async function from a slug to its page, or None

BuildConformance and ServingConformance are further base classes, for a back end that chooses to match `local`.
AdminConformance is one for a back end that can suspend, purge or list apps. PreviewConformance, ReleaseStepConformance,
DataConformance and DomainConformance each skip their tests unless the back end declares that capability.
"""

import pytest

_MODULES = ("admin", "builds", "data", "domains", "previews", "release_step", "serving", "suite")
pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in _MODULES))

from shiponce.orchestrator.conformance.admin import AdminConformance  # noqa: E402
from shiponce.orchestrator.conformance.builds import BuildConformance  # noqa: E402
from shiponce.orchestrator.conformance.caller import Caller, Result  # noqa: E402
from shiponce.orchestrator.conformance.data import DataConformance  # noqa: E402
from shiponce.orchestrator.conformance.domains import DomainConformance  # noqa: E402
from shiponce.orchestrator.conformance.previews import PreviewConformance  # noqa: E402
from shiponce.orchestrator.conformance.release_step import ReleaseStepConformance  # noqa: E402
from shiponce.orchestrator.conformance.serving import ServingConformance  # noqa: E402
from shiponce.orchestrator.conformance.suite import BackendConformance  # noqa: E402

__all__ = [
    "AdminConformance",
    "BackendConformance",
    "BuildConformance",
    "Caller",
    "DataConformance",
    "DomainConformance",
    "PreviewConformance",
    "ReleaseStepConformance",
    "Result",
    "ServingConformance",
]
