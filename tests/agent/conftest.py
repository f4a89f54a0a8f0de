import pytest

from tests.support.cluster import running_cluster


@pytest.fixture
async def cluster(database_url, tmp_path):
    async with running_cluster(database_url, tmp_path / "data") as cluster:
        yield cluster


@pytest.fixture
def orchestrator(cluster):
    return cluster.orchestrator


@pytest.fixture
async def replica(cluster):
    return await cluster.replica()


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "index.html").write_text("A")
    return folder
