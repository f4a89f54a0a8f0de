"""Today's `shiponce dev` opens the data folder of the release's, with its managed database and generated keys."""

import subprocess
from contextlib import contextmanager

from tests.support.ports import free_address
from tests.support.stack import environment
from tests.support.waiting import until
from tests.system.upgrade.sample_apps import server, site, visit
from tests.system.upgrade.versioned_stack import run


@contextmanager
def dev(version, variables, log):
    with log.open("w") as output:
        process = subprocess.Popen(version.shiponce("dev"), env=variables, stdout=output, stderr=output)
    try:
        until(lambda: "shiponce is ready" in log.read_text() or process.poll() is not None, timeout=240)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.terminate()
        process.wait()


def test_stopped_apps_start_again_with_their_secrets_and_rollback_targets(versions, tmp_path):
    addresses = {f"{name}_address": free_address() for name in ("publish", "orchestrator", "console", "gateway")}
    gateway, data_dir = addresses["gateway_address"], tmp_path / "data"

    def released_cli(*arguments):
        """It is told only the data folder, where it finds the address and the token."""
        result = run(versions["released"].shiponce(*arguments), environment(data_dir=data_dir, project="shop"))
        assert result.returncode == 0, result.stdout + result.stderr

    with dev(versions["released"], environment(data_dir=data_dir, **addresses), tmp_path / "released.log"):
        released_cli("vars", "set", "API_KEY=hunter22")
        released_cli("publish", site(tmp_path, "site"))
        released_cli("publish", server(tmp_path, "server"))
    credentials = (data_dir / "credentials.json").read_text()

    with dev(versions["today"], environment(data_dir=data_dir, **addresses), tmp_path / "today.log"):
        until(lambda: visit(gateway, "shop") == "server")
        assert visit(gateway, "shop", "/secret") == "hunter22"
        assert not list(data_dir.glob("servers/instances/*/network"))  # The app is still on the host's network.
        doctor = run(versions["today"].shiponce("doctor"), environment(data_dir=data_dir, **addresses))
        assert "an earlier version made this data folder" in doctor.stdout
        released_cli("rollback")
        assert visit(gateway, "shop") == "site"
    assert (data_dir / "credentials.json").read_text() == credentials
