"""Networks as `dev` and `doctor` show them."""

import httpx2
import psutil

from shiponce.client.connection import split_address
from shiponce.orchestrator.local.listener import addresses_of
from tests.support.ports import free_address, free_port
from tests.system.end_to_end.conftest import terminal  # noqa: F401
from tests.system.network.conftest import PROBE
from tests.system.operating.test_doctor import findings


def write_app(folder, port="$PORT"):
    folder.mkdir()
    (folder / "probe.py").write_text(PROBE)
    (folder / "Procfile").write_text(f"web: python3 probe.py serve {port}")
    return folder


def test_dev_opens_the_ports_that_variables_name_but_never_its_own(terminal, listener, tmp_path):  # noqa: F811
    database, unnamed, own, metrics = listener(), listener(), free_port(), free_address()
    dev = terminal.dev(metrics_address=metrics)
    ours = {port for child in psutil.Process(dev.pid).children(True) for _, port in addresses_of(child)}
    assert len(ours) == 6 and split_address(metrics)[1] in ours  # With three services, the gateway and PostgreSQL.
    values = [f"DATABASE_URL=postgres://localhost:{database}", f"BASE_URL=http://localhost:{own}"]
    values.append("OURS=" + ",".join(f"localhost:{port}" for port in ours))
    folder = write_app(tmp_path / "shop", own)
    assert terminal.run("vars", "set", "--project", "shop", *values).returncode == 0
    result = terminal.run("publish", folder)
    assert result.returncode == 0 and f"DATABASE_URL names port {database}" in result.stdout, result
    url = f"http://{terminal.settings['gateway_address']}/reach/{','.join(map(str, [database, unnamed, *ours]))}"
    assert httpx2.get(url, headers={"Host": "shop.localhost"}, trust_env=False, timeout=60).text == str(database)
    assert findings(terminal.run("doctor"))["network"][0] == "ok"


def test_doctor_reports_an_old_data_folder_and_the_apps_that_still_share(make_stack, tmp_path):
    (tmp_path / "data/gateway").mkdir(parents=True)
    stack = make_stack()
    verdict, message = findings(stack.cli("doctor"))["network"]
    assert verdict == "warning" and "earlier version" in message and "SHIPONCE_NETWORK=isolated" in message
    folder = write_app(tmp_path / "shop")
    assert stack.cli("publish", folder).returncode == 0

    # The orchestrator's settings do not say where this replica listens.
    publish_port = split_address(stack.address)[1]
    stack.orchestrator.environment |= {"SHIPONCE_NETWORK": "isolated", "SHIPONCE_HOST_PORTS": str(publish_port)}
    stack.orchestrator.restart()
    report = stack.cli("doctor").stdout
    assert (
        "still share the host's network: shop" in report and f"Port {publish_port} of the host stays closed" in report
    )
    assert stack.cli("publish", folder).returncode == 0
    assert stack.get("shop", f"/reach/{publish_port}").text == ""
    assert "still share" not in stack.cli("doctor").stdout
