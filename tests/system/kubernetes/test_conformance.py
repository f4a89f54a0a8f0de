import pytest

from shiponce.orchestrator.conformance import BackendConformance
from tests.system.kubernetes.conftest import files


class TestKubernetes(BackendConformance):
    @pytest.fixture
    def settings(self, settings):
        return settings

    @pytest.fixture
    def make_source(self, caller):
        return lambda page, script: caller.upload(files(page, script))

    @pytest.fixture
    def visit(self, cluster):
        async def visit(slug):
            return cluster.visit(slug)

        return visit
