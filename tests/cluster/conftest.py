import fcntl
import os
import secrets
from contextlib import suppress

import pytest

from shiponce.client import errors
from tests.cluster.cache import RUNNING
from tests.cluster.platform import Platform


@pytest.fixture(scope="session")
def platform(tmp_path_factory):
    if not os.environ.get("IN_TEST_CLUSTER"):
        pytest.exit("These tests need their cluster. Run them with: make test-cluster")
    platform = Platform(tmp_path_factory)
    with platform.client:
        yield platform


@pytest.fixture(autouse=True)
def turn(platform):
    """Tests run side by side, because much of their time is spent waiting. Each holds this lock, shared."""
    with (RUNNING / "turn").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


@pytest.fixture
def alone(turn):
    """For a test that would disturb others. It waits until no other test is running."""
    fcntl.flock(turn, fcntl.LOCK_EX)


@pytest.fixture
def new_project(platform):
    """Makes names for projects, which are also their slugs. The apps are deleted after the test."""
    names = []

    def new():
        names.append(f"app-{secrets.token_hex(4)}")
        return names[-1]

    yield new
    # pytest shows what a test printed only if it failed.
    print(platform.api.run("kubectl", "get", "pods", "--all-namespaces", "--output=wide").stdout)
    for name in names:
        with suppress(errors.NotFound):
            if running := platform.client.get_app(name).running_deployment_id:
                platform.client.cancel(running)
            platform.client.delete(name)


@pytest.fixture
def project(new_project):
    return new_project()
