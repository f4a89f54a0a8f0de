"""`shiponce dev` and `doctor` with the settings of HTTPS and DNS."""

import json

from tests.support.pebble import pebble
from tests.support.ports import free_address
from tests.system.operating.test_doctor import findings


def test_dev_passes_the_settings_on_and_doctor_checks_them(terminal, site, dns_server, tmp_path):
    refused = terminal.run("dev", **terminal.settings, gateway_https_address=free_address())
    assert refused.returncode and "needs certificates" in refused.stderr

    dns_server.add("shop.example.com", "A", "127.0.0.1")
    with pebble(tmp_path, dns_server, terminal.settings["gateway_address"]) as authority:
        settings = terminal.settings | authority.settings | {"dns_servers": dns_server.address}
        terminal.dev(**settings)
        published = terminal.run("publish", site("page"))
        assert "https://shop.localhost:" in published.stdout + published.stderr
        assert terminal.run("domains", "add", "Shop.Example.com.", "--project", "shop").returncode == 0
        assert authority.get("shop.example.com").text == "page"
        [domain] = json.loads(terminal.run("domains", "list", "shop", "--json").stdout)["domains"]
        assert "issued" in domain["certificate"]["state"].lower()
        assert not domain.get("needed_records") and not domain.get("dns_problem")

        found = findings(terminal.run("doctor", **settings))
        assert (found["https"][0], found["dns"][0]) == ("ok", "ok")
        dns_server.is_failing = True
        found = findings(terminal.run("doctor", **settings | {"acme_ca_file": ""}))
        assert (found["https"][0], found["dns"][0]) == ("problem", "problem")
        assert "SHIPONCE_ACME_CA_FILE" in found["https"][1] and "SERVFAIL" in found["dns"][1]
