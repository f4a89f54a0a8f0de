import pytest

from shiponce.orchestrator.conformance import (
    AdminConformance,
    BackendConformance,
    BuildConformance,
    DataConformance,
    DomainConformance,
    PreviewConformance,
    ReleaseStepConformance,
    ServingConformance,
)


class TestLocal(
    BackendConformance,
    BuildConformance,
    ServingConformance,
    AdminConformance,
    PreviewConformance,
    ReleaseStepConformance,
    DataConformance,
    DomainConformance,
):
    @pytest.fixture
    def settings(self, local_settings):
        return local_settings

    @pytest.fixture
    def get(self, get):
        return get

    @pytest.fixture
    def visit(self, get):
        async def visit(slug):
            response = await get("/", slug)
            return None if response.status_code == 404 else response.text

        return visit

    @pytest.fixture
    def visit_host(self, get):
        async def visit_host(host):
            response = await get("/", host=host)
            return None if response.status_code == 404 else response.text

        return visit_host
