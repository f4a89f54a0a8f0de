import pytest

from shiponce.orchestrator.conformance import BackendConformance


class TestLocal(BackendConformance):
    @pytest.fixture
    def settings(self, local_settings):
        return local_settings

    @pytest.fixture
    def visit(self, get):
        async def visit(slug):
            response = await get(slug=slug)
            return None if response.status_code == 404 else response.text

        return visit
