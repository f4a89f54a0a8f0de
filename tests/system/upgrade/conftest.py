import secrets
from contextlib import contextmanager

import pytest

from tests.support import released
from tests.support.programs import execute_sql
from tests.system.upgrade.replicas import Replicas
from tests.system.upgrade.versioned_stack import VersionedStack


@pytest.fixture(scope="session")
def versions(tmp_path_factory):
    """The environment of each version of shiponce, by the name that tests use for it."""
    release = released.Environment(tmp_path_factory.mktemp("release"))
    released.install(release)
    return {"released": release, "today": released.TODAY}


@pytest.fixture(scope="session")
def running_stack(postgres, tmp_path_factory):
    """For a `with`: a `VersionedStack` with a database and folder of its own, which tests of one module may share."""

    @contextmanager
    def run(**options):
        name = f"test_{secrets.token_hex(8)}"
        execute_sql(postgres.url(), f"CREATE DATABASE {name}")
        try:
            with VersionedStack(tmp_path_factory.mktemp("stack"), postgres.url(name), **options) as stack:
                yield stack
        finally:
            execute_sql(postgres.url(), f"DROP DATABASE {name} WITH (FORCE)")

    return run


@pytest.fixture
def in_place(versions, tmp_path):
    """An installation of the release, which the test can upgrade."""
    return released.UpgradableEnvironment(tmp_path / "venv", versions["released"])


@pytest.fixture
async def replicas(cluster, versions, tmp_path):
    replicas = Replicas(cluster, versions, tmp_path)
    yield replicas
    await replicas.close()
