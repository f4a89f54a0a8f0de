import socket

import pytest

from shiponce.orchestrator import detect
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.local.network import app_port, loopback, named_ports
from shiponce.orchestrator.local.network.spec import Inbound
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from tests.support.ports import free_port

PORT = 20000


@pytest.mark.parametrize(
    ("listening", "exposed", "earlier", "at_once", "once_settled"),
    [
        ([], [], None, None, None),
        ([80, PORT], [80], 80, PORT, PORT),
        ([3000], [], None, None, 3000),
        ([3000, 9229], [], None, None, None),
        ([80, 9000], [80], None, 80, 80),
        ([80], [80, 443], None, None, 80),
        ([80, 443], [80, 443], None, None, None),
        ([3000], [80], None, None, 3000),
        ([3000, 9229], [], 3000, 3000, 3000),
        ([9229], [], 3000, None, None),
        ([9229], [], PORT, None, None),
        ([3000, 9100], [3000], 9100, 3000, 3000),
        ([41000], [], 40000, None, 41000),
    ],
)
def test_which_port_gets_the_requests(listening, exposed, earlier, at_once, once_settled):
    inbound = Inbound(PORT, PORT, is_declared=False, exposed_ports=exposed)
    assert [app_port.choose(inbound, listening, earlier, settled) for settled in (False, True)] == [
        at_once,
        once_settled,
    ]


def test_only_a_known_port_is_chosen_while_guessing_must_wait():
    inbound = Inbound(PORT, PORT, is_declared=False, exposed_ports=[80])
    chosen = [app_port.choose(inbound, [port], None, has_settled=True, may_guess=False) for port in (9100, 80, PORT)]
    assert chosen == [None, 80, PORT]


def test_a_port_that_does_not_speak_http_gets_the_advice_to_name_another():
    assert "`port = 8000`" in app_port.explain_silence(app_port.Seen([6379, 8000], 6379), 0, "/")


@pytest.mark.parametrize(
    ("variables", "opened_if_free", "opened_if_in_use"),
    [
        ({"UVICORN_HOST": "0.0.0.0", "UVICORN_PORT": "{}"}, False, False),
        ({"BIND": "0.0.0.0:{}"}, False, False),
        ({"LISTEN_ADDR": "127.0.0.1:{}"}, False, True),
        ({"DB_HOST": "localhost", "DB_PORT": "{}"}, False, True),
        ({"DATABASE_URL": "postgres://localhost:{}/shop"}, True, True),
    ],
)
def test_dev_leaves_the_app_a_port_that_it_may_listen_on(tmp_path, variables, opened_if_free, opened_if_in_use):
    settings = OrchestratorSettings(data_dir=tmp_path, orchestrator_token="test", open_named_ports=True)
    port = free_port()
    variables = {name: value.format(port) for name, value in variables.items()}
    assert (port in loopback.decide(settings, [], variables, []).ports) == opened_if_free
    with socket.create_server(("127.0.0.1", port)):
        assert (port in loopback.decide(settings, [], variables, []).ports) == opened_if_in_use


def test_a_declared_port_is_the_only_one():
    inbound = Inbound(PORT, 3000, is_declared=True, exposed_ports=[80])
    assert app_port.choose(inbound, [80], 80, has_settled=True) is None
    assert app_port.choose(inbound, [80, 3000], 80, has_settled=False) == 3000


@pytest.mark.parametrize(
    ("variables", "ports"),
    [
        ({"A": "postgres://me:p%40ss@localhost:5433/db"}, [5433]),
        ({"A": "postgresql+asyncpg://me:pw@127.0.0.1/db"}, [5432]),
        ({"A": " Redis://LOCALHOST\r\n"}, [6379]),
        ({"A": "jdbc:mysql://[::1]:3307/db"}, [3307]),
        ({"A": "mongodb://localhost:27017,localhost:27018/db"}, [27017, 27018]),
        ({"A": '{"cache": "127.0.0.1:11211"}'}, [11211]),
        ({"A": "host=localhost port=5433 dbname=x"}, [5433]),
        ({"A": "Host=localhost;Port=5433;Database=x"}, [5433]),
        ({"DB_HOST": "localhost", "DB_PORT": "3306"}, [3306]),
        ({"PGHOST": "127.0.0.1"}, [5432]),
        ({"HOST": "0.0.0.0", "PORT": "3000", "DB_HOST": "db.example.com", "DB_PORT": "5432"}, []),
        ({"A": "https://localhost.example.com:8443 notlocalhost:1 10.127.0.0.1:2 localhost:99999"}, []),
        ({"A": "postgres://localhost:pw@db.example.com/x", "B": "a." * 30_000}, []),
    ],
)
def test_the_ports_that_variables_name(variables, ports):
    assert sorted(named_ports.in_variables(variables)) == ports


def test_the_ports_that_proxy_and_index_settings_name(monkeypatch, tmp_path):
    before = named_ports.in_index_settings()
    monkeypatch.setenv("https_proxy", "http://me:pw@localhost:3128")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://example.com:1/simple http://127.0.0.1:3141/simple")
    monkeypatch.setenv("NO_PROXY", "localhost:5432")
    assert named_ports.in_index_settings() - before == {3128, 3141}
    (conf := tmp_path / "registries.conf").write_text('# location = "localhost:4000"\nlocation = "localhost:5000"')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(conf))
    assert named_ports.in_registry_settings() & {4000, 5000} == {5000}


def test_settings_as_people_type_them(monkeypatch):
    monkeypatch.setenv("SHIPONCE_NETWORK", " Strict\r")
    monkeypatch.setenv("SHIPONCE_HOST_PORTS", "5432, 6379 25,\r")
    monkeypatch.setenv("SHIPONCE_ALLOWED_NETWORKS", "10.1.2.3/16, 10.0.0.5:5432 [FD00::5]:80,fd00:1::/64")
    settings = OrchestratorSettings.load()
    assert (settings.network, settings.host_ports) == ("strict", [5432, 6379, 25])
    assert settings.allowed_networks == [
        ("10.1.0.0/16", 0),
        ("10.0.0.5/32", 5432),
        ("fd00::5/128", 80),
        ("fd00:1::/64", 0),
    ]


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("HOST_PORTS", "5432,localhost:6379", "'localhost:6379' is not a port"),
        ("HOST_PORTS", "1-1024", "single numbers"),
        ("ALLOWED_NETWORKS", "db.internal:5432", "not an IP address"),
        ("ALLOWED_NETWORKS", "10.0.0.5:", "not an IP address"),
        ("ALLOWED_NETWORKS", "127.0.0.1:5432", "SHIPONCE_HOST_PORTS"),
        ("NETWORK", "true", "isolated"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, said):
    monkeypatch.setenv(f"SHIPONCE_{name}", value)
    with pytest.raises(SetupError, match=f"SHIPONCE_{name}: .*{said}"):
        OrchestratorSettings.load()


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_strict_needs_the_sandbox(monkeypatch, sandbox):
    monkeypatch.setenv("SHIPONCE_NETWORK", "strict")
    monkeypatch.setenv("SHIPONCE_SANDBOX", sandbox)
    with pytest.raises(SetupError, match="Unset SHIPONCE_SANDBOX"):
        OrchestratorSettings.load()


@pytest.mark.parametrize("value", ["3000", '"3000"', "' 3000 '", "3_000 # Express"])
def test_port_as_people_type_it(tmp_path, value):
    (tmp_path / "shiponce.toml").write_text(f'\ufeffstart = "node ."\r\nport = {value}\r\n')
    assert detect.plan_for(tmp_path).port == 3000


@pytest.mark.parametrize("value", ["0", "65536", "-1", "true", "80.5", "[80, 443]", '"$PORT"', '":80"'])
def test_a_wrong_port_is_refused(tmp_path, value):
    (tmp_path / "shiponce.toml").write_text(f'start = "node ."\nport = {value}')
    with pytest.raises(BuildFailed, match="Write it as port = 3000"):
        detect.plan_for(tmp_path)


def test_a_static_site_has_no_port(tmp_path):
    (tmp_path / "shiponce.toml").write_text('output = "dist"\nport = 3000')
    with pytest.raises(BuildFailed, match="only a server has a port"):
        detect.plan_for(tmp_path)
