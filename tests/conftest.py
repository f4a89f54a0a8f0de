import os

# Before grpc is imported: with its fork handlers on, some child processes crash as they start.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
for name in [name for name in os.environ if name.upper().startswith("SHIPONCE_")]:
    del os.environ[name]

import secrets  # noqa: E402

import hypothesis  # noqa: E402
import psutil  # noqa: E402
import pytest  # noqa: E402

from shiponce.dev.postgres import Postgres  # noqa: E402
from tests.support.ports import free_port  # noqa: E402
from tests.support.programs import execute_sql  # noqa: E402

hypothesis.settings.register_profile(
    "shiponce", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("shiponce")

# These tests need an emulated node, and `make test-cluster` runs them.
collect_ignore = ["cluster"]

# Fixtures that several tests share, and that are slow to start.
SLOW_FIXTURES = (
    "npm_package",  # The TypeScript client.
    "installation",  # The Kubernetes cluster.
    "upgrade",  # The release's data, opened by today's code.
)


def pytest_collection_modifyitems(items):
    """In a parallel run, sends all the tests of a slow fixture to one worker, so that it starts only once."""
    for item in items:
        for name in SLOW_FIXTURES:
            if name in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(name))


@pytest.fixture(autouse=True)
def forget_listed_processes():
    """`psutil.process_iter` keeps its objects, so it would miss a new process that has the id of an ended one."""
    psutil.process_iter.cache_clear()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """A server that the tests of one worker share. A test that kills or freezes one starts its own."""
    with Postgres(tmp_path_factory.mktemp("database"), free_port(), max_connections=400) as server:
        yield server


@pytest.fixture(scope="session")
def npm_package(tmp_path_factory):
    from tests.support.typescript import NpmPackage

    return NpmPackage(tmp_path_factory.mktemp("typescript"))


@pytest.fixture
def database_url(postgres):
    """An empty database for this test alone."""
    name = f"test_{secrets.token_hex(8)}"
    execute_sql(postgres.url(), f"CREATE DATABASE {name}")
    yield postgres.url(name)
    execute_sql(postgres.url(), f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
async def cluster(database_url, tmp_path):
    """Publish replicas in this process, none started yet, in front of a counting orchestrator."""
    from tests.support.cluster import running_cluster

    async with running_cluster(database_url, tmp_path / "data") as cluster:
        yield cluster


@pytest.fixture
def orchestrator(cluster):
    return cluster.orchestrator


@pytest.fixture
async def replica(cluster):
    return await cluster.replica()


@pytest.fixture
def make_stack(tmp_path, request):
    """Starts a `Stack` that ends with the test. It takes the same arguments, and by default uses `database_url`."""
    from tests.support.stack import Stack  # Imports both services, which most tests can do without.

    def make(database=None, **options):
        stack = Stack(tmp_path, database or request.getfixturevalue("database_url"), **options).__enter__()
        request.addfinalizer(stack.__exit__)
        return stack

    return make


@pytest.fixture
def stack(make_stack):
    return make_stack()


@pytest.fixture
def dns_server():
    """A test that adds or lists domains gives its `address` to Publish, so that no real DNS server is asked."""
    from tests.support.dns_server import DnsServer

    with DnsServer() as server:
        yield server
