"""The tests that every back end must pass. They need pytest and pytest-asyncio.

class TestMine(BackendConformance):
    @pytest.fixture
    def settings(self, base_settings): ...   # base_settings, with your back end's name
    @pytest.fixture
    def visit(self): ...                     # an async function from a slug to its page, or None
"""

import pytest

pytest.register_assert_rewrite("shiponce.orchestrator.conformance.suite")

from shiponce.orchestrator.conformance.caller import Caller, Result  # noqa: E402
from shiponce.orchestrator.conformance.suite import BackendConformance  # noqa: E402

__all__ = ["BackendConformance", "Caller", "Result"]
