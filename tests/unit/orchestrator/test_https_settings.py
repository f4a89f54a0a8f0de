"""The checks of the gateway's HTTPS settings, and the addresses that follow from them. No gateway is started."""

import pytest

from shiponce.orchestrator.local import addresses
from shiponce.orchestrator.local.https import checks
from shiponce.orchestrator.local.network import own_ports
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from tests.support.certificates import certificate

ACME = {"acme_email": "ops@example.com"}
WILDCARD = {"wildcard_cert_file": "wildcard.crt", "wildcard_key_file": "wildcard.key"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    certificate(tmp_path, "wildcard", "*.apps.test")
    certificate(tmp_path, "other")

    def with_variables(variables):
        for name, value in {"app_domain": "apps.test", "gateway_address": "0.0.0.0:80", **variables}.items():
            monkeypatch.setenv(f"SHIPONCE_{name.upper()}", value)
        settings = OrchestratorSettings.load()
        return settings, checks.load(settings)

    return with_variables


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"acme_email": "true"}, "one email address"),
        ({"acme_email": "a@example.com\n}"}, "one email address"),
        ({**ACME, "acme_directory": "http://ca.test/dir"}, "https://"),
        ({"acme_directory": "https://ca.test/dir"}, "need SHIPONCE_ACME_EMAIL"),
        ({"gateway_https_address": "0.0.0.0:443"}, "needs certificates"),
        ({**ACME, "gateway_address": "0.0.0.0:443"}, "is for plain HTTP"),
        ({**ACME, "app_domain": "localhost"}, "public domain"),
        ({**ACME, "acme_ca_file": "other.key"}, "SHIPONCE_ACME_CA_FILE"),
        ({"wildcard_cert_file": "wildcard.crt"}, "Set both"),
        ({**WILDCARD, "wildcard_key_file": "other.key"}, "cannot be used"),
        ({**WILDCARD, "app_domain": "test"}, r"not for \*\.test"),
    ],
)
def test_settings_that_cannot_work_are_refused(load, variables, message):
    with pytest.raises(SetupError, match=message):
        load(variables)


@pytest.mark.parametrize(
    ("variables", "slug_url", "domain_url", "warning"),
    [
        ({}, "http://a.apps.test", "http://b.test", ""),
        ({"app_url": "https://{slug}.apps.test"}, "https://a.apps.test", "https://b.test", ""),
        (ACME, "https://a.apps.test", "https://b.test", ""),
        ({**ACME, "gateway_address": "127.0.0.1:80"}, "https://a.apps.test", "https://b.test", "port 80 or 443"),
        ({**ACME, "gateway_https_address": "0.0.0.0:7443"}, "https://a.apps.test:7443", "https://b.test:7443", ""),
        (
            {**ACME, "gateway_https_address": "0.0.0.0:7443", "app_url": "https://{slug}.apps.test"},
            *("https://a.apps.test", "https://b.test", ""),
        ),
        (WILDCARD, "https://a.apps.test", "http://b.test", "valid only until"),
    ],
)
def test_addresses_and_warnings(load, variables, slug_url, domain_url, warning):
    settings, https = load(variables)
    assert addresses.of_slug("a", settings, https) == slug_url
    assert addresses.of_domain("b.test", settings, https) == domain_url
    assert [warning in each for each in checks.warnings(https, settings)] == ([True] if warning else [])


def test_the_port_of_https_is_never_opened_to_apps(load):
    settings, _ = load(ACME)
    assert own_ports.among({443, 5432}, settings) == {443}
