"""Services under a low limit on open files, with real processes and sockets."""

import resource
import socket
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import psutil
import pytest

from shiponce import open_files
from shiponce.client.connection import split_address
from shiponce.dev.service import is_healthy, is_listening
from shiponce.telemetry import metrics_server
from tests.support.ports import free_address
from tests.support.programs import execute_sql, unavailable
from tests.support.waiting import until

ROLES = ("publish", "orchestrator", "console")
# The HTTP/2 preface and an empty SETTINGS frame. A gRPC server that keeps the connection answers with its own SETTINGS.
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
HTTP1_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(autouse=True)
def room_for_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        unavailable("This test needs a hard limit of at least 4,096 open files.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def stack(make_stack):
    return make_stack(replicas=0, heartbeat_seconds=1, publish_address=free_address())


def start_limited(stack, role, soft, hard, **settings):
    """Starts a service whose process alone has these limits."""
    if role == "orchestrator":
        service = stack.orchestrator
        service.stop()
    else:
        service = stack.add(role, is_ready=is_listening if role == "console" else is_healthy, **settings)
    service.command = ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh", *service.command]
    service.start()
    return service


@contextmanager
def connections(address, count):
    with ExitStack() as opened:
        yield [opened.enter_context(socket.create_connection(split_address(address), 30)) for _ in range(count)]


def is_served(role, connection):
    """False if the server refuses the connection. If it leaves the connection waiting, this raises TimeoutError."""
    with suppress(ConnectionError):
        if role == "console":
            connection.sendall(HTTP1_REQUEST)
            return connection.recv(4096).startswith(b"HTTP/1.1 200")
        connection.sendall(HTTP2_GREETING)
        return bool(connection.recv(4096))
    return False


def count_served(service, count):
    with connections(service.address, count) as opened:
        return sum(is_served(service.role, connection) for connection in opened)


@pytest.mark.parametrize("role", ROLES)
def test_1200_connections_are_served_under_a_soft_limit_of_1024(stack, role):
    service = start_limited(stack, role, soft=1024, hard=4096)
    assert count_served(service, 1200) == 1200


@pytest.mark.parametrize("role", ROLES)
def test_at_the_hard_limit_the_excess_is_refused_and_every_place_is_freed_afterwards(stack, role):
    service = start_limited(stack, role, soft=1024, hard=1024)
    assert "the limit on open files is low" in service.log.read_text()
    for _ in range(2):
        # A service that has not yet closed the last round's connections could refuse all the new ones.
        until(lambda: psutil.Process(service.process.pid).num_fds() < 768 // 2)
        assert 0 < count_served(service, 1200) <= 768
        until(lambda: count_served(service, 768) == 768, interval=0.5)


def test_a_full_replica_reconnects_to_its_database_heartbeats_and_publishes(stack, tmp_path):
    (slow := tmp_path / "slow").mkdir()
    (slow / "shiponce.toml").write_text('build = "sleep 600"\noutput = "."\n')
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text("hello")

    def last_heartbeat():
        return execute_sql(stack.database_url, "SELECT heartbeat_time FROM shiponce.apps WHERE slug = 'slow'")[0][0]

    replica = start_limited(stack, "publish", soft=1024, hard=1024)
    with stack.client(replica) as client:
        client.publish("slow", slow, slug="slow")
        with connections(replica.address, 1200) as opened:
            assert sum(is_served("publish", connection) for connection in opened) < len(opened)
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            assert execute_sql(stack.database_url, f"SELECT pg_terminate_backend(pid, 10000) {others}")
            before = last_heartbeat()
            until(lambda: last_heartbeat() > before, interval=0.2)
            assert client.follow(client.publish("shop", site, slug="shop")).succeeded
    until(lambda: is_healthy(replica.address))


def test_connections_to_the_metrics_port_cannot_use_up_the_files(stack):
    address = free_address()
    replica = start_limited(stack, "publish", soft=256, hard=256, metrics_address=address)
    with connections(address, 300) as opened:
        assert opened[-1].recv(1) == b""
        sockets = psutil.Process(replica.process.pid).net_connections()
        held = [each for each in sockets if each.laddr.port == split_address(address)[1] and each.raddr]
        assert len(held) <= metrics_server.MAX_CONNECTIONS + 1  # The last refused one may still be closing.
        assert is_healthy(replica.address)

    def serves_metrics():
        with suppress(httpx2.TransportError):
            return "process_open_fds" in httpx2.get(f"http://{address}/metrics", trust_env=False).text

    until(serves_metrics)


def test_a_build_gets_the_usual_limit_or_the_hard_one(stack, tmp_path):
    hard = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 100_000)
    start_limited(stack, "orchestrator", soft=1024, hard=hard)
    (site := tmp_path / "site").mkdir()
    (site / "shiponce.toml").write_text('build = "ulimit -n > index.html"\noutput = "."\n')
    (replica := stack.add("publish")).start()
    with stack.client(replica) as client:
        assert client.follow(client.publish("shop", site, slug="shop")).succeeded
    assert int(stack.get("shop").text) == min(hard, open_files.USUAL_LIMIT)
